package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// awaitThreeCopies waits until a stream has a leader and two current followers.
func awaitThreeCopies(r *rig.Rig, name string) (info *jetstream.StreamInfo) {
	testenv.Eventually(r.T, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		stream, err := r.JS.Stream(ctx, name)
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
	r := rig.New(t)
	r.UseNATS(cluster.URL)
	r.Start()
	r.Commit(rig.DoneRun("first"))
	r.Stop()
	stream, err := r.JS.Stream(r.Ctx(), wire.StreamLog)
	require.NoError(t, err)
	tuned := stream.CachedInfo().Config
	tuned.MaxAge = 100 * time.Hour
	_, err = r.JS.UpdateStream(r.Ctx(), tuned)
	require.NoError(t, err)

	r.Start("--replicas", "3")
	require.Equal(t, 100*time.Hour, awaitThreeCopies(r, wire.StreamLog).Config.MaxAge)
	awaitThreeCopies(r, wire.StreamTriggers)
	owner := awaitLease(r, anyLease)

	cluster.Servers[awaitThreeCopies(r, lease.StreamName).Cluster.Leader].Kill()
	stopped := time.Now()
	renewed := awaitLease(r, func(now lease.Record) bool { return now.RenewedAt.After(stopped) })
	require.Equal(t, owner.Instance, renewed.Instance)
	require.NoError(t, announcePersistently(r, 0, r.Set(rig.DoneRun("second"))))
	awaitRunCount(r, 2)
}
