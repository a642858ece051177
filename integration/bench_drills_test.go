package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// The drills of docs/runbook.md. Each times a recovery, and fails unless the recovery is whole.

const drillRecords = 100_000

var drillShape = projShape{locales: projLocales, references: 2, bytes: 400, targets: 50}

func BenchmarkDrillLongOutage(b *testing.B) {
	r, w := newRig(b, "--max-runs", "0"), usualWorkload(1_000_000)
	r.loadBacklog(w)
	b.ReportMetric(r.valkeyInfo("memory", "used_memory")/1e6, "valkey-MB")
	var d drained
	b.ReportMetric(timed(func() { d = r.drain(func() { r.launch() }) }).Seconds(), "recovery-s")
	b.ReportMetric(float64(d.peakMemory)/1e6, "peak-MB")
	require.EqualValues(b, w.entries, r.metric("rpdag_log_entries_total"))
}

func BenchmarkDrillLostDisk(b *testing.B) {
	p := drillShape.start(b)
	p.stop()
	p.flags = []string{"--keep-cache"}
	p.start()
	p.load(drillShape.messages(drillRecords), drillRecords)
	for i := range 100 {
		p.addTrigger(fmt.Sprint("t", i), fmt.Sprint("drill.", i))
	}
	p.feed(p.js, usualWorkload(100_000))
	p.awaitDrained()
	stats, triggers := ask(p.rig, wire.GetStats, wire.Empty{}), p.storedTriggers()

	p.worker.Kill()
	require.NoError(b, os.RemoveAll(p.data))
	p.launch()
	require.NotZero(b, p.worker.Wait(b))
	require.Contains(b, p.worker.Output(), "--adopt")
	b.ReportMetric(timed(func() {
		p.start("--adopt")
		p.awaitDrained()
		p.settle()
	}).Seconds(), "recovery-s")
	require.Equal(b, stats, ask(p.rig, wire.GetStats, wire.Empty{}))
	require.Equal(b, triggers, p.storedTriggers())
	p.requireClean("items", drillRecords)
}

func BenchmarkDrillFlushedValkey(b *testing.B) {
	p := drillShape.start(b)
	p.load(drillShape.messages(drillRecords), drillRecords)
	keys := p.cached()
	require.NoError(b, p.kv.Do(p.ctx(), p.kv.B().Flushall().Build()).Error())
	b.ReportMetric(timed(func() { p.watch(func() bool { return p.cached() >= keys }) }).Seconds(), "recovery-s")
	p.settle()
	p.requireClean("items", drillRecords)
}
