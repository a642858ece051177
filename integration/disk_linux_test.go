package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const smallDiskBytes = 64 << 20

// newSmallDiskRig puts the data folder on a tmpfs that lives in a namespace of its own.
func newSmallDiskRig(t *testing.T) *rig {
	r := newRig(t)
	script := fmt.Sprintf(`mount -t tmpfs -o size=%d tmpfs "$0" && echo mounted && exec sleep 3600`, smallDiskBytes)
	holder := testenv.Start(t, exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", script, r.data))
	testenv.Eventually(t, func() error {
		if holder.Exited() {
			t.Skipf("this system lets no user mount a tmpfs, so only the limit on file size is tested: %s", holder.Output())
		}
		if !strings.Contains(holder.Output(), "mounted") {
			return os.ErrNotExist
		}
		return nil
	})
	r.data = fmt.Sprintf("/proc/%d/root%s", holder.PID(), r.data)
	return r
}

// fillDisk leaves so many bytes free, until the returned function is called.
func (r *rig) fillDisk(leave int64) (free func()) {
	usage, err := disk.Measure(r.data)
	require.NoError(r.t, err)
	path := filepath.Join(r.data, "someone-elses-file")
	if err := os.WriteFile(path, make([]byte, usage.Free-leave), 0o600); err != nil {
		require.ErrorIs(r.t, err, syscall.ENOSPC)
	}
	return func() { require.NoError(r.t, os.Remove(path)) }
}

func (r *rig) announceUnheeded(e entry) {
	r.publish(wire.SubjectLogCommit, fmt.Sprintf(`{"keys":[%q]}`, r.set(e)[0]))
}

func TestDiskGuardPausesIntakeAndResumes(t *testing.T) {
	t.Parallel()
	r := newSmallDiskRig(t)
	r.start()
	r.addTrigger("t", "order.paid")
	free := r.fillDisk(smallDiskBytes / 8)
	r.announceUnheeded(doneRun("waits"))
	r.awaitUnready("disk is nearly full")
	require.Zero(t, r.metric(`rpdag_dependency_up{dependency="disk"}`))
	require.EqualValues(t, smallDiskBytes, r.metric("rpdag_disk_total_bytes"))
	require.Less(t, r.metric("rpdag_disk_free_bytes"), r.metric("rpdag_disk_reserve_bytes"))
	r.switchTrigger("t", false)
	require.Zero(t, r.storedRunCount())

	free()
	r.awaitRunCount(1)
	r.awaitReady()
}

func TestDiskGuardLetsRetentionMakeRoom(t *testing.T) {
	t.Parallel()
	r := newSmallDiskRig(t)
	r.start()
	runs := bulkyRuns("r", 250, 256<<10)
	for _, run := range runs {
		r.announceUnheeded(run)
		testenv.Eventually(t, func() error {
			if r.cachedValue(run.key) != "" && r.metric(`rpdag_dependency_up{dependency="disk"}`) == 1 {
				return os.ErrExist
			}
			return nil
		})
	}
	r.awaitUnready("disk is nearly full")
	require.Less(t, r.storedRunCount(), len(runs))
	require.Greater(t, r.metric("rpdag_disk_free_bytes"), float64(1<<20))
	r.mustCLI("backup", t.TempDir())
	r.stop()

	r.start("--max-runs", "10")
	r.awaitDrained()
	require.Zero(t, r.cached())
	require.Equal(t, runs[249].value, r.storedBytes(runs[249].key))
}

func TestDiskThatOthersFillCompletely(t *testing.T) {
	t.Parallel()
	r := newSmallDiskRig(t)
	r.start()
	free, acknowledged := r.fillDisk(0), 0
	publish := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		body := fmt.Sprintf(`{"keys":[%q]%2000s}`, r.set(doneRun(fmt.Sprint(acknowledged)))[0], "")
		_, err := r.js.Publish(ctx, wire.SubjectLogCommit, []byte(body))
		return err
	}
	for publish() == nil {
		acknowledged++
	}
	r.awaitUnready("disk")
	r.worker.AwaitOutput(t, "will restart when the disk has room")
	free()
	testenv.Eventually(t, publish)
	r.awaitRunCount(acknowledged + 1)
	r.awaitReady()
	r.addTrigger("t", "order.paid")
}

func TestDiskWritesThatFailAreRetried(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	limit := func(bytes uint64) {
		require.NoError(t, unix.Prlimit(r.worker.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	limit(uint64(len(fileBytes(t, r.data, "log.db"))))
	large := bulkyRuns("large", 1, 8<<20)[0]
	r.announceUnheeded(large)
	r.awaitUnready("file too large")
	require.Len(t, r.cachedValue(large.key), len(large.value))
	limit(unix.RLIM_INFINITY)
	r.awaitRunCount(2)
	r.awaitReady()
}
