package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

var keepEverything = []string{"--max-runs", "0", "--max-bytes", "0"}

// BenchmarkPeerVictoriaIntake stores the same entries in both, in turns. Neither's time includes making them,
// nor ours writing them to Valkey.
func BenchmarkPeerVictoriaIntake(b *testing.B) {
	w := rig.UsualWorkload(drainEntries)
	requests := slices.Collect(victoriaRequests(w))
	w.Packs = true
	var ours, theirs drainFigures
	for range 3 {
		ours.add(b, w, withFlags(keepEverything...))
		v := startVictoriaLogs(b, b.TempDir())
		syscall.Sync()
		stopWatching := rig.WatchMemory(b, v.PID())
		took := rig.Timed(func() { v.ingest(slices.Values(requests)) })
		peak := stopWatching()
		v.requireEntries(w.Entries)
		v.stop()
		theirs.record(w, drained{took, peak}, diskBytes(b, v.dir))
	}
	b.ReportMetric(rig.Median(ours.rate), "entries/s")
	b.ReportMetric(rig.Median(theirs.rate), "victoria-entries/s")
	b.ReportMetric(rig.Median(ours.rate)/rig.Median(theirs.rate), "x-victoria")
	b.ReportMetric(rig.Median(ours.megabytes), "peak-MB")
	b.ReportMetric(rig.Median(theirs.megabytes), "victoria-peak-MB")
}

// BenchmarkPeerVictoriaReads asks both the same questions over HTTP, and compares their disks.
//
// RPDAG_BENCH_ENTRIES lists the sizes, 1 and 10 million unless set. RPDAG_BENCH_STORES may name a folder in which
// the filled stores are kept for the next run.
func BenchmarkPeerVictoriaReads(b *testing.B) {
	atFirstSize := map[string]time.Duration{}
	for size := range strings.SplitSeq(cmp.Or(os.Getenv("RPDAG_BENCH_ENTRIES"), "1000000,10000000"), ",") {
		entries, err := strconv.Atoi(size)
		require.NoError(b, err, "RPDAG_BENCH_ENTRIES must be numbers with commas between them")
		b.Run(size, func(b *testing.B) {
			w := rig.UsualWorkload(entries)
			w.Packs, w.KeysPerMessage = true, 1024
			dir := filepath.Join(cmp.Or(os.Getenv("RPDAG_BENCH_STORES"), b.TempDir()), size)
			r, v := filledWorker(b, filepath.Join(dir, "rp-dag"), w), filledVictoriaLogs(b, filepath.Join(dir, "victoria"), w)
			for _, q := range peerQuestions(r, v, entries) {
				b.Run(q.name, func(b *testing.B) {
					ours, theirs := q.compare(b)
					atFirstSize[q.name] = cmp.Or(atFirstSize[q.name], ours)
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(milliseconds(ours), "ms")
					b.ReportMetric(milliseconds(theirs), "victoria-ms")
					b.ReportMetric(float64(theirs)/float64(ours), "x-victoria")
					b.ReportMetric(float64(ours)/float64(atFirstSize[q.name]), "x-time-at-first-size")
				})
			}
			r.Stop()
			v.stop()
			b.Run("disk", func(b *testing.B) {
				perEntry := func(path string) float64 { return float64(diskBytes(b, path)) / float64(entries) }
				copied := b.TempDir()
				require.NoError(b, os.CopyFS(copied, os.DirFS(r.Data)))
				r.MustCLI("compact", "--data", copied)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(perEntry(filepath.Join(r.Data, "log.db")), "B/entry")
				b.ReportMetric(perEntry(filepath.Join(copied, "log.db")), "compacted-B/entry")
				b.ReportMetric(perEntry(v.dir), "victoria-B/entry")
			})
		})
	}
}

// fillOnce calls fill unless it has run to its end for this folder before.
func fillOnce(b *testing.B, dir string, start, fill func()) {
	mark := dir + ".filled"
	_, unfilled := os.Stat(mark)
	if unfilled != nil {
		require.NoError(b, os.RemoveAll(dir))
	}
	require.NoError(b, os.MkdirAll(dir, 0o700))
	start()
	if unfilled != nil {
		fill()
	}
	awaitQuiet(b, dir)
	require.NoError(b, os.WriteFile(mark, nil, 0o600))
}

// awaitQuiet waits until a server has finished its work in the background, which shows in its files.
func awaitQuiet(b *testing.B, dir string) {
	const quiet = 10 * time.Second
	ctx, cancel := context.WithTimeout(b.Context(), 30*time.Minute)
	defer cancel()
	for time.Since(lastChange(dir)) < quiet {
		require.NoError(b, ctx.Err(), "%s keeps changing", dir)
		time.Sleep(time.Second)
	}
}

// lastChange passes over the embedded NATS, which renews the worker's lease.
func lastChange(dir string) (last time.Time) {
	_ = filepath.Walk(dir, func(_ string, info os.FileInfo, err error) error {
		switch {
		case err != nil:
			last = time.Now() // it was removed just now
		case info.Name() == "nats":
			return filepath.SkipDir
		case !info.IsDir() && info.ModTime().After(last):
			last = info.ModTime()
		}
		return nil
	})
	return last
}

func filledWorker(b *testing.B, dir string, w rig.Workload) *rig.Rig {
	r := rig.New(b, keepEverything...)
	r.Data = dir
	fillOnce(b, dir, func() { r.Start() }, func() {
		r.Feed(r.JS, w)
		r.Poll(100*time.Millisecond, func() bool { return r.Cached() == 0 })
	})
	return r
}

func filledVictoriaLogs(b *testing.B, dir string, w rig.Workload) (v *victoriaLogs) {
	fillOnce(b, dir, func() { v = startVictoriaLogs(b, dir) }, func() { v.ingest(victoriaRequests(w)) })
	v.requireEntries(w.Entries)
	return v
}

// A peerQuestion is put to each in its own way. Our answer must have so many items at a path, and theirs so many lines.
type peerQuestion struct {
	name         string
	ours, path   string
	items        int64
	theirs       string
	theirAnswers int
}

// peerQuestions are about a run in the middle of the log. VictoriaLogs is told which field holds a word,
// and lists only a few fields: with all of them it takes several times as long.
func peerQuestions(r *rig.Rig, v *victoriaLogs, entries int) []peerQuestion {
	const workflows, statuses = 8, 2
	middle := wire.ListExecutionsRequest{Paging: wire.Paging{Offset: entries / 21 / 2}}
	run := rig.Ask(r, wire.ListExecutions, middle).Items[0]
	node, err := r.Client.Entry(r.Ctx(), wire.Key{ExecutionID: run.ID, Seq: 7}.String())
	require.NoError(r.T, err)
	order, rare := run.Labels["order"], gjson.GetBytes(node, "result.reference").Str

	api := "http://" + r.HTTPAddr + "/api/v1/"
	where := func(field, value string) string {
		return api + "listExecutions?filter=" + url.QueryEscape(fmt.Sprintf(`{%q:{"eq":%q}}`, field, value))
	}
	is := func(field, value string) string { return fmt.Sprintf("%s:=%q", field, value) }
	const newestRuns = " | fields _time, run, workflow, status, endedAt | sort by (_time desc, run desc) limit 50"
	words := api + "listExecutions?words="
	return []peerQuestion{
		{"tree", api + "executionTree?id=" + run.ID, "rows.#", 20, v.queryURL(is("run", run.ID), 0), 21},
		{"byID", where("id", run.ID), "items.#", 1, v.queryURL(is("id", run.ID), 0), 1},
		{"byLabel", where("labels.order", order), "items.#", 1, v.queryURL(is("labels.order", order), 0), 1},
		{"newestFailed", where("status", wire.Failed), "items.#", 50, v.queryURL(is("status", wire.Failed)+newestRuns, 0), 50},
		{"counts", api + "stats", "byWorkflow.@keys.#", workflows, v.queryURL("workflow:* | stats by (workflow, status) count()", 0), workflows * statuses},
		{"rareWord", words + rare, "items.#", 1, v.queryURL("result.reference:"+rare, 0), 1},
		{"commonWord", words + "declined", "items.#", 50, v.queryURL("result.note:declined | fields _time, run", 50), 50},
		{"absentWord", words + "unheardof", "items.#", 0, v.queryURL("result.note:unheardof", 0), 0},
	}
}

// compare returns the median times. Each side is asked for a while in a row, so that neither pays for the other's
// garbage collection.
func (q peerQuestion) compare(b *testing.B) (ours, theirs time.Duration) {
	const turns, turnLasts = 5, 100 * time.Millisecond
	sample := func(times []time.Duration, url string, check func([]byte)) []time.Duration {
		for until := time.Now().Add(turnLasts); time.Now().Before(until); {
			var body []byte
			var err error
			times = append(times, rig.Timed(func() { body, err = fetchBody(url) }))
			require.NoError(b, err)
			check(body)
		}
		return times
	}
	var ourTimes, theirTimes []time.Duration
	for range turns {
		ourTimes = sample(ourTimes, q.ours, func(body []byte) {
			require.Equal(b, q.items, gjson.GetBytes(body, q.path).Int(), q.ours)
			require.False(b, gjson.GetBytes(body, "partial").Bool(), q.ours)
		})
		theirTimes = sample(theirTimes, q.theirs, func(body []byte) {
			require.Equal(b, q.theirAnswers, bytes.Count(body, []byte("\n")), q.theirs)
		})
	}
	return rig.Median(ourTimes), rig.Median(theirTimes)
}
