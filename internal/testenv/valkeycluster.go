package testenv

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

// StartValkeyCluster starts primaries that share the slots evenly, and waits until each serves.
func StartValkeyCluster(t testing.TB, primaries int) []*Valkey {
	t.Helper()
	var nodes []*Valkey
	for _, node := range StartValkeyShards(t, primaries, false).Nodes() {
		nodes = append(nodes, node.Valkey)
	}
	return nodes
}

// Command runs one command on this very server, in a cluster too, and returns the reply if it is text.
func (v *Valkey) Command(args ...string) string {
	v.t.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{v.Addr}, DisableCache: true, ForceSingleClient: true})
	require.NoError(v.t, err)
	defer client.Close()
	reply, err := client.Do(context.Background(), client.B().Arbitrary(args...).Build()).ToAny()
	require.NoError(v.t, err)
	text, _ := reply.(string)
	return text
}
