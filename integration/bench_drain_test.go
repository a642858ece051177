package integration

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

const drainEntries = 400_000

// drainFigures are samples of one worker's drains.
type drainFigures struct{ rate, megabytes, diskPerEntry []float64 }

// add drains a workload on fresh servers.
func (f *drainFigures) add(b *testing.B, w workload, launch func(*rig)) {
	r := newRig(b)
	defer r.discard()
	r.loadBacklog(w)
	d := r.drain(func() { launch(r) })
	f.record(w, d, diskBytes(b, filepath.Join(r.data, "log.db")))
}

func (f *drainFigures) record(w workload, d drained, disk int64) {
	f.rate = append(f.rate, float64(w.entries)/d.took.Seconds())
	f.megabytes = append(f.megabytes, float64(d.peakMemory)/1e6)
	f.diskPerEntry = append(f.diskPerEntry, float64(disk)/float64(w.entries))
}

func withFlags(flags ...string) func(*rig) { return func(r *rig) { r.launch(flags...) } }

// BenchmarkDrain empties the usual backlog, in turns with the plain worker.
func BenchmarkDrain(b *testing.B) {
	var plain, capped, uncapped drainFigures
	w := usualWorkload(drainEntries)
	for range 3 {
		plain.add(b, w, (*rig).launchPlain)
		capped.add(b, w, withFlags())
		uncapped.add(b, w, withFlags("--max-runs", "0"))
	}
	b.ReportMetric(median(plain.rate), "plain-entries/s")
	b.ReportMetric(median(plain.diskPerEntry), "plain-disk-B/entry")
	b.ReportMetric(median(capped.rate), "default-entries/s")
	b.ReportMetric(median(capped.rate)/median(plain.rate), "default-x-plain")
	b.ReportMetric(median(capped.megabytes), "default-peak-MB")
	b.ReportMetric(median(uncapped.rate), "uncapped-entries/s")
	b.ReportMetric(median(uncapped.rate)/median(plain.rate), "uncapped-x-plain")
	b.ReportMetric(median(uncapped.diskPerEntry), "uncapped-disk-B/entry")
}

// BenchmarkDrainShapes drains backlogs unlike the usual one. The plain worker gets a part of each.
func BenchmarkDrainShapes(b *testing.B) {
	for _, shape := range []struct {
		name   string
		change func(*workload)
	}{
		{"usual", func(*workload) {}},
		{"tenTimesLonger", func(w *workload) { w.entries = 10 * drainEntries }},
		{"openedThenClosed", func(w *workload) { w.live = true }},
		{"oneKeyAMessage", func(w *workload) { w.keysPerMessage = 1 }},
		{"100ByteEntries", func(w *workload) { w.entryBytes = 100 }},
		{"10KBEntries", func(w *workload) { w.entryBytes, w.entries = 10_000, 30_000 }},
		{"1MBEntries", func(w *workload) { w.entryBytes, w.entries, w.runsAtOnce = 1_000_000, 512, 4 }},
		{"noise", func(w *workload) { w.noise = true }},
		{"oneHugeRun", func(w *workload) { w.runsAtOnce, w.nodesPerRun = 1, w.entries-1 }},
		{"10000RunsAtOnce", func(w *workload) { w.runsAtOnce = 10_000 }},
		{"randomIDs", func(w *workload) { w.randomIDs = true }},
	} {
		b.Run(shape.name, func(b *testing.B) {
			var plain, ours drainFigures
			w := usualWorkload(drainEntries)
			shape.change(&w)
			ours.add(b, w, withFlags())
			w.entries = min(w.entries, 1000*w.keysPerMessage+4000)
			plain.add(b, w, (*rig).launchPlain)
			b.ReportMetric(ours.rate[0], "entries/s")
			b.ReportMetric(ours.rate[0]/plain.rate[0], "x-plain")
			b.ReportMetric(ours.megabytes[0], "peak-MB")
		})
	}
}

// BenchmarkDrainLargeStore drains into a store that is full already, in turns with an empty one.
func BenchmarkDrainLargeStore(b *testing.B) {
	for _, stored := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(stored), func(b *testing.B) {
			r := newRig(b, "--max-runs", "0")
			defer r.discard()
			w := usualWorkload(stored)
			storeDirectly(b, r.data, w)
			var empty drainFigures
			var rates []float64
			for w.entries = drainEntries; len(rates) < 3; {
				w.seed++
				empty.add(b, w, withFlags(r.flags...))
				r.loadBacklog(w)
				rates = append(rates, drainEntries/r.drain(func() { r.launch() }).took.Seconds())
				r.stop()
			}
			b.ReportMetric(median(rates), "entries/s")
			b.ReportMetric(median(rates)/median(empty.rate), "x-empty")
			b.ReportMetric(milliseconds(timed(func() { r.start() })), "start-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}) })), "list-ms")
			b.ReportMetric(milliseconds(medianTime(5, func() { ask(r, wire.GetStats, wire.Empty{}) })), "stats-ms")
			b.ReportMetric(timed(func() { r.mustCLI("backup", b.TempDir()) }).Seconds(), "backup-s")
			r.stop()
			b.ReportMetric(timed(func() { r.mustCLI("check", "--data", r.data) }).Seconds(), "check-s")
			b.ReportMetric(timed(func() { r.mustCLI("compact", "--data", r.data) }).Seconds(), "compact-s")
		})
	}
}

// BenchmarkQueriesDuringDrain asks without a pause while a backlog drains, and then when it is gone.
func BenchmarkQueriesDuringDrain(b *testing.B) {
	r := newRig(b)
	r.loadBacklog(usualWorkload(2 * drainEntries))
	r.start()
	sample := func(phase string, more func(done int) bool) {
		var lists, trees []time.Duration
		for more(len(lists)) {
			var page wire.Page[wire.Run]
			lists = append(lists, timed(func() { page = ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}) }))
			if len(page.Items) > 0 {
				trees = append(trees, timed(func() { r.treeOf(page.Items[0].ID) }))
			}
		}
		b.ReportMetric(milliseconds(median(lists)), phase+"-list-ms")
		b.ReportMetric(milliseconds(percentile(lists, 0.99)), phase+"-list-p99-ms")
		b.ReportMetric(milliseconds(median(trees)), phase+"-tree-ms")
	}
	sample("draining", func(int) bool { return r.cached() > 0 })
	sample("idle", func(done int) bool { return done < 200 })
}

// storeDirectly fills a log file without the servers, which is quicker.
func storeDirectly(t testing.TB, dir string, w workload) {
	db, err := store.Open(dir, runlog.Format)
	require.NoError(t, err)
	log := &runlog.Log{DB: db, Now: time.Now}
	for entries := range batched(w.writes(), 8192) {
		values := make([]*runlog.Value, len(entries))
		for i, e := range entries {
			key, _ := wire.ParseKey(e.key)
			if values[i] = (&runlog.Value{Key: key, Raw: e.value, Order: i}); !values[i].Parse() {
				t.Fatalf("bad entry %s", e.value)
			}
		}
		require.NoError(t, db.Update(func(tx *bolt.Tx) error { return log.Write(tx, func(w *runlog.Writer) { w.Put(values) }) }))
	}
	require.NoError(t, db.Close())
}
