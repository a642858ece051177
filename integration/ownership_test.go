package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// startOwner runs a worker on an outside NATS, and has it store one run.
func startOwner(t *testing.T, flags ...string) (*rig.Rig, *testenv.NATS) {
	t.Helper()
	server, r := testenv.StartNATS(t), rig.New(t, flags...)
	r.UseNATS(server.URL)
	r.Start()
	r.Commit(rig.DoneRun("first"))
	return r, server
}

// rivalOnCopy is a rival on a copy of the folder, whose worker must be stopped or idle.
func rivalOnCopy(r *rig.Rig) *rig.Rig {
	rival := r.Rival()
	require.NoError(r.T, os.CopyFS(rival.Data, os.DirFS(r.Data)))
	return rival
}

// expectRefusal waits for the worker to fail, with a last line that has all of these words.
func expectRefusal(r *rig.Rig, words ...string) {
	r.T.Helper()
	require.NotZero(r.T, r.Worker.Wait(r.T), r.Worker.Output())
	_, message, found := strings.Cut("\n"+r.Worker.Output(), "\nrp-dag: ")
	require.True(r.T, found, r.Worker.Output())
	require.Equal(r.T, 1, strings.Count(message, "\n"), message)
	require.NotContains(r.T, message, `\n`)
	for _, word := range words {
		require.Contains(r.T, message, word)
	}
}

func awaitRunCount(r *rig.Rig, want int) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if got := r.StoredRunCount(); got != want {
			return fmt.Errorf("%d runs are stored, not %d", got, want)
		}
		return nil
	})
}

// awaitLease waits for a record of partition 0 that is wanted.
func awaitLease(r *rig.Rig, wanted func(lease.Record) bool) (record lease.Record) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		records, err := lease.All(ctx, r.JS)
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
	r.Stop()
	twin := rivalOnCopy(r)
	r.Start()
	owner := awaitLease(r, anyLease)
	for _, rival := range []*rig.Rig{r.Rival(), twin} {
		for _, flags := range [][]string{nil, {"--adopt"}} {
			rival.Launch(flags...)
			expectRefusal(rival, "--adopt", "is running at", r.Data)
		}
	}
	r.Commit(rig.DoneRun("second"))
	require.Equal(t, owner.Instance, awaitLease(r, anyLease).Instance)
	require.Equal(t, 1, owner.Partitions)
}

func TestOwnershipLetsTheOwnerRestartWithoutWaiting(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	r.Worker.Kill()
	moved := rivalOnCopy(r)
	moved.Start()
	require.NotContains(t, moved.Worker.Output(), "to be sure")

	// A bystander turns "no responders" into silence.
	_, err := r.NC.SubscribeSync("dag.>")
	require.NoError(t, err)
	moved.Worker.Kill()
	moved.Start()
	require.NotContains(t, moved.Worker.Output(), "to be sure")
	require.Equal(t, 1, moved.StoredRunCount())
}

func TestOwnershipEndsForAFrozenWorker(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	announcements, err := r.NC.SubscribeSync(wire.SubjectTriggersChanged)
	require.NoError(t, err)
	r.Worker.Signal(syscall.SIGSTOP)
	successor := r.Rival()
	successor.Launch("--adopt")
	successor.AwaitUnready("to be sure")
	_, pingErr := r.NC.Request("$SRV.PING.rp-dag", nil, 100*time.Millisecond)
	announced, _, _ := announcements.Pending()
	if _, cause := successor.Get("/readyz"); strings.Contains(cause, "to be sure") {
		require.Error(t, pingErr, "it answered before it was the owner")
		require.Zero(t, announced)
	}
	successor.AwaitReady()

	keys := r.Set(rig.DoneRun("second"))
	r.Worker.Signal(syscall.SIGCONT)
	expectRefusal(r, "--adopt", "taken them over", successor.Data)
	require.Equal(t, 1, successor.Announce(keys...).Committed)
}

func TestOwnershipOutlastsWhatNATSForgets(t *testing.T) {
	t.Parallel()
	r, server := startOwner(t)
	r.Stop()
	server.Stop()
	earlier := t.TempDir()
	require.NoError(t, os.CopyFS(earlier, os.DirFS(server.Dir)))

	r.Launch()
	r.AwaitUnready("nats: not connected")
	server.Restart()
	r.AwaitReady()
	owner := awaitLease(r, anyLease)

	// First NATS goes back to the record of the earlier run, then it loses everything.
	for i, content := range []string{earlier, t.TempDir()} {
		server.Stop()
		r.AwaitUnready("nats")
		require.NoError(t, os.RemoveAll(server.Dir))
		require.NoError(t, os.CopyFS(server.Dir, os.DirFS(content)))
		server.Restart()
		awaitLease(r, func(now lease.Record) bool { return now.Instance == owner.Instance })
		r.AwaitReady()
		r.Commit(rig.DoneRun(fmt.Sprint("after", i)))
	}
	require.Equal(t, 3, r.StoredRunCount())
}

func TestOwnershipOutlastsTheDeletionOfItsStream(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		r := rig.New(t)
		if outside {
			r.UseNATS(testenv.StartNATS(t).URL)
		}
		r.Start()
		owner := awaitLease(r, anyLease)
		require.NoError(t, r.JS.DeleteStream(r.Ctx(), lease.StreamName))
		require.Equal(t, owner.Instance, awaitLease(r, anyLease).Instance)
		r.Commit(rig.DoneRun("later"))
	})
}
