package integration

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func announceUnheeded(r *rig.Rig, e rig.Entry) {
	r.Publish(wire.SubjectLogCommit, fmt.Sprintf(`{"keys":[%q]}`, r.Set(e)[0]))
}

func TestDiskGuardPausesIntakeAndResumes(t *testing.T) {
	t.Parallel()
	r := rig.NewOnSmallDisk(t)
	r.Start()
	r.AddTrigger("t", "order.paid")
	free := r.FillDisk(rig.SmallDiskBytes / 8)
	announceUnheeded(r, rig.DoneRun("waits"))
	r.AwaitUnready("disk is nearly full")
	require.Zero(t, r.Metric(`rpdag_dependency_up{dependency="disk"}`))
	require.EqualValues(t, rig.SmallDiskBytes, r.Metric("rpdag_disk_total_bytes"))
	require.Less(t, r.Metric("rpdag_disk_free_bytes"), r.Metric("rpdag_disk_reserve_bytes"))
	switchTrigger(r, "t", false)
	require.Zero(t, r.StoredRunCount())

	free()
	awaitRunCount(r, 1)
	r.AwaitReady()
}

func TestDiskGuardLetsRetentionMakeRoom(t *testing.T) {
	t.Parallel()
	r := rig.NewOnSmallDisk(t)
	r.Start()
	runs := bulkyRuns("r", 250, 256<<10)
	for _, run := range runs {
		announceUnheeded(r, run)
		testenv.Eventually(t, func() error {
			if cachedValue(r, run.Key) != "" && r.Metric(`rpdag_dependency_up{dependency="disk"}`) == 1 {
				return os.ErrExist
			}
			return nil
		})
	}
	r.AwaitUnready("disk is nearly full")
	require.Less(t, r.StoredRunCount(), len(runs))
	require.Greater(t, r.Metric("rpdag_disk_free_bytes"), float64(1<<20))
	r.MustCLI("backup", t.TempDir())
	r.Stop()

	r.Start("--max-runs", "10")
	r.AwaitDrained()
	require.Zero(t, r.Cached())
	require.Equal(t, runs[249].Value, storedBytes(r, runs[249].Key))
}

func TestDiskThatOthersFillCompletely(t *testing.T) {
	t.Parallel()
	r := rig.NewOnSmallDisk(t)
	r.Start()
	free, acknowledged := r.FillDisk(0), 0
	publish := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		body := fmt.Sprintf(`{"keys":[%q]%2000s}`, r.Set(rig.DoneRun(fmt.Sprint(acknowledged)))[0], "")
		_, err := r.JS.Publish(ctx, wire.SubjectLogCommit, []byte(body))
		return err
	}
	for publish() == nil {
		acknowledged++
	}
	r.AwaitUnready("disk")
	r.Worker.AwaitOutput(t, "will restart when the disk has room")
	free()
	testenv.Eventually(t, publish)
	awaitRunCount(r, acknowledged+1)
	r.AwaitReady()
	r.AddTrigger("t", "order.paid")
}

func TestDiskWritesThatFailAreRetried(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	limit := func(bytes uint64) {
		require.NoError(t, unix.Prlimit(r.Worker.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	limit(uint64(len(fileBytes(t, r.Data, "log.db"))))
	large := bulkyRuns("large", 1, 8<<20)[0]
	announceUnheeded(r, large)
	r.AwaitUnready("file too large")
	require.Len(t, cachedValue(r, large.Key), len(large.Value))
	limit(unix.RLIM_INFINITY)
	awaitRunCount(r, 2)
	r.AwaitReady()
}
