package bench

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkCheckpointMillion takes a checkpoint of a million records, and rebuilds an empty folder from it.
func BenchmarkCheckpointMillion(b *testing.B) {
	const records = 1_000_000
	shape := rig.DictShape{Locales: projLocales[:1], References: 1, Bytes: 200, Targets: 1}
	p := shape.Start(b)
	p.Load(shape.Messages(records), records)
	stream := rig.Surely(p.JS.Stream(p.Ctx(), wire.StreamDict))
	b.ReportMetric(float64(stream.CachedInfo().State.Bytes)/1e6, "stream-MB")
	await := func(done func(wire.StreamStatus) bool) {
		p.Watch(func() bool {
			for _, s := range rig.Ask(p.Rig, wire.GetStatus, wire.Empty{}).Streams {
				if s.Name == wire.StreamDict && done(s) {
					b.ReportMetric(float64(s.Checkpoint.Bytes)/1e6, "checkpoint-MB")
					return true
				}
			}
			time.Sleep(20 * time.Millisecond)
			return false
		})
	}

	// A stream that is over half of its bound is due.
	bounded := stream.CachedInfo().Config
	bounded.MaxBytes = int64(stream.CachedInfo().State.Bytes) * 3 / 2
	rig.Surely(p.JS.UpdateStream(p.Ctx(), bounded))
	stop := rig.WatchMemory(b, p.Worker.PID())
	b.ReportMetric(rig.Timed(func() {
		p.Define(`"name":"another"`)
		await(func(s wire.StreamStatus) bool { return s.Messages == 1 })
	}).Seconds(), "save-s")
	b.ReportMetric(float64(stop())/1e6, "save-MB")

	p.Stop()
	require.NoError(b, os.RemoveAll(p.Data))
	b.ReportMetric(rig.Timed(func() {
		p.Launch("--adopt")
		stop = rig.WatchMemory(b, p.Worker.PID())
		p.AwaitReady()
	}).Seconds(), "load-s")
	b.ReportMetric(float64(stop())/1e6, "load-MB")
	await(func(s wire.StreamStatus) bool { return s.Backlog == 0 && s.Checkpoint != nil })
	page := rig.Ask(p.Rig, wire.ListRecords, wire.ListRecordsRequest{Bundle: "space", Dictionary: "items"})
	require.Equal(b, records, page.TotalCount)
}
