package testenv

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

// StartValkeyCluster starts primaries that share the slots evenly, and waits until each serves.
func StartValkeyCluster(t testing.TB, primaries int) []*Valkey {
	t.Helper()
	const slots = 16384
	nodes := make([]*Valkey, primaries)
	var meet []string
	for i := range nodes {
		_, busPort, _ := net.SplitHostPort(FreeAddr(t))
		node := StartValkey(t, "--cluster-enabled", "yes", "--cluster-port", busPort)
		node.Command("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		node.Command("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/primaries), strconv.Itoa((i+1)*slots/primaries-1))
		if nodes[i] = node; meet != nil {
			node.Command(meet...)
		}
		host, port, _ := net.SplitHostPort(node.Addr)
		meet = []string{"CLUSTER", "MEET", host, port, busPort}
	}
	for _, node := range nodes {
		Eventually(t, func() error {
			if info := node.Command("CLUSTER", "INFO"); !strings.Contains(info, "cluster_state:ok") {
				return fmt.Errorf("%s: %s", node.Addr, info)
			}
			return nil
		})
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
