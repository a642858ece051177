package recovery_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker"
	"github.com/rp-dag/rp-dag/worker/recovery"
)

const (
	running = `{"status":"running","startedAt":1788000000000}`
	done    = `{"status":"done","startedAt":1788000000000,"endedAt":1788000000001}`
)

// A deployment is a worker in the test's process, with its servers.
type deployment struct {
	t      *testing.T
	valkey *testenv.Valkey
	client *client.Client
	config recovery.Config
}

func deploy(t *testing.T) *deployment {
	d := &deployment{t: t, valkey: testenv.StartValkey(t)}
	url := testenv.StartNATS(t).URL
	w, err := worker.Open(worker.Config{
		Data: t.TempDir(), NATS: bus.Config{URL: url, Replicas: 1}, Valkey: d.valkey.URL, HTTP: "127.0.0.1:0",
		StallAfter: time.Hour, Partitions: 1, Getenv: func(string) string { return "" },
	}, zerolog.Nop())
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- w.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		assert.NoError(t, <-ended)
		assert.NoError(t, w.Close())
	})
	testenv.Eventually(t, w.Ready)
	d.config = recovery.Config{Conn: testenv.Connect(t, url), Timeout: testenv.Patience, Progress: func(string, int, int) {}}
	d.client, err = client.New(d.config.Conn)
	require.NoError(t, err)
	return d
}

func key(id string) string { return wire.RunKey(id).String() }

func (d *deployment) announce(keys ...string) wire.CommitOutcome {
	outcome, err := client.Send(d.t.Context(), d.client, wire.CommitLog, wire.Announcement{Keys: keys})
	require.NoError(d.t, err)
	return outcome
}

func (d *deployment) storedRuns() int {
	stats, err := client.Ask(d.t.Context(), d.client, wire.GetStats, wire.Empty{})
	require.NoError(d.t, err)
	return stats.Executions.Total
}

func (d *deployment) recover(since time.Time, dryRun bool) recovery.Recovered {
	d.config.Since, d.config.DryRun = since, dryRun
	result, err := recovery.Recover(d.t.Context(), d.config, d.valkey.Connect())
	require.NoError(d.t, err)
	return result
}

func (d *deployment) replay(since time.Time, dryRun bool) recovery.Replayed {
	d.config.Since, d.config.DryRun = since, dryRun
	result, err := recovery.Replay(d.t.Context(), d.config)
	require.NoError(d.t, err)
	return result
}

func TestRecoverAnnouncesOnlyWhatIsNotStored(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	d.valkey.Command("MSET", key("still-open"), running, key("closed-unheard"), running)
	require.Equal(t, 2, d.announce(key("still-open"), key("closed-unheard")).Committed)

	// These take several pages of the scan, and several announcements.
	const lostRuns, lostKeys = 6000, 6002
	lost := []string{"MSET", key("closed-unheard"), done, wire.Key{ExecutionID: "lost:1", Seq: 0}.String(), `{"state":"done"}`}
	for i := range lostRuns {
		lost = append(lost, key(fmt.Sprint("lost:", i)), done)
	}
	d.valkey.Command(lost...)
	d.valkey.Command("MSET", key("junk"), "not JSON", "dag:log:pending", "{}", "session:1", "{}")
	d.valkey.Command("SADD", key("set"), "x")
	d.valkey.Command("EXPIRE", key("lost:0"), "3600")

	require.Equal(t, lostKeys-1, d.recover(time.Now().Add(-2*time.Hour), true).Keys)
	found := recovery.Recovered{Stored: 1, Unusable: 2, Runs: lostRuns + 1}
	found.DryRun, found.Keys = true, lostKeys
	require.Equal(t, found, d.recover(time.Time{}, true))
	require.Equal(t, 2, d.storedRuns())

	require.Equal(t, recovery.Announced{Keys: lostKeys, Committed: lostKeys}, d.recover(time.Time{}, false).Announced)
	require.Equal(t, lostRuns+2, d.storedRuns())
	require.Zero(t, d.recover(time.Time{}, false).Keys)
}

func TestReplayCommitsAnnouncementsAgain(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	start := time.Now()
	d.valkey.Command("SET", key("first"), done)
	d.announce(key("first"))
	since := time.Now()
	for _, id := range []string{"late", "later", "never"} {
		require.Equal(t, 1, d.announce(key(id)).FailedCount)
	}
	_, err := d.config.Conn.Request(wire.SubjectLogCommit, []byte("not JSON"), testenv.Patience)
	require.NoError(t, err)
	d.valkey.Command("MSET", key("late"), done, key("later"), done)

	require.Equal(t, recovery.Replayed{Announcements: 3, Announced: recovery.Announced{DryRun: true, Keys: 3}}, d.replay(since, true))
	require.Equal(t, 1, d.storedRuns())
	require.Equal(t, recovery.Announced{Keys: 3, Committed: 2, Failed: 1}, d.replay(since, false).Announced)
	require.Equal(t, 3, d.storedRuns())
	require.Equal(t, 4, d.replay(start, false).Keys, "a replay is not replayed")
	require.Zero(t, d.replay(time.Now(), false).Keys)
}
