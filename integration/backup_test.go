package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var storeFiles = []string{"log.db", "triggers.db", "dict.db"}

// bulkyRuns are finished runs of about this size each, which compression hardly shrinks.
func bulkyRuns(prefix string, n, size int) (entries []rig.Entry) {
	noise := make([]byte, size*3/4)
	for i := range n {
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(noise)
		params, _ := json.Marshal(noise)
		entries = append(entries, rig.RunEntry(fmt.Sprint(prefix, i), fmt.Sprintf(`{"status":"done","startedAt":1,"params":%s}`, params)))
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
func cliFails(r *rig.Rig, text string, args ...string) rig.CLIResult {
	r.T.Helper()
	result := r.CLI(args...)
	require.Positive(r.T, result.Code, "%+v", result)
	require.Contains(r.T, result.Stdout+result.Stderr, text)
	require.NotContains(r.T, result.Stderr, "goroutine")
	return result
}

// cliKilledAt runs a command that is killed at a failpoint.
func cliKilledAt(r *rig.Rig, failpoint string, args ...string) {
	r.T.Helper()
	killed := *r
	killed.Env = []string{"RPDAG_FAILPOINT=" + failpoint + "@1"}
	require.Equal(r.T, -1, killed.CLI(args...).Code)
}

func TestBackupRestoresAndCatchesUpWithoutShowingThePast(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t, "--keep-cache")
	space := rig.DictRig{Rig: r}
	space.Define(projCountries)
	space.Define(projCraft)
	space.Apply("countries", rig.DictPut("RU", `{"name":"Old"}`))
	space.Apply("craft", rig.DictPut("ISS", `{"country":"RU"}`))
	r.AddTrigger("t", "order.paid")
	backup := filepath.Join(t.TempDir(), "b.tar.zst")
	r.MustCLI("backup", backup)
	require.Equal(t, 3, bytes.Count([]byte(r.MustCLI("check", backup)), []byte(" ok")))

	r.Commit(rig.DoneRun("second"))
	for range 2000 {
		_, err := r.JS.PublishAsync("dag.triggers.update", []byte(`{"id":"t","name":"renamed"}`))
		require.NoError(t, err)
	}
	switchTrigger(r, "t", false)
	space.Apply("countries", rig.DictPut("RU", `{"name":"New"}`))
	cliFails(r, "in use", "restore", backup, "--data", r.Data, "--force")
	r.Stop()
	cliFails(r, "--force", "restore", backup, "--data", r.Data)
	r.MustCLI("restore", backup, "--data", r.Data, "--force")
	r.Launch()
	expectRefusal(r, "--adopt")

	r.Launch("--adopt")
	testenv.Eventually(t, func() error {
		require.Contains(t, space.Read("craft:en:ISS"), "New")
		active, err := client.Ask(r.Ctx(), r.Client, wire.ActiveTriggers, wire.Empty{})
		require.Empty(t, active.Items)
		return err
	})
	awaitRunCount(r, 2)
	r.AwaitDrained()
	space.RequireClean("craft", 1)
	require.Contains(t, space.Read("craft:en:ISS"), "New")
}

// The stores inside have fixtures of their own, so one of them is enough.
func TestFormatsOfABackupAreStillRead(t *testing.T) {
	t.Parallel()
	const fixture = "testdata/formats/backup.tar.zst"
	r := rig.New(t)
	r.MustCLI("check", fixture)
	r.MustCLI("restore", fixture, "--data", r.Data)
	r.Start()
	r.AwaitPage("/api/v1/listTriggers", `"id":"kept"`)
}

func TestBackupNeedsTheFullTokenOrAStoppedWorker(t *testing.T) {
	t.Parallel()
	const token, readToken = "the-full-token-0123456789", "the-read-token-0123456789"
	r, folder := rig.Start(t, "--token", token, "--read-token", readToken), t.TempDir()
	r.Commit(rig.DoneRun("first"))
	cliFails(r, "--token", "backup", folder)
	cliFails(r, "--token", "backup", folder, "--token", readToken)
	cliFails(r, "leave out --data", "backup", folder, "--data", r.Data)
	r.MustCLI("backup", folder, "--token", token)
	saved, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, saved, 1)
	info, err := saved[0].Info()
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())

	r.Stop()
	require.Equal(t, 4, cliFails(r, "--data", "backup", folder).Code)
	offline, restored := filepath.Join(folder, "offline"), r.Rival()
	r.MustCLI("backup", offline, "--data", r.Data)
	r.MustCLI("restore", offline, "--data", restored.Data)
	restored.Start()
	require.Equal(t, rig.DoneRun("first").Value, storedBytes(restored, rig.DoneRun("first").Key))
}

func TestBackupGivesUpOnAFrozenWorker(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Worker.Signal(syscall.SIGSTOP)
	defer r.Worker.Signal(syscall.SIGCONT)
	cliFails(r, "no worker answers at "+r.HTTPAddr, "backup", t.TempDir(), "--timeout", "100ms")
}

// A readStep is an empty reader that does something when its turn comes.
type readStep func()

func (do readStep) Read([]byte) (int, error) {
	do()
	return 0, io.EOF
}

func TestBackupGivesUpOnAWorkerThatFreezesMidway(t *testing.T) {
	t.Parallel()
	r, folder := rig.Start(t), t.TempDir()
	// The archive is larger than the sockets' buffers.
	r.Commit(bulkyRuns("r", 32, 1<<20)...)
	defer r.Worker.Signal(syscall.SIGCONT)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.HTTPAddr})
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		// The heartbeats must pass at once, however long the archive takes to begin.
		freeze := readStep(func() { r.Worker.Signal(syscall.SIGSTOP) })
		response.Body = io.NopCloser(io.MultiReader(io.LimitReader(response.Body, 64<<10), freeze, response.Body))
		return nil
	}
	server := httptest.NewServer(proxy)
	defer server.Close()
	require.Equal(t, 4, cliFails(r, "sent nothing for 5s", "backup", folder, "--http", server.URL, "--timeout", "5s").Code)
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestBackupThatIsNotReadDoesNotGrowTheStore(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "0")
	runs := bulkyRuns("r", 12, 1<<20)
	r.Commit(runs...)
	stalled, err := http.Get("http://" + r.HTTPAddr + "/api/v1/admin/backup")
	require.NoError(t, err)
	defer func() { _ = stalled.Body.Close() }()
	// More than heartbeats comes only when the snapshot is over.
	_, err = io.ReadFull(stalled.Body, make([]byte, 16<<10))
	require.NoError(t, err)
	before := r.Metric(`rpdag_store_bytes{store="log"}`)
	for i := range 16 {
		r.Commit(rig.Entry{Key: runs[0].Key, Value: runs[1+i%2].Value})
	}
	require.Less(t, r.Metric(`rpdag_store_bytes{store="log"}`), before+(8<<20))
	r.Stop()
}

func TestBackupRestoreAndCompactionSurviveAKill(t *testing.T) {
	t.Parallel()
	r, backup := rig.Start(t), filepath.Join(t.TempDir(), "b")
	r.MustCLI("backup", backup)
	r.Commit(rig.DoneRun("first"))
	r.AddTrigger("t", "order.paid")
	archive := fileBytes(t, backup)
	cliKilledAt(r, "b/before-rename", "backup", backup)
	require.Equal(t, archive, fileBytes(t, backup))
	r.Stop()

	// A compaction first purges the old file, in transactions. So that file changes, but stays in place and sound.
	logPath := filepath.Join(r.Data, "log.db")
	old := rig.Surely(os.Stat(logPath))
	cliKilledAt(r, "log.db/before-rename", "compact", "--data", r.Data)
	require.True(t, os.SameFile(old, rig.Surely(os.Stat(logPath))))
	r.MustCLI("check", "--data", r.Data)
	r.Start()
	require.Equal(t, 1, r.StoredRunCount())
	r.Stop()

	log := fileBytes(t, r.Data, "log.db")
	cliKilledAt(r, "dict.db/before-rename", "restore", backup, "--force", "--data", r.Data)
	flipped := slices.Clone(archive)
	flipped[len(flipped)-1]++
	for _, broken := range [][]byte{nil, archive[:len(archive)/2], archive[:len(archive)-1], flipped, log} {
		cliFails(r, "not a whole rp-dag backup", "restore", r.DictFile("broken", string(broken)), "--force", "--data", r.Data)
	}
	require.Equal(t, log, fileBytes(t, r.Data, "log.db"))
	drafts, _ := filepath.Glob(filepath.Join(r.Data, "*.draft"))
	require.Empty(t, drafts)

	// Once one file is in place, the next process to take the folder moves the rest.
	cliKilledAt(r, "dict.db/restored", "restore", backup, "--force", "--data", r.Data)
	require.Equal(t, log, fileBytes(t, r.Data, "log.db"))
	r.Start("--adopt")
	require.Zero(t, r.StoredRunCount())
	require.Len(t, r.StoredTriggers().Items, 1)
}

func TestCompactShrinksAndKeepsTheOwner(t *testing.T) {
	t.Parallel()
	r, runs := rig.Start(t), bulkyRuns("r", 100, 64<<10)
	r.Commit(runs...)
	// Unsettled, the message would be applied again at each start, beside retention.
	r.AwaitDrained()
	cliFails(r, "in use", "compact", "--data", r.Data)
	r.Stop()
	r.Start("--max-runs", "2")
	awaitRunCount(r, 2)
	r.Stop()
	r.MustCLI("compact", "--data", r.Data)
	require.Less(t, len(fileBytes(t, r.Data, "log.db")), 512<<10)
	r.MustCLI("check", "--data", r.Data)
	r.Start()
	require.Equal(t, runs[99].Value, storedBytes(r, runs[99].Key))
	r.Commit(rig.DoneRun("later"))

	nowhere := filepath.Join(t.TempDir(), "mistyped")
	cliFails(r, "no stores", "compact", "--data", nowhere)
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
	r := rig.Start(t)
	r.Commit(bulkyRuns("r", 200, 1000)...)
	r.AddTrigger("t", "order.paid")
	cliFails(r, "check a backup", "check", "--data", r.Data)
	r.Stop()
	r.MustCLI("compact", "--data", r.Data)
	path, whole := filepath.Join(r.Data, "log.db"), fileBytes(t, r.Data, "log.db")

	changeBoltFile(t, path, func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("counters")).ForEach(func(name, _ []byte) error { return store.Count(tx, string(name), 1) })
	})
	require.Regexp(t, `triggers.db .* ok`, cliFails(r, "log.db did not pass", "check", "--data", r.Data).Stdout)

	for _, filler := range []byte{0, 0xff} {
		damaged := slices.Clone(whole)
		copy(damaged[len(whole)/4:], bytes.Repeat([]byte{filler}, len(whole)/2))
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		cliFails(r, "log.db did not pass", "check", "--data", r.Data)
		require.Equal(t, damaged, fileBytes(t, path))
	}
}
