package bench

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// loadBacklog leaves a workload in Valkey and in the embedded NATS's folder while no worker runs.
func loadBacklog(r *rig.Rig, w rig.Workload) {
	r.T.Helper()
	b, err := bus.Open(bus.Config{Listen: "127.0.0.1:0", Dir: filepath.Join(r.Data, "nats"), Replicas: 1}, zerolog.Nop())
	require.NoError(r.T, err)
	defer b.Close()
	testenv.Eventually(r.T, func() error {
		_, err := b.EnsureStream(context.Background(), bus.LogStream(0))
		return err
	})
	r.Feed(b.JetStream, w)
	if w.Live && !w.Packs {
		r.LeftOpen = r.Cached() - int64(w.Entries)
	}
}

// A drained backlog, and what draining it took.
type drained struct {
	// took runs from the first read in Valkey until Valkey is empty.
	took       time.Duration
	peakMemory int64
}

// drain calls launch and waits for the worker that it starts to empty Valkey.
func drain(r *rig.Rig, launch func()) drained {
	r.T.Helper()
	var servers []*rig.Rig
	for _, node := range r.KV.Nodes() {
		servers = append(servers, &rig.Rig{T: r.T, KV: node})
		require.NoError(r.T, node.Do(context.Background(), node.B().ConfigResetstat().Build()).Error())
	}
	wasRead := func(s *rig.Rig) bool { return s.ValkeyInfo("stats", "keyspace_hits") > 0 }
	isFull := func(s *rig.Rig) bool { return s.Cached() > r.LeftOpen }
	syscall.Sync()
	launch()
	stopWatching := rig.WatchMemory(r.T, r.Worker.PID())
	r.Poll(time.Millisecond, func() bool { return slices.ContainsFunc(servers, wasRead) })
	took := rig.Timed(func() { r.Poll(10*time.Millisecond, func() bool { return !slices.ContainsFunc(servers, isFull) }) })
	return drained{took, stopWatching()}
}

// discard frees what a rig holds before its benchmark ends.
func discard(r *rig.Rig) {
	if r.NC != nil {
		r.NC.Close()
	}
	r.KV.Close()
	r.Worker.Kill()
	r.Valkey.Kill()
	require.NoError(r.T, os.RemoveAll(r.Data))
}

// diskBytes is the space that a file or a folder takes, holes aside.
func diskBytes(t testing.TB, root string) (total int64) {
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		total += info.Sys().(*syscall.Stat_t).Blocks * 512
		return nil
	}))
	return total
}
