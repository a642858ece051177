package bench

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkDrainPacks empties the usual backlog as packs of 64 entries, in turns with the plain worker on single
// keys. The plain worker cannot read a cluster, so that is compared with its rate on one server.
func BenchmarkDrainPacks(b *testing.B) {
	compare := func(b *testing.B, cluster bool) {
		var plain, ours drainFigures
		w := rig.UsualWorkload(drainEntries)
		w.Packs = true
		for range 3 {
			plain.add(b, rig.UsualWorkload(drainEntries), launchPlain)
			r := rig.New(b)
			if cluster {
				r.UseValkeyCluster(false)
			}
			ours.addOn(r, w, withFlags())
		}
		b.ReportMetric(rig.Median(plain.rate), "plain-entries/s")
		b.ReportMetric(rig.Median(ours.rate), "entries/s")
		b.ReportMetric(rig.Median(ours.rate)/rig.Median(plain.rate), "x-plain")
		b.ReportMetric(rig.Median(ours.megabytes), "peak-MB")
	}
	b.Run("current", func(b *testing.B) { compare(b, false) })
	b.Run("cluster", func(b *testing.B) { compare(b, true) })
	b.Run("older", func(b *testing.B) {
		older, err := exec.LookPath("valkey-older")
		require.NoError(b, err, "'make bench' gets a server before Valkey 9.1")
		b.Setenv("RPDAG_TEST_VALKEY", older)
		compare(b, false)
	})
}

// baselineProgram is another build of rp-dag to compare with, such as the last release.
func baselineProgram(b *testing.B) string {
	program := os.Getenv("RPDAG_BENCH_BASELINE")
	if program == "" {
		b.Skip("RPDAG_BENCH_BASELINE names no rp-dag binary to compare with")
	}
	return program
}

// BenchmarkDrainBaseline empties the usual backlog of single keys in turns with another build.
func BenchmarkDrainBaseline(b *testing.B) {
	program := baselineProgram(b)
	var baseline, ours drainFigures
	for range 5 {
		baseline.add(b, rig.UsualWorkload(drainEntries), func(r *rig.Rig) {
			r.Program = program
			r.Launch()
		})
		ours.add(b, rig.UsualWorkload(drainEntries), withFlags())
	}
	b.ReportMetric(rig.Median(baseline.rate), "baseline-entries/s")
	b.ReportMetric(rig.Median(ours.rate), "entries/s")
	b.ReportMetric(rig.Median(ours.rate)/rig.Median(baseline.rate), "x-baseline")
	b.ReportMetric(rig.Median(baseline.megabytes), "baseline-peak-MB")
	b.ReportMetric(rig.Median(ours.megabytes), "peak-MB")
}

// BenchmarkRecorderToStored times a runtime, Valkey and a worker together, from the first call until all is stored.
// The other build must be one that takes no packs, so that the Recorder writes single keys for it.
func BenchmarkRecorderToStored(b *testing.B) {
	program := baselineProgram(b)
	var single, packed []float64
	for range 3 {
		single, packed = append(single, recordUntilStored(b, program)), append(packed, recordUntilStored(b, ""))
	}
	b.ReportMetric(rig.Median(single), "baseline-entries/s")
	b.ReportMetric(rig.Median(packed), "entries/s")
	b.ReportMetric(rig.Median(packed)/rig.Median(single), "x-baseline")
}

// recordUntilStored returns entries a second. The runtime waits where its queue would overflow.
func recordUntilStored(b *testing.B, program string) float64 {
	const runs, nodes, mostQueued = 20_000, 20, 20_000
	r := rig.New(b)
	r.Program = program
	r.Start()
	defer discard(r)
	recorder := r.StartRecorder(client.RecorderConfig{})
	if program == "" {
		r.AwaitPacking(recorder)
	}
	payload := recorderPayload{Order: 42, Status: "captured", Note: strings.Repeat("n", 260)}
	took := rig.Timed(func() {
		for range runs {
			run := recorder.Start("wf.js", client.RunOptions{})
			for range nodes {
				run.Open("step", nil).Close(payload, nil)
			}
			run.Close(nil)
			for recorder.Stats().Queued > mostQueued {
				time.Sleep(time.Millisecond)
			}
		}
		r.AwaitRecorded(recorder)
	})
	require.Zero(b, recorder.Stats().Dropped)
	require.Equal(b, program == "", recorder.Stats().Packing)
	require.GreaterOrEqual(b, r.Metric("rpdag_log_entries_total"), float64(runs*(nodes+1)))
	return runs * (nodes + 1) / took.Seconds()
}
