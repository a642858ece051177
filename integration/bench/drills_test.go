package bench

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// The drills of docs/runbook.md. Each times a recovery, and fails unless the recovery is whole.

const drillRecords = 100_000

var drillShape = rig.DictShape{Locales: projLocales, References: 2, Bytes: 400, Targets: 50}

func BenchmarkDrillLongOutage(b *testing.B) {
	r, w := rig.New(b, "--max-runs", "0"), rig.UsualWorkload(1_000_000)
	loadBacklog(r, w)
	b.ReportMetric(r.ValkeyInfo("memory", "used_memory")/1e6, "valkey-MB")
	var d drained
	b.ReportMetric(rig.Timed(func() { d = drain(r, func() { r.Launch() }) }).Seconds(), "recovery-s")
	b.ReportMetric(float64(d.peakMemory)/1e6, "peak-MB")
	require.EqualValues(b, w.Entries, r.Metric("rpdag_log_entries_total"))
}

func BenchmarkDrillLostDisk(b *testing.B) {
	p := drillShape.Start(b)
	p.Stop()
	p.Flags = []string{"--keep-cache"}
	p.Start()
	p.Load(drillShape.Messages(drillRecords), drillRecords)
	for i := range 100 {
		p.AddTrigger(fmt.Sprint("t", i), fmt.Sprint("drill.", i))
	}
	p.Feed(p.JS, rig.UsualWorkload(100_000))
	p.AwaitDrained()
	stats, triggers := rig.Ask(p.Rig, wire.GetStats, wire.Empty{}), p.StoredTriggers()

	p.Worker.Kill()
	require.NoError(b, os.RemoveAll(p.Data))
	p.Launch()
	require.NotZero(b, p.Worker.Wait(b))
	require.Contains(b, p.Worker.Output(), "--adopt")
	b.ReportMetric(rig.Timed(func() {
		p.Start("--adopt")
		p.AwaitDrained()
		p.Settle()
	}).Seconds(), "recovery-s")
	require.Equal(b, stats, rig.Ask(p.Rig, wire.GetStats, wire.Empty{}))
	require.Equal(b, triggers, p.StoredTriggers())
	p.RequireClean("items", drillRecords)
}

func BenchmarkDrillFlushedValkey(b *testing.B) {
	p := drillShape.Start(b)
	p.Load(drillShape.Messages(drillRecords), drillRecords)
	keys := p.Cached()
	require.NoError(b, p.KV.Do(p.Ctx(), p.KV.B().Flushall().Build()).Error())
	b.ReportMetric(rig.Timed(func() { p.Watch(func() bool { return p.Cached() >= keys }) }).Seconds(), "recovery-s")
	p.Settle()
	p.RequireClean("items", drillRecords)
}
