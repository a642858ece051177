package testenv

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

const (
	clusterSlots = 16384
	// The nodes are impatient only while they have something to find out. At other times a starved
	// machine must not pass for a failure.
	impatientMs, patientMs = "1000", "120000"
)

// A ValkeyCluster is shards of real server processes.
type ValkeyCluster struct {
	// Shards start with equal shares of the slots, in order.
	Shards []*Shard
	// URL names every node.
	URL string

	t testing.TB
}

// A Shard is a primary and its replica, if it has one.
type Shard struct{ Primary, Replica *ValkeyNode }

// A ValkeyNode is one server of a cluster.
type ValkeyNode struct {
	*Valkey
	id, busPort string
}

// StartValkeyCluster starts primaries that share the slots evenly, and waits until each serves.
func StartValkeyCluster(t testing.TB, primaries int) []*Valkey {
	t.Helper()
	var nodes []*Valkey
	for _, node := range StartValkeyShards(t, primaries, false).Nodes() {
		nodes = append(nodes, node.Valkey)
	}
	return nodes
}

// StartValkeyShards returns once every node knows every other, and each replica has its primary's data.
func StartValkeyShards(t testing.TB, shards int, withReplicas bool) *ValkeyCluster {
	t.Helper()
	c := &ValkeyCluster{t: t}
	for i := range shards {
		shard := &Shard{Primary: startValkeyNode(t)}
		shard.Primary.Command("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		shard.Primary.Command("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*clusterSlots/shards), strconv.Itoa((i+1)*clusterSlots/shards-1))
		if withReplicas {
			shard.Replica = startValkeyNode(t)
		}
		c.Shards = append(c.Shards, shard)
	}
	var addrs []string
	for i, node := range c.Nodes() {
		addrs = append(addrs, node.Addr)
		host, port, _ := net.SplitHostPort(node.Addr)
		for _, other := range c.Nodes()[:i] {
			other.Command("CLUSTER", "MEET", host, port, node.busPort)
		}
	}
	c.URL = "valkey://" + addrs[0] + "?addr=" + strings.Join(addrs[1:], "&addr=")
	for _, shard := range c.Shards {
		if withReplicas {
			Eventually(t, func() error { return shard.Replica.try("CLUSTER", "REPLICATE", shard.Primary.id).Error() })
		}
	}
	c.settle()
	return c
}

func startValkeyNode(t testing.TB) *ValkeyNode {
	_, busPort, _ := net.SplitHostPort(FreeAddr(t))
	n := &ValkeyNode{busPort: busPort, Valkey: StartValkey(t, "--cluster-enabled", "yes", "--cluster-port", busPort,
		"--cluster-node-timeout", impatientMs, "--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no",
		"--repl-diskless-sync-delay", "0")}
	n.id = n.Command("CLUSTER", "MYID")
	return n
}

// Keys counts the keys on this node.
func (n *ValkeyNode) Keys() int64 {
	keys, err := n.try("DBSIZE").AsInt64()
	require.NoError(n.t, err)
	return keys
}

func (n *ValkeyNode) replication(field string) string {
	_, rest, _ := strings.Cut(n.Command("INFO", "replication"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (n *ValkeyNode) offset() int {
	offset, _ := strconv.Atoi(n.replication("master_repl_offset"))
	return offset
}

// Nodes lists the nodes that are alive.
func (c *ValkeyCluster) Nodes() (nodes []*ValkeyNode) {
	for _, shard := range c.Shards {
		nodes = append(nodes, shard.Primary, shard.Replica)
	}
	return slices.DeleteFunc(nodes, func(n *ValkeyNode) bool { return n == nil })
}

// Connect returns a cluster client that is closed when the test ends.
func (c *ValkeyCluster) Connect() valkey.Client { return c.Shards[0].Primary.Connect() }

func (c *ValkeyCluster) setNodeTimeout(ms string) {
	for _, node := range c.Nodes() {
		node.Command("CONFIG", "SET", "cluster-node-timeout", ms)
	}
}

// settle waits until every node sees the shards as they are meant to be.
func (c *ValkeyCluster) settle() {
	c.t.Helper()
	Eventually(c.t, func() error {
		for _, node := range c.Nodes() {
			view := node.Command("CLUSTER", "NODES")
			agrees := strings.Contains(node.Command("CLUSTER", "INFO"), "cluster_state:ok")
			for _, shard := range c.Shards {
				_, line, _ := strings.Cut(view, shard.Primary.id+" "+shard.Primary.Addr)
				line, _, _ = strings.Cut(line, "\n")
				agrees = agrees && strings.Contains(line, "master -") && (shard.Replica == nil || strings.Contains(view, "slave "+shard.Primary.id))
			}
			if !agrees {
				return fmt.Errorf("%s sees:\n%s", node.Addr, view)
			}
		}
		return nil
	})
	c.setNodeTimeout(patientMs)
	c.AwaitReplicated()
}

// AwaitReplicated waits until each replica has all that its primary had at the call.
func (c *ValkeyCluster) AwaitReplicated() {
	c.t.Helper()
	for _, shard := range c.Shards {
		written := shard.Primary.offset()
		Eventually(c.t, func() error {
			if r := shard.Replica; r != nil && (r.replication("master_link_status") != "up" || r.offset() < written) {
				return fmt.Errorf("the replica %s is behind", r.Addr)
			}
			return nil
		})
	}
}

// FailOver kills a shard's primary, and waits until the cluster has elected its replica.
func (c *ValkeyCluster) FailOver(shard *Shard) {
	c.t.Helper()
	shard.Primary.Kill()
	shard.Primary, shard.Replica = shard.Replica, nil
	c.setNodeTimeout(impatientMs)
	c.settle()
}

// Slots lists the slots of this node's keys that match a pattern, at most so many.
func (n *ValkeyNode) Slots(pattern string, most int) (slots []string) {
	keys, err := n.try("KEYS", pattern).AsStrSlice()
	require.NoError(n.t, err)
	require.NotEmpty(n.t, keys, pattern)
	for _, key := range keys[:min(most, len(keys))] {
		slot, err := n.try("CLUSTER", "KEYSLOT", key).AsInt64()
		require.NoError(n.t, err)
		slots = append(slots, strconv.FormatInt(slot, 10))
	}
	return slots
}

// Reshard moves slots key by key, as valkey-cli does. It calls meanwhile when half of their keys have
// moved, so that clients are sent to and fro. Each slot costs several fsyncs, so name few.
func (c *ValkeyCluster) Reshard(from, to *Shard, slots []string, meanwhile func()) {
	c.t.Helper()
	slots = slices.Compact(slices.Sorted(slices.Values(slots)))
	source, target := from.Primary, to.Primary
	target.setSlots(slots, "IMPORTING", source.id)
	source.setSlots(slots, "MIGRATING", target.id)
	source.moveKeys(target, slots, 2)
	meanwhile()
	source.moveKeys(target, slots, 1)
	target.setSlots(slots, "NODE", target.id)
	source.setSlots(slots, "NODE", target.id)
}

func (n *ValkeyNode) setSlots(slots []string, state, id string) {
	for _, slot := range slots {
		n.Command("CLUSTER", "SETSLOT", slot, state, id)
	}
}

// moveKeys moves every nth key of the slots.
func (n *ValkeyNode) moveKeys(to *ValkeyNode, slots []string, nth int) {
	host, port, _ := net.SplitHostPort(to.Addr)
	seen := 0
	for _, slot := range slots {
		keys, err := n.try("CLUSTER", "GETKEYSINSLOT", slot, "1000000").AsStrSlice()
		require.NoError(n.t, err)
		for _, key := range keys {
			if seen++; seen%nth == 0 {
				n.Command("MIGRATE", host, port, key, "0", "60000")
			}
		}
	}
}

// CutOffReplica makes the replica miss every write from now on.
func (s *Shard) CutOffReplica() {
	s.Replica.Command("CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
	s.Primary.Command("CLIENT", "KILL", "TYPE", "replica")
}
