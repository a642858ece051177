package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestServeStartsAnswersAndStops(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	status, _ := r.get("/healthz")
	require.Equal(t, http.StatusOK, status)
	require.True(t, ask(r, wire.GetStatus, wire.Empty{}).Ready)
	require.Equal(t, 1.0, r.metric("rpdag_ready"))
	for _, name := range append([]string{"nats"}, storeFiles...) {
		info, err := os.Stat(filepath.Join(r.data, name))
		require.NoError(t, err)
		require.Zero(t, info.Mode().Perm()&0o077, name)
	}
	r.stop()
}

func TestServeSaysInOneLineWhyItCannotStart(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	for want, flags := range map[string][]string{
		"in use by another rp-dag": {"--data", r.data},
		"--http":                   {"--http", r.httpAddr},
		"--nats-listen":            {"--nats-listen", strings.TrimPrefix(r.natsURL, "nats://")},
		"--data":                   {"--data", filepath.Join(r.data, "log.db", "below")},
		"--max-runs":               {"--max-runs", "-1"},
		"--max-bytes":              {"--max-bytes", "lots"},
		"--log-level":              {"--log-level", "loud"},
		"--replicas":               {"--replicas", "3"},
		"--nats-password":          {"--nats-user", "u"},
		"valkeys://":               {"--valkey-ca", "ca.pem"},
		"master_set":               {"--valkey-sentinel-password", "p"},
		"unknown flag":             {"--max-run", "1"},
		// An address for documentation, which no machine has: the refusal comes before any listening.
		"needs credentials": {"--nats-listen", "192.0.2.1:4222"},
	} {
		second := r.rival()
		second.natsURL = "nats://" + testenv.FreeAddr(t)
		second.launch(flags...)
		second.expectRefusal(want)
		require.Equal(t, 1, strings.Count(second.worker.Output(), "\n"), second.worker.Output())
	}
	r.commit(doneRun("unharmed"))
}

func TestServeRefusesABadStoreFileAndLeavesItAlone(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.commit(bulkyRuns("r", 50, 10_000)...)
	r.stop()
	whole := fileBytes(t, r.data, "log.db")
	changed := func(from []byte, change func(*bolt.Tx) error) []byte {
		path := r.dictFile("changed.db", string(from))
		changeBoltFile(t, path, change)
		return fileBytes(t, path)
	}
	page := os.Getpagesize()
	for _, bad := range []struct {
		want    string
		content []byte
	}{
		{"is empty", []byte{}},
		{"truncated", whole[:100]},
		{"truncated", whole[:page]},
		{"truncated", whole[:2*page]},
		{"truncated", whole[:200_001]},
		{"damaged", append(bytes.Clone(whole[:2*page]), make([]byte, len(whole)-2*page)...)},
		{"not an rp-dag store", bytes.Repeat([]byte("some text\n"), 10_000)},
		{"not an rp-dag log store", fileBytes(t, r.data, "triggers.db")},
		{"not an rp-dag log store", changed(nil, func(*bolt.Tx) error { return nil })},
		{"upgrade rp-dag", changed(whole, func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("99")) })},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(r.data, "log.db"), bad.content, 0o600))
		r.launch("--adopt")
		r.expectRefusal("log.db", bad.want)
		require.True(t, bytes.Equal(bad.content, fileBytes(t, r.data, "log.db")), bad.want)
	}
	require.NoError(t, os.Remove(filepath.Join(r.data, "log.db")))
	r.launch()
	r.expectRefusal("log.db", "--adopt")

	require.NoError(t, os.WriteFile(filepath.Join(r.data, "log.db"), whole, 0o600))
	r.start()
	require.Equal(t, 50, r.storedRunCount())
}

func TestServeStartsAfterAKillWhileCreatingAStore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.env = []string{"RPDAG_FAILPOINT=triggers.db/before-rename@1"}
	r.launch()
	require.Equal(t, -1, r.worker.Wait(t))
	require.NoFileExists(t, filepath.Join(r.data, "triggers.db"))
	r.env = nil
	r.start()
	r.addTrigger("t", "order.paid")
}

func TestServeKeepsWhatTheEmbeddedNATSAcknowledgedJustBeforeAKill(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	const rounds = 8
	for round := range rounds {
		keys := r.set(doneRun(fmt.Sprint("run", round)))
		// Frozen out of Valkey, the worker cannot store it before the kill: only the stream has it.
		require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().ClientPause().Timeout(200).All().Build()).Error())
		r.publish("dag.triggers.create", fmt.Sprintf(`{"name":"t%d","topic":"order.paid","script":"w.js"}`, round))
		r.publish(wire.SubjectLogCommit, fmt.Sprintf(`{"keys":[%q]}`, keys[0]))
		r.worker.Kill()
		r.start()
	}
	r.awaitRunCount(rounds)
	require.Len(t, r.storedTriggers().Items, rounds)
}
