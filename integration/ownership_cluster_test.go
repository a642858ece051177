package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// awaitThreeCopies waits until a stream has a leader and two current followers.
func (r *rig) awaitThreeCopies(name string) (info *jetstream.StreamInfo) {
	testenv.Eventually(r.t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		stream, err := r.js.Stream(ctx, name)
		if err != nil {
			return err
		}
		info = stream.CachedInfo()
		if followers := info.Cluster.Replicas; info.Cluster.Leader == "" || len(followers) != 2 || !followers[0].Current || !followers[1].Current {
			return fmt.Errorf("%s: %+v", name, info.Cluster)
		}
		return nil
	})
	return info
}

func TestOwnershipInANATSCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartNATSProcesses(t, 3)
	r := newRig(t)
	r.useNATS(cluster.URL)
	r.start()
	r.commit(doneRun("first"))
	r.stop()
	stream, err := r.js.Stream(r.ctx(), wire.StreamLog)
	require.NoError(t, err)
	tuned := stream.CachedInfo().Config
	tuned.MaxAge = 100 * time.Hour
	_, err = r.js.UpdateStream(r.ctx(), tuned)
	require.NoError(t, err)

	r.start("--replicas", "3")
	require.Equal(t, 100*time.Hour, r.awaitThreeCopies(wire.StreamLog).Config.MaxAge)
	r.awaitThreeCopies(wire.StreamTriggers)
	owner := r.awaitLease(anyLease)

	cluster.Servers[r.awaitThreeCopies(lease.StreamName).Cluster.Leader].Kill()
	stopped := time.Now()
	renewed := r.awaitLease(func(now lease.Record) bool { return now.RenewedAt.After(stopped) })
	require.Equal(t, owner.Instance, renewed.Instance)
	require.NoError(t, r.announcePersistently(0, r.set(doneRun("second"))))
	r.awaitRunCount(2)
}
