package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const SmallDiskBytes = 64 << 20

// NewOnSmallDisk puts the data folder on a tmpfs that lives in a namespace of its own.
func NewOnSmallDisk(t *testing.T) *Rig {
	r := New(t)
	script := fmt.Sprintf(`mount -t tmpfs -o size=%d tmpfs "$0" && echo mounted && exec sleep 3600`, SmallDiskBytes)
	namespace := testenv.Start(t, exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", script, r.Data))
	testenv.Eventually(t, func() error {
		if namespace.Exited() {
			t.Skipf("this system lets no user mount a tmpfs, so only the limit on file size is tested: %s", namespace.Output())
		}
		if !strings.Contains(namespace.Output(), "mounted") {
			return os.ErrNotExist
		}
		return nil
	})
	r.Data = fmt.Sprintf("/proc/%d/root%s", namespace.PID(), r.Data)
	return r
}

// FillDisk leaves so many bytes free, until the returned function is called.
func (r *Rig) FillDisk(leave int64) (free func()) {
	usage, err := disk.Measure(r.Data)
	require.NoError(r.T, err)
	path := filepath.Join(r.Data, "someone-elses-file")
	if err := os.WriteFile(path, make([]byte, usage.Free-leave), 0o600); err != nil {
		require.ErrorIs(r.T, err, syscall.ENOSPC)
	}
	return func() { require.NoError(r.T, os.Remove(path)) }
}
