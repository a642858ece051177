package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

const workerCPU = "process_cpu_seconds_total"

func valkeyCPU(p rig.DictRig) float64 {
	return p.ValkeyInfo("cpu", "used_cpu_user") + p.ValkeyInfo("cpu", "used_cpu_sys")
}

// BenchmarkMendingAFlush gives the worker's CPU time for a flushed Valkey, which should grow no faster than
// the number of dictionaries.
func BenchmarkMendingAFlush(b *testing.B) {
	for _, dictionaries := range []int{100, 1000} {
		b.Run(fmt.Sprint("dictionaries=", dictionaries), func(b *testing.B) {
			p := rig.DictRig{Rig: rig.Start(b)}
			var changes []string
			for i := range 10 {
				changes = append(changes, rig.DictPut(fmt.Sprint(i), `{}`))
			}
			for i := range dictionaries {
				p.Define(fmt.Sprintf(`"name":"d%d","projection":true,"locales":["en"]`, i))
				p.Change(fmt.Sprint("d", i), changes...)
			}
			p.Settle()
			before := p.Metric(workerCPU)
			p.Do("FLUSHALL", "SYNC")
			took := rig.Timed(func() { p.Poll(100*time.Millisecond, func() bool { return p.Status().Dirty == 0 }) })
			b.ReportMetric(p.Metric(workerCPU)-before, "cpu-s")
			b.ReportMetric(took.Seconds(), "s")
			require.Len(b, p.List("KEYS", "dict:*"), dictionaries*len(changes))
		})
	}
}

// BenchmarkMendingDrift gives what an idle worker and its Valkey spend while the background check runs, and
// then how soon evicted records are back once there is room.
func BenchmarkMendingDrift(b *testing.B) {
	const records, restBeforePass, watched = 100_000, 15 * time.Second, 20 * time.Second
	shape := rig.DictShape{Locales: projLocales, References: 1, Bytes: 200, Targets: 100}
	p := shape.Start(b)
	p.Load(shape.Messages(records), records)
	time.Sleep(restBeforePass)
	worker, valkey, reads := p.Metric(workerCPU), valkeyCPU(p), p.ValkeyInfo("stats", "keyspace_hits")
	time.Sleep(watched)
	b.ReportMetric(100*(p.Metric(workerCPU)-worker)/watched.Seconds(), "worker-%")
	b.ReportMetric(100*(valkeyCPU(p)-valkey)/watched.Seconds(), "valkey-%")
	b.ReportMetric((p.ValkeyInfo("stats", "keyspace_hits")-reads)/watched.Seconds(), "compared/s")

	limit := int(p.ValkeyInfo("memory", "used_memory")) * 2 / 3
	p.Valkey.Command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", fmt.Sprint(limit))
	p.Poll(100*time.Millisecond, func() bool { return p.Status().ParkedCount > 0 })
	b.ReportMetric(p.ValkeyInfo("stats", "evicted_keys"), "evicted")
	p.Valkey.Command("CONFIG", "SET", "maxmemory", fmt.Sprint(limit*2))
	took := rig.Timed(func() { p.Poll(100*time.Millisecond, func() bool { return p.Status().Dirty == 0 }) })
	b.ReportMetric(took.Seconds(), "s-to-return")
	p.RequireClean("items", records)
}
