package bench

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkMigration fills a log with the first release, which RPDAG_BENCH_BASELINE must name, and starts this build
// on it. Both files are on the disk at once, so the new one's size is the room that it needs.
//
// RPDAG_BENCH_ENTRIES lists the sizes, 10 million unless set.
func BenchmarkMigration(b *testing.B) {
	program := baselineProgram(b)
	for size := range strings.SplitSeq(cmp.Or(os.Getenv("RPDAG_BENCH_ENTRIES"), "10000000"), ",") {
		entries, err := strconv.Atoi(size)
		require.NoError(b, err, "RPDAG_BENCH_ENTRIES must be numbers with commas between them")
		b.Run(size, func(b *testing.B) {
			r := rig.New(b, keepEverything...)
			defer discard(r)
			perEntry := func() float64 { return float64(diskBytes(b, filepath.Join(r.Data, "log.db"))) / float64(entries) }
			r.Program = program
			r.Start()
			r.Feed(r.JS, rig.UsualWorkload(entries))
			r.Poll(100*time.Millisecond, func() bool { return r.Cached() == 0 })
			r.Stop()
			b.ReportMetric(perEntry(), "old-B/entry")

			r.Program = ""
			r.Launch()
			// Nothing answers until the migration has ended.
			migrating := rig.Timed(func() {
				r.Poll(20*time.Millisecond, func() bool {
					_, err := fetchBody("http://" + r.HTTPAddr + "/readyz")
					return err == nil || r.Worker.Exited()
				})
			})
			b.ReportMetric(migrating.Seconds(), "migrate-s")
			b.ReportMetric(perEntry(), "room-B/entry")
			r.AwaitReady()
			sealing := rig.Timed(func() { awaitSealed(r, rig.UsualWorkload(entries).RunsAtOnce) })
			b.ReportMetric(sealing.Seconds(), "seal-s")
		})
	}
}
