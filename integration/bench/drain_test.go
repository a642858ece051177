package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

const drainEntries = 400_000

// drainFigures are samples of one worker's drains.
type drainFigures struct{ rate, megabytes, diskPerEntry []float64 }

// add drains a workload on fresh servers.
func (f *drainFigures) add(b *testing.B, w rig.Workload, launch func(*rig.Rig)) {
	f.addOn(rig.New(b), w, launch)
}

func (f *drainFigures) addOn(r *rig.Rig, w rig.Workload, launch func(*rig.Rig)) {
	defer discard(r)
	loadBacklog(r, w)
	d := drain(r, func() { launch(r) })
	f.record(w, d, diskBytes(r.T, filepath.Join(r.Data, "log.db")))
}

func (f *drainFigures) record(w rig.Workload, d drained, disk int64) {
	f.rate = append(f.rate, float64(w.Entries)/d.took.Seconds())
	f.megabytes = append(f.megabytes, float64(d.peakMemory)/1e6)
	f.diskPerEntry = append(f.diskPerEntry, float64(disk)/float64(w.Entries))
}

func withFlags(flags ...string) func(*rig.Rig) { return func(r *rig.Rig) { r.Launch(flags...) } }

// BenchmarkDrain empties the usual backlog, in turns with the plain worker.
func BenchmarkDrain(b *testing.B) {
	var plain, capped, uncapped drainFigures
	w := rig.UsualWorkload(drainEntries)
	for range 3 {
		plain.add(b, w, launchPlain)
		capped.add(b, w, withFlags())
		uncapped.add(b, w, withFlags("--max-runs", "0"))
	}
	b.ReportMetric(rig.Median(plain.rate), "plain-entries/s")
	b.ReportMetric(rig.Median(plain.diskPerEntry), "plain-disk-B/entry")
	b.ReportMetric(rig.Median(capped.rate), "default-entries/s")
	b.ReportMetric(rig.Median(capped.rate)/rig.Median(plain.rate), "default-x-plain")
	b.ReportMetric(rig.Median(capped.megabytes), "default-peak-MB")
	b.ReportMetric(rig.Median(uncapped.rate), "uncapped-entries/s")
	b.ReportMetric(rig.Median(uncapped.rate)/rig.Median(plain.rate), "uncapped-x-plain")
	b.ReportMetric(rig.Median(uncapped.diskPerEntry), "uncapped-disk-B/entry")
}

// BenchmarkDrainShapes drains backlogs unlike the usual one. The plain worker gets a part of each.
func BenchmarkDrainShapes(b *testing.B) {
	for _, shape := range []struct {
		name   string
		change func(*rig.Workload)
	}{
		{"usual", func(*rig.Workload) {}},
		{"tenTimesLonger", func(w *rig.Workload) { w.Entries = 10 * drainEntries }},
		{"openedThenClosed", func(w *rig.Workload) { w.Live = true }},
		{"oneKeyAMessage", func(w *rig.Workload) { w.KeysPerMessage = 1 }},
		{"100ByteEntries", func(w *rig.Workload) { w.EntryBytes = 100 }},
		{"10KBEntries", func(w *rig.Workload) { w.EntryBytes, w.Entries = 10_000, 30_000 }},
		{"1MBEntries", func(w *rig.Workload) { w.EntryBytes, w.Entries, w.RunsAtOnce = 1_000_000, 512, 4 }},
		{"noise", func(w *rig.Workload) { w.Noise = true }},
		{"oneHugeRun", func(w *rig.Workload) { w.RunsAtOnce, w.NodesPerRun = 1, w.Entries-1 }},
		{"10000RunsAtOnce", func(w *rig.Workload) { w.RunsAtOnce = 10_000 }},
		{"randomIDs", func(w *rig.Workload) { w.RandomIDs = true }},
	} {
		b.Run(shape.name, func(b *testing.B) {
			var plain, ours, packed drainFigures
			w := rig.UsualWorkload(drainEntries)
			shape.change(&w)
			ours.add(b, w, withFlags())
			inPacks := w
			inPacks.Packs, inPacks.KeysPerMessage = true, min(w.KeysPerMessage, max(1, 1<<20/w.EntryBytes))
			packed.add(b, inPacks, withFlags())
			w.Entries = min(w.Entries, 1000*w.KeysPerMessage+4000)
			plain.add(b, w, launchPlain)
			b.ReportMetric(ours.rate[0], "entries/s")
			b.ReportMetric(ours.rate[0]/plain.rate[0], "x-plain")
			b.ReportMetric(ours.megabytes[0], "peak-MB")
			b.ReportMetric(packed.rate[0], "packs-entries/s")
			b.ReportMetric(packed.rate[0]/plain.rate[0], "packs-x-plain")
			b.ReportMetric(packed.megabytes[0], "packs-peak-MB")
		})
	}
}

// BenchmarkDrainLargeStore drains into a store that is full already, in turns with an empty one.
func BenchmarkDrainLargeStore(b *testing.B) {
	for _, stored := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(stored), func(b *testing.B) {
			r := rig.New(b, "--max-runs", "0")
			defer discard(r)
			w := rig.UsualWorkload(stored)
			storeDirectly(b, r.Data, w)
			var empty drainFigures
			var rates []float64
			for w.Entries = drainEntries; len(rates) < 3; {
				w.Seed++
				empty.add(b, w, withFlags(r.Flags...))
				loadBacklog(r, w)
				rates = append(rates, drainEntries/drain(r, func() { r.Launch() }).took.Seconds())
				r.Stop()
			}
			b.ReportMetric(rig.Median(rates), "entries/s")
			b.ReportMetric(rig.Median(rates)/rig.Median(empty.rate), "x-empty")
			b.ReportMetric(milliseconds(rig.Timed(func() { r.Start() })), "start-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}) })), "list-ms")
			b.ReportMetric(milliseconds(medianTime(5, func() { rig.Ask(r, wire.GetStats, wire.Empty{}) })), "stats-ms")
			b.ReportMetric(rig.Timed(func() { r.MustCLI("backup", b.TempDir()) }).Seconds(), "backup-s")
			r.Stop()
			b.ReportMetric(rig.Timed(func() { r.MustCLI("check", "--data", r.Data) }).Seconds(), "check-s")
			b.ReportMetric(rig.Timed(func() { r.MustCLI("compact", "--data", r.Data) }).Seconds(), "compact-s")
		})
	}
}

// BenchmarkQueriesDuringDrain asks without a pause while a backlog drains, and then when it is gone.
func BenchmarkQueriesDuringDrain(b *testing.B) {
	r := rig.New(b)
	loadBacklog(r, rig.UsualWorkload(2*drainEntries))
	r.Start()
	sample := func(phase string, more func(done int) bool) {
		var lists, trees []time.Duration
		for more(len(lists)) {
			var page wire.Page[wire.Run]
			lists = append(lists, rig.Timed(func() { page = rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}) }))
			if len(page.Items) > 0 {
				trees = append(trees, rig.Timed(func() { r.TreeOf(page.Items[0].ID) }))
			}
		}
		b.ReportMetric(milliseconds(rig.Median(lists)), phase+"-list-ms")
		b.ReportMetric(milliseconds(rig.Percentile(lists, 0.99)), phase+"-list-p99-ms")
		b.ReportMetric(milliseconds(rig.Median(trees)), phase+"-tree-ms")
	}
	sample("draining", func(int) bool { return r.Cached() > 0 })
	sample("idle", func(done int) bool { return done < 200 })
}

// storeDirectly fills a log file without the servers, which is quicker.
func storeDirectly(t testing.TB, dir string, w rig.Workload) {
	db, err := store.Open(dir, runlog.Format)
	require.NoError(t, err)
	log := &runlog.Log{DB: db, Now: time.Now}
	for entries := range rig.Batched(w.Writes(), 8192) {
		values := make([]*runlog.Value, len(entries))
		for i, e := range entries {
			key, _ := wire.ParseKey(e.Key)
			if values[i] = (&runlog.Value{Key: key, Raw: e.Value, Order: i}); !values[i].Parse() {
				t.Fatalf("bad entry %s", e.Value)
			}
		}
		require.NoError(t, db.Update(func(tx *bolt.Tx) error { return log.Write(tx, func(w *runlog.Writer) { w.Put(values) }) }))
	}
	require.NoError(t, db.Close())
}
