package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// startOwner runs a worker on an outside NATS, and has it store one run.
func startOwner(t *testing.T, flags ...string) (*rig, *testenv.NATS) {
	t.Helper()
	server, r := testenv.StartNATS(t), newRig(t, flags...)
	r.useNATS(server.URL)
	r.start()
	r.commit(doneRun("first"))
	return r, server
}

func doneRun(id string) entry {
	return runEntry(id, `{"workflow":"w.js","status":"done","startedAt":1788000000000,"endedAt":1788000000001}`)
}

// rival is a second worker, not yet launched, on the same servers and an empty folder.
func (r *rig) rival() *rig {
	rival := *r
	rival.data, rival.httpAddr, rival.worker = r.t.TempDir(), testenv.FreeAddr(r.t), nil
	return &rival
}

// rivalOnCopy is a rival on a copy of the folder, whose worker must be stopped or idle.
func (r *rig) rivalOnCopy() *rig {
	rival := r.rival()
	require.NoError(r.t, os.CopyFS(rival.data, os.DirFS(r.data)))
	return rival
}

// expectRefusal waits for the worker to fail, with a last line that has all of these words.
func (r *rig) expectRefusal(words ...string) {
	r.t.Helper()
	require.NotZero(r.t, r.worker.Wait(r.t), r.worker.Output())
	_, message, found := strings.Cut("\n"+r.worker.Output(), "\nrp-dag: ")
	require.True(r.t, found, r.worker.Output())
	require.Equal(r.t, 1, strings.Count(message, "\n"), message)
	require.NotContains(r.t, message, `\n`)
	for _, word := range words {
		require.Contains(r.t, message, word)
	}
}

// awaitUnready waits until /readyz gives a cause that has this text, in any letter case.
func (r *rig) awaitUnready(cause string) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		require.False(r.t, r.worker.Exited(), r.worker.Output())
		if status, body := r.get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(strings.ToLower(body), strings.ToLower(cause)) {
			return fmt.Errorf("/readyz: %d %s", status, body)
		}
		return nil
	})
}

func (r *rig) storedRunCount() int { return int(r.metric("rpdag_log_runs")) }

func (r *rig) awaitRunCount(want int) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if got := r.storedRunCount(); got != want {
			return fmt.Errorf("%d runs are stored, not %d", got, want)
		}
		return nil
	})
}

// awaitLease waits for a record of partition 0 that is wanted.
func (r *rig) awaitLease(wanted func(lease.Record) bool) (record lease.Record) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		records, err := lease.All(ctx, r.js)
		if record = records[0]; record.Instance == "" || !wanted(record) {
			return errors.Join(err, fmt.Errorf("the lease is %+v", record))
		}
		return nil
	})
	return record
}

func anyLease(lease.Record) bool { return true }

func TestOwnershipRefusesOthersWhileTheOwnerLives(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	r.stop()
	twin := r.rivalOnCopy()
	r.start()
	owner := r.awaitLease(anyLease)
	for _, rival := range []*rig{r.rival(), twin} {
		for _, flags := range [][]string{nil, {"--adopt"}} {
			rival.launch(flags...)
			rival.expectRefusal("--adopt", "is running at", r.data)
		}
	}
	r.commit(doneRun("second"))
	require.Equal(t, owner.Instance, r.awaitLease(anyLease).Instance)
	require.Equal(t, 1, owner.Partitions)
}

func TestOwnershipNeedsAdoptForALostDisk(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t, "--keep-cache")
	r.stop()
	successor := r.rival()
	successor.launch()
	successor.expectRefusal("--adopt", "belongs to another")

	successor.start("--adopt")
	successor.awaitRunCount(1)
	require.NotContains(t, successor.worker.Output(), "to be sure", "a released lease is not waited for")
	adopted := r.awaitLease(anyLease)
	successor.stop()

	successor.start("--adopt")
	require.Equal(t, adopted.Stores[wire.StreamLog].ID, r.awaitLease(anyLease).Stores[wire.StreamLog].ID, "--adopt may stay set")
	successor.stop()
	r.launch()
	r.expectRefusal("--adopt")
}

func TestOwnershipRefusesAnOldCopy(t *testing.T) {
	t.Parallel()
	for _, evidence := range []string{"record", "acknowledgements"} {
		t.Run(evidence, func(t *testing.T) {
			t.Parallel()
			r, _ := startOwner(t)
			r.stop()
			old := r.rivalOnCopy()
			r.start()
			r.commit(doneRun("second"))
			r.stop()
			if evidence == "record" {
				require.NoError(t, r.js.DeleteConsumer(r.ctx(), wire.StreamLog, "rp-dag"))
			} else {
				require.NoError(t, r.js.DeleteStream(r.ctx(), lease.StreamName))
			}
			old.launch()
			old.expectRefusal("--adopt", "old copy")
			r.start()
		})
	}
}

func TestOwnershipRefusesTheFolderOfAnotherPartition(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	r.stop()
	clone := r.rivalOnCopy()
	for _, flags := range [][]string{nil, {"--adopt"}} {
		clone.launch(append(partitionFlags(1, 2), flags...)...)
		clone.expectRefusal("that of partition 0", "--data")
	}
	r.start()
	require.Equal(t, 1, ask(r, wire.GetStats, wire.Empty{}).Executions.Total)
}

func TestOwnershipLetsTheOwnerRestartWithoutWaiting(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	r.worker.Kill()
	moved := r.rivalOnCopy()
	moved.start()
	require.NotContains(t, moved.worker.Output(), "to be sure")

	// A bystander turns "no responders" into silence.
	_, err := r.nc.SubscribeSync("dag.>")
	require.NoError(t, err)
	moved.worker.Kill()
	moved.start()
	require.NotContains(t, moved.worker.Output(), "to be sure")
	require.Equal(t, 1, moved.storedRunCount())
}

func TestOwnershipEndsForAFrozenWorker(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	announcements, err := r.nc.SubscribeSync(wire.SubjectTriggersChanged)
	require.NoError(t, err)
	r.worker.Signal(syscall.SIGSTOP)
	successor := r.rival()
	successor.launch("--adopt")
	successor.awaitUnready("to be sure")
	_, pingErr := r.nc.Request("$SRV.PING.rp-dag", nil, 100*time.Millisecond)
	announced, _, _ := announcements.Pending()
	if _, cause := successor.get("/readyz"); strings.Contains(cause, "to be sure") {
		require.Error(t, pingErr, "it answered before it was the owner")
		require.Zero(t, announced)
	}
	successor.awaitReady()

	keys := r.set(doneRun("second"))
	r.worker.Signal(syscall.SIGCONT)
	r.expectRefusal("--adopt", "taken them over", successor.data)
	require.Equal(t, 1, successor.announce(keys...).Committed)
}

func TestOwnershipOutlastsWhatNATSForgets(t *testing.T) {
	t.Parallel()
	r, server := startOwner(t)
	r.stop()
	server.Stop()
	earlier := t.TempDir()
	require.NoError(t, os.CopyFS(earlier, os.DirFS(server.Dir)))

	r.launch()
	r.awaitUnready("nats: not connected")
	server.Restart()
	r.awaitReady()
	owner := r.awaitLease(anyLease)

	// First NATS goes back to the record of the earlier run, then it loses everything.
	for i, content := range []string{earlier, t.TempDir()} {
		server.Stop()
		r.awaitUnready("nats")
		require.NoError(t, os.RemoveAll(server.Dir))
		require.NoError(t, os.CopyFS(server.Dir, os.DirFS(content)))
		server.Restart()
		r.awaitLease(func(now lease.Record) bool { return now.Instance == owner.Instance })
		r.awaitReady()
		r.commit(doneRun(fmt.Sprint("after", i)))
	}
	require.Equal(t, 3, r.storedRunCount())
}

func TestOwnershipOutlastsARenewalWithoutAnswer(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	stream, err := r.js.Stream(r.ctx(), lease.StreamName)
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	for _, silent := range []bool{true, false} {
		config.NoAck = silent
		_, err = r.js.UpdateStream(r.ctx(), config)
		require.NoError(t, err)
		if silent {
			r.awaitUnready("lease")
		}
	}
	r.awaitReady()
	r.commit(doneRun("second"))
}

func TestOwnershipOutlastsTheDeletionOfItsStream(t *testing.T) {
	onBothBuses(t, func(t *testing.T, outside bool) {
		r := newRig(t)
		if outside {
			r.useNATS(testenv.StartNATS(t).URL)
		}
		r.start()
		owner := r.awaitLease(anyLease)
		require.NoError(t, r.js.DeleteStream(r.ctx(), lease.StreamName))
		require.Equal(t, owner.Instance, r.awaitLease(anyLease).Instance)
		r.commit(doneRun("later"))
	})
}
