package integration

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// feed writes and announces a workload as fast as the servers take it.
func (r *rig) feed(js jetstream.JetStream, w workload) {
	r.t.Helper()
	perTrip := max(1, min(4096, 4<<20/w.entryBytes)/w.keysPerMessage) * w.keysPerMessage
	for entries := range batched(w.writes(), perTrip) {
		var acks []jetstream.PubAckFuture
		for keys := r.set(entries...); len(keys) > 0; keys = keys[min(len(keys), w.keysPerMessage):] {
			body, err := wire.Encode(wire.Announcement{Keys: keys[:min(len(keys), w.keysPerMessage)]})
			require.NoError(r.t, err)
			ack, err := js.PublishAsync(wire.LogSubject(w.partition), body, jetstream.WithStallWait(testenv.Patience))
			require.NoError(r.t, err)
			acks = append(acks, ack)
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				require.NoError(r.t, err)
			}
		}
	}
}

// loadBacklog leaves a workload in Valkey and in the embedded NATS's folder while no worker runs.
func (r *rig) loadBacklog(w workload) {
	r.t.Helper()
	b, err := bus.Open(bus.Config{Listen: "127.0.0.1:0", Dir: filepath.Join(r.data, "nats"), Replicas: 1}, zerolog.Nop())
	require.NoError(r.t, err)
	defer b.Close()
	testenv.Eventually(r.t, func() error {
		_, err := b.EnsureStream(context.Background(), bus.LogStream(0))
		return err
	})
	r.feed(b.JetStream, w)
	if w.live {
		r.leftOpen = r.cached() - int64(w.entries)
	}
}

// A drained backlog, and what draining it took.
type drained struct {
	// took runs from the first read in Valkey until Valkey is empty.
	took       time.Duration
	peakMemory int64
}

// drain calls launch and waits for the worker that it starts to empty Valkey.
func (r *rig) drain(launch func()) drained {
	r.t.Helper()
	ctx := context.Background()
	require.NoError(r.t, r.kv.Do(ctx, r.kv.B().ConfigResetstat().Build()).Error())
	syscall.Sync()
	launch()
	stopWatching := watchMemory(r.worker.PID())
	r.poll(time.Millisecond, func() bool { return r.valkeyInfo("stats", "keyspace_hits") > 0 })
	took := timed(func() { r.poll(10*time.Millisecond, func() bool { return r.cached() <= r.leftOpen }) })
	return drained{took, stopWatching()}
}

// poll is for benchmarks, where the pause between looks must stay short.
func (r *rig) poll(every time.Duration, done func() bool) {
	r.t.Helper()
	deadline := time.Now().Add(10 * testenv.Patience)
	for tick := time.Tick(every); !done(); <-tick {
		if r.worker.Exited() || time.Now().After(deadline) {
			r.t.Fatalf("the worker did not finish:\n%s", r.worker.Output())
		}
	}
}

// cached is the number of keys in Valkey.
func (r *rig) cached() int64 {
	n, err := r.kv.Do(context.Background(), r.kv.B().Dbsize().Build()).AsInt64()
	require.NoError(r.t, err)
	return n
}

func (r *rig) valkeyInfo(section, field string) float64 {
	info, err := r.kv.Do(context.Background(), r.kv.B().Info().Section(section).Build()).ToString()
	require.NoError(r.t, err)
	_, rest, _ := strings.Cut(info, "\n"+field+":")
	text, _, _ := strings.Cut(rest, "\r")
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(r.t, err)
	return value
}

// discard frees what a rig holds before its benchmark ends.
func (r *rig) discard() {
	if r.nc != nil {
		r.nc.Close()
	}
	r.kv.Close()
	r.worker.Kill()
	r.valkey.Kill()
	require.NoError(r.t, os.RemoveAll(r.data))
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
