package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

var storeFiles = []string{"log.db", "triggers.db", "dict.db"}

// bulkyRuns are finished runs of about this size each, which compression hardly shrinks.
func bulkyRuns(prefix string, n, size int) (entries []entry) {
	noise := make([]byte, size*3/4)
	for i := range n {
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(noise)
		params, _ := json.Marshal(noise)
		entries = append(entries, runEntry(fmt.Sprint(prefix, i), fmt.Sprintf(`{"status":"done","startedAt":1,"params":%s}`, params)))
	}
	return entries
}

func fileBytes(t testing.TB, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return content
}

// cliFails runs a command that has to fail with this text.
func (r *rig) cliFails(text string, args ...string) cliResult {
	r.t.Helper()
	result := r.cli(args...)
	require.Positive(r.t, result.code, "%+v", result)
	require.Contains(r.t, result.stdout+result.stderr, text)
	require.NotContains(r.t, result.stderr, "goroutine")
	return result
}

// cliKilledAt runs a command that is killed at a failpoint.
func (r *rig) cliKilledAt(failpoint string, args ...string) {
	r.t.Helper()
	doomed := *r
	doomed.env = []string{"RPDAG_FAILPOINT=" + failpoint + "@1"}
	require.Equal(r.t, -1, doomed.cli(args...).code)
}

func TestBackupRestoresAndCatchesUpWithoutShowingThePast(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t, "--keep-cache")
	space := projRig{r}
	space.define(projCountries)
	space.define(projCraft)
	space.apply("countries", projPut("RU", `{"name":"Old"}`))
	space.apply("craft", projPut("ISS", `{"country":"RU"}`))
	r.addTrigger("t", "order.paid")
	backup := filepath.Join(t.TempDir(), "b.tar.zst")
	r.mustCLI("backup", backup)
	require.Equal(t, 3, bytes.Count([]byte(r.mustCLI("check", backup)), []byte(" ok")))

	r.commit(doneRun("second"))
	for range 2000 {
		_, err := r.js.PublishAsync("dag.triggers.update", []byte(`{"id":"t","name":"renamed"}`))
		require.NoError(t, err)
	}
	r.switchTrigger("t", false)
	space.apply("countries", projPut("RU", `{"name":"New"}`))
	r.cliFails("in use", "restore", backup, "--data", r.data, "--force")
	r.stop()
	r.cliFails("--force", "restore", backup, "--data", r.data)
	r.mustCLI("restore", backup, "--data", r.data, "--force")
	r.launch()
	r.expectRefusal("--adopt")

	r.launch("--adopt")
	testenv.Eventually(t, func() error {
		require.Contains(t, space.read("craft:en:ISS"), "New")
		active, err := client.Ask(r.ctx(), r.client, wire.ActiveTriggers, wire.Empty{})
		require.Empty(t, active.Items)
		return err
	})
	r.awaitRunCount(2)
	r.awaitDrained()
	space.requireClean("craft", 1)
	require.Contains(t, space.read("craft:en:ISS"), "New")
}

// The stores inside have fixtures of their own, so one of them is enough.
func TestFormatsOfABackupAreStillRead(t *testing.T) {
	t.Parallel()
	const fixture = "testdata/formats/backup.tar.zst"
	r := newRig(t)
	if *writeFixtures {
		dir := t.TempDir()
		unpackFixture(t, triggers.Format, dir)
		r.mustCLI("backup", fixture, "--data", dir)
	}
	r.mustCLI("check", fixture)
	r.mustCLI("restore", fixture, "--data", r.data)
	r.start()
	r.awaitPage("/api/v1/listTriggers", `"id":"kept"`)
}

func TestBackupNeedsTheFullTokenOrAStoppedWorker(t *testing.T) {
	t.Parallel()
	const token, readToken = "the-full-token-0123456789", "the-read-token-0123456789"
	r, folder := startRig(t, "--token", token, "--read-token", readToken), t.TempDir()
	r.commit(doneRun("first"))
	r.cliFails("--token", "backup", folder)
	r.cliFails("--token", "backup", folder, "--token", readToken)
	r.cliFails("leave out --data", "backup", folder, "--data", r.data)
	r.mustCLI("backup", folder, "--token", token)
	saved, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, saved, 1)
	info, err := saved[0].Info()
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())

	r.stop()
	require.Equal(t, 4, r.cliFails("--data", "backup", folder).code)
	offline, restored := filepath.Join(folder, "offline"), r.rival()
	r.mustCLI("backup", offline, "--data", r.data)
	r.mustCLI("restore", offline, "--data", restored.data)
	restored.start()
	require.Equal(t, doneRun("first").value, restored.storedBytes(doneRun("first").key))
}

func TestBackupGivesUpOnAFrozenWorker(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.worker.Signal(syscall.SIGSTOP)
	defer r.worker.Signal(syscall.SIGCONT)
	r.cliFails("no worker answers at "+r.httpAddr, "backup", t.TempDir(), "--timeout", "100ms")
}

func TestBackupThatIsNotReadDoesNotGrowTheStore(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--max-runs", "0")
	runs := bulkyRuns("r", 12, 1<<20)
	r.commit(runs...)
	stalled, err := http.Get("http://" + r.httpAddr + "/api/v1/admin/backup")
	require.NoError(t, err)
	defer func() { _ = stalled.Body.Close() }()
	// The first byte comes when the snapshot is over.
	_, err = stalled.Body.Read(make([]byte, 1))
	require.NoError(t, err)
	before := r.metric(`rpdag_store_bytes{store="log"}`)
	for i := range 16 {
		r.commit(entry{runs[0].key, runs[1+i%2].value})
	}
	require.Less(t, r.metric(`rpdag_store_bytes{store="log"}`), before+(8<<20))
	r.stop()
}

func TestBackupRestoreAndCompactionSurviveAKill(t *testing.T) {
	t.Parallel()
	r, backup := startRig(t), filepath.Join(t.TempDir(), "b")
	r.mustCLI("backup", backup)
	r.commit(doneRun("first"))
	r.addTrigger("t", "order.paid")
	archive := fileBytes(t, backup)
	r.cliKilledAt("b/before-rename", "backup", backup)
	require.Equal(t, archive, fileBytes(t, backup))
	r.stop()

	log := fileBytes(t, r.data, "log.db")
	r.cliKilledAt("log.db/before-rename", "compact", "--data", r.data)
	r.cliKilledAt("dict.db/before-rename", "restore", backup, "--force", "--data", r.data)
	flipped := slices.Clone(archive)
	flipped[len(flipped)-1]++
	for _, broken := range [][]byte{nil, archive[:len(archive)/2], archive[:len(archive)-1], flipped, log} {
		r.cliFails("not a whole rp-dag backup", "restore", r.dictFile("broken", string(broken)), "--force", "--data", r.data)
	}
	require.Equal(t, log, fileBytes(t, r.data, "log.db"))
	drafts, _ := filepath.Glob(filepath.Join(r.data, "*.draft"))
	require.Empty(t, drafts)

	// Once one file is in place, the next process to take the folder moves the rest.
	r.cliKilledAt("dict.db/restored", "restore", backup, "--force", "--data", r.data)
	require.Equal(t, log, fileBytes(t, r.data, "log.db"))
	r.start("--adopt")
	require.Zero(t, r.storedRunCount())
	require.Len(t, r.storedTriggers().Items, 1)
}

func TestCompactShrinksAndKeepsTheOwner(t *testing.T) {
	t.Parallel()
	r, runs := startRig(t), bulkyRuns("r", 100, 64<<10)
	r.commit(runs...)
	// Unsettled, the message would be applied again at each start, beside retention.
	r.awaitDrained()
	r.cliFails("in use", "compact", "--data", r.data)
	r.stop()
	r.start("--max-runs", "2")
	r.awaitRunCount(2)
	r.stop()
	r.mustCLI("compact", "--data", r.data)
	require.Less(t, len(fileBytes(t, r.data, "log.db")), 512<<10)
	r.mustCLI("check", "--data", r.data)
	r.start()
	require.Equal(t, runs[99].value, r.storedBytes(runs[99].key))
	r.commit(doneRun("later"))

	nowhere := filepath.Join(t.TempDir(), "mistyped")
	r.cliFails("no stores", "compact", "--data", nowhere)
	require.NoDirExists(t, nowhere)
}

func changeBoltFile(t testing.TB, path string, change func(*bolt.Tx) error) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(change))
	require.NoError(t, db.Close())
}

func TestCheckFindsDamage(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.commit(bulkyRuns("r", 200, 1000)...)
	r.addTrigger("t", "order.paid")
	r.cliFails("check a backup", "check", "--data", r.data)
	r.stop()
	r.mustCLI("compact", "--data", r.data)
	path, whole := filepath.Join(r.data, "log.db"), fileBytes(t, r.data, "log.db")

	changeBoltFile(t, path, func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("counters")).ForEach(func(name, _ []byte) error { return store.Count(tx, string(name), 1) })
	})
	require.Regexp(t, `triggers.db .* ok`, r.cliFails("log.db did not pass", "check", "--data", r.data).stdout)

	for _, filler := range []byte{0, 0xff} {
		damaged := slices.Clone(whole)
		copy(damaged[len(whole)/4:], bytes.Repeat([]byte{filler}, len(whole)/2))
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		r.cliFails("log.db did not pass", "check", "--data", r.data)
		require.Equal(t, damaged, fileBytes(t, path))
	}
}
