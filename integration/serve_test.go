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

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestServeStartsAnswersAndStops(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	status, _ := r.Get("/healthz")
	require.Equal(t, http.StatusOK, status)
	require.True(t, rig.Ask(r, wire.GetStatus, wire.Empty{}).Ready)
	require.Equal(t, 1.0, r.Metric("rpdag_ready"))
	for _, name := range append([]string{"nats"}, storeFiles...) {
		info, err := os.Stat(filepath.Join(r.Data, name))
		require.NoError(t, err)
		require.Zero(t, info.Mode().Perm()&0o077, name)
	}
	r.Stop()
}

func TestServeSaysInOneLineWhyItCannotStart(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for want, flags := range map[string][]string{
		"in use by another rp-dag": {"--data", r.Data},
		"--http":                   {"--http", r.HTTPAddr},
		"--nats-listen":            {"--nats-listen", strings.TrimPrefix(r.NATSURL, "nats://")},
		"--data":                   {"--data", filepath.Join(r.Data, "log.db", "below")},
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
		second := r.Rival()
		second.NATSURL = "nats://" + testenv.FreeAddr(t)
		second.Launch(flags...)
		expectRefusal(second, want)
		require.Equal(t, 1, strings.Count(second.Worker.Output(), "\n"), second.Worker.Output())
	}
	r.Commit(rig.DoneRun("unharmed"))
}

func TestServeLeavesABadStoreFileAloneAndNeedsAdoptWithoutIt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(bulkyRuns("r", 50, 10_000)...)
	r.Stop()
	whole := fileBytes(t, r.Data, "log.db")
	require.NoError(t, os.Truncate(filepath.Join(r.Data, "log.db"), 200_001))
	r.Launch("--adopt")
	r.AwaitUnready("log.db is damaged, and is left untouched: the file is truncated")
	r.Stop()
	require.True(t, bytes.Equal(whole[:200_001], fileBytes(t, r.Data, "log.db")))

	require.NoError(t, os.Remove(filepath.Join(r.Data, "log.db")))
	r.Launch()
	expectRefusal(r, "log.db", "--adopt")

	require.NoError(t, os.WriteFile(filepath.Join(r.Data, "log.db"), whole, 0o600))
	r.Start()
	require.Equal(t, 50, r.StoredRunCount())
}

func TestServeStartsAfterAKillWhileCreatingAStore(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{"RPDAG_FAILPOINT=triggers.db/before-rename@1"}
	r.Launch()
	require.Equal(t, -1, r.Worker.Wait(t))
	require.NoFileExists(t, filepath.Join(r.Data, "triggers.db"))
	r.Env = nil
	r.Start()
	r.AddTrigger("t", "order.paid")
}

func TestServeKeepsWhatTheEmbeddedNATSAcknowledgedJustBeforeAKill(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	const rounds = 8
	for round := range rounds {
		keys := r.Set(rig.DoneRun(fmt.Sprint("run", round)))
		// Frozen out of Valkey, the worker cannot store it before the kill: only the stream has it.
		require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().ClientPause().Timeout(200).All().Build()).Error())
		r.Publish("dag.triggers.create", fmt.Sprintf(`{"name":"t%d","topic":"order.paid","script":"w.js"}`, round))
		r.Publish(wire.SubjectLogCommit, fmt.Sprintf(`{"keys":[%q]}`, keys[0]))
		r.Worker.Kill()
		r.Start()
	}
	awaitRunCount(r, rounds)
	require.Len(t, r.StoredTriggers().Items, rounds)
}
