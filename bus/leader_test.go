package bus

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestOnlyAReplicatedStreamWithoutALeaderIsRefused(t *testing.T) {
	require.NoError(t, CheckLeader(&jetstream.StreamInfo{}))
	require.NoError(t, CheckLeader(&jetstream.StreamInfo{Cluster: &jetstream.ClusterInfo{Leader: "n1"}}))
	require.ErrorContains(t, CheckLeader(&jetstream.StreamInfo{Cluster: &jetstream.ClusterInfo{Name: "c"}}), "no leader")
}
