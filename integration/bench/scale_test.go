package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const scaleEntries = 300_000

// cpuTime is what some processes have used so far, in user and kernel mode. It needs Linux's /proc.
func cpuTime(b *testing.B, processes []*testenv.Process) (total time.Duration) {
	for _, p := range processes {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))
		require.NotEmpty(b, threads)
		for _, thread := range threads {
			stat, _ := os.ReadFile(thread)
			running, _, _ := strings.Cut(string(stat), " ")
			nanoseconds, _ := strconv.ParseInt(running, 10, 64)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

// A deployment is a shape of servers, each in a process of its own.
type deployment struct {
	name                 string
	partitions, replicas int
	valkeyCluster        bool
}

// scaleFigures are samples by the name of their metric.
type scaleFigures map[string][]float64

func (f scaleFigures) add(metric string, sample float64) { f[metric] = append(f[metric], sample) }

// measure has runtimes write and announce a backlog, and then the workers drain it. The CPU time of
// NATS and Valkey covers both, and that of the workers their start and retention too.
func (d deployment) measure(b *testing.B, figures scaleFigures) {
	base := rig.New(b, "--replicas", strconv.Itoa(d.replicas), "--max-runs", strconv.Itoa(4000/d.partitions))
	var brokers, caches, workers []*testenv.Process
	nodes := []*testenv.Valkey{base.Valkey}
	if d.valkeyCluster {
		nodes = nil
		for _, node := range base.UseValkeyCluster(false).Nodes() {
			nodes = append(nodes, node.Valkey)
		}
	}
	var probes []*rig.Rig
	for _, node := range nodes {
		caches, probes = append(caches, node.Process), append(probes, &rig.Rig{T: b, KV: node.ConnectDirectly()})
	}
	sum := func(read func(*rig.Rig) float64) (total float64) {
		for _, probe := range probes {
			total += read(probe)
		}
		return total
	}
	servers := testenv.StartNATSProcesses(b, d.replicas)
	for _, server := range servers.Servers {
		brokers = append(brokers, server.Process)
	}
	base.UseNATS(servers.URL)
	f := rig.StartFleet(base, d.partitions)
	figures.add("commit-ms", milliseconds(medianTime(101, func() { base.Commit(rig.DoneRun("one")) })))
	for _, r := range f {
		r.Stop()
	}

	hits := func(r *rig.Rig) float64 { return r.ValkeyInfo("stats", "keyspace_hits") }
	natsBefore, valkeyBefore, hitsBefore := cpuTime(b, brokers), cpuTime(b, caches), sum(hits)
	for n := range f {
		w := rig.UsualWorkload(scaleEntries / d.partitions)
		w.Seed, w.Partition = uint64(n+1), n
		base.Feed(base.JS, w)
	}
	figures.add("valkey-held-B/entry", sum(func(r *rig.Rig) float64 { return r.ValkeyInfo("memory", "used_memory") })/scaleEntries)
	syscall.Sync()
	for n, r := range f {
		r.Launch(rig.PartitionFlags(n, d.partitions)...)
		workers = append(workers, r.Worker)
	}
	f[0].Poll(time.Millisecond, func() bool { return sum(hits) > hitsBefore })
	took := rig.Timed(func() {
		f[0].Poll(10*time.Millisecond, func() bool { return sum(func(r *rig.Rig) float64 { return float64(r.Cached()) }) == 0 })
	})
	perEntry := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) / scaleEntries }
	figures.add("entries/s", scaleEntries/took.Seconds())
	figures.add("worker-µs/entry", perEntry(cpuTime(b, workers)))
	figures.add("nats-µs/entry", perEntry(cpuTime(b, brokers)-natsBefore))
	figures.add("valkey-µs/entry", perEntry(cpuTime(b, caches)-valkeyBefore))
	figures.add("valkey-net-B/entry", sum(func(r *rig.Rig) float64 {
		return r.ValkeyInfo("stats", "total_net_input_bytes") + r.ValkeyInfo("stats", "total_net_output_bytes")
	})/scaleEntries)
	stream, err := base.JS.Stream(base.Ctx(), wire.StreamLog)
	require.NoError(b, err)
	figures.add("stream-B/entry", float64(stream.CachedInfo().State.Bytes)*float64(d.partitions)/scaleEntries)
	require.Zero(b, rig.Ask(base, wire.ListRejects, wire.Paging{}).TotalCount)

	base.NC.Close()
	for _, p := range slices.Concat(workers, brokers, caches) {
		p.Kill()
	}
}

// compareDeployments measures each in turns, and relates them to the first.
func compareDeployments(b *testing.B, related []string, deployments ...deployment) {
	figures := make([]scaleFigures, len(deployments))
	for range 3 {
		for i, d := range deployments {
			if figures[i] == nil {
				figures[i] = scaleFigures{}
			}
			d.measure(b, figures[i])
		}
	}
	for i, d := range deployments {
		b.Run(d.name, func(b *testing.B) {
			for metric, samples := range figures[i] {
				b.ReportMetric(rig.Median(samples), metric)
			}
			for _, metric := range related {
				b.ReportMetric(rig.Median(figures[i][metric])/rig.Median(figures[0][metric]), metric+"-x-"+deployments[0].name)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkClusterCost sets three NATS replicas and a Valkey cluster of three against single servers.
func BenchmarkClusterCost(b *testing.B) {
	compareDeployments(b, []string{"entries/s", "commit-ms"},
		deployment{"single", 1, 1, false}, deployment{"threeReplicas", 1, 3, false}, deployment{"valkeyCluster", 1, 1, true})
}

// BenchmarkPartitionCPU shares the same entries among more and more workers.
func BenchmarkPartitionCPU(b *testing.B) {
	compareDeployments(b, []string{"worker-µs/entry", "nats-µs/entry", "valkey-µs/entry"},
		deployment{"one", 1, 1, false}, deployment{"two", 2, 1, false}, deployment{"four", 4, 1, false})
}

// BenchmarkMergedQueries asks three partitions and, in turns, a single worker with the same runs.
// Both have an outside NATS, which hands each request to any worker.
func BenchmarkMergedQueries(b *testing.B) {
	for _, runs := range []int{5000, 50_000} {
		b.Run(fmt.Sprint(runs, "-runs"), func(b *testing.B) {
			single, merged := startFilledFleet(b, 1, runs), startFilledFleet(b, 3, runs)
			for _, q := range []struct {
				metric, name, body string
				repeats            int
			}{
				{"list", "listExecutions", ``, 600},
				{"list-1000", "listExecutions", `{"limit":1000}`, 50},
				{"last-page", "listExecutions", fmt.Sprintf(`{"offset":%d}`, runs-50), 100},
				{"filtered-list", "listExecutions", `{"filter":{"status":{"eq":"failed"}}}`, 100},
				{"search", "listExecutions", `{"search":"connection refused"}`, 3},
				{"tree", "executionTree", `{"id":"exec-77"}`, 600},
				{"stats", "stats", ``, 100},
			} {
				require.NotContains(b, merged.RawReply(q.name, q.body), `{"error":{"code"`)
				var ours, theirs []time.Duration
				for range q.repeats {
					theirs = append(theirs, rig.Timed(func() { single.RawReply(q.name, q.body) }))
					ours = append(ours, rig.Timed(func() { merged.RawReply(q.name, q.body) }))
				}
				b.ReportMetric(milliseconds(rig.Median(ours)), q.metric+"-ms")
				b.ReportMetric(float64(rig.Median(ours))/float64(rig.Median(theirs)), q.metric+"-x-single")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func startFilledFleet(b *testing.B, partitions, runs int) *rig.Rig {
	base, w := rig.New(b, "--max-runs", "0"), newTreeWorkload()
	base.UseNATS(testenv.StartNATSProcesses(b, 1).URL)
	rig.StartFleet(base, partitions)
	const atOnce = 100
	for i := range runs {
		// One in each hundred is long enough to be a usual tree.
		if w.run(fmt.Sprint("exec-", i), "", map[bool]int{true: 20, false: 3}[i%atOnce == 77], nil); (i+1)%atOnce == 0 {
			base.CommitTo(i/atOnce%partitions, w.entries...)
			w.entries = nil
		}
	}
	return base
}
