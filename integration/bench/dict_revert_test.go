package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkDictRevert times `dict revert` beside the `dict import` that it undoes, each until Valkey has
// the result: for an import that changes every record, and for one that creates them.
func BenchmarkDictRevert(b *testing.B) {
	const labels = 3
	for _, size := range []struct{ rows, rounds int }{{1000, 5}, {100_000, 3}} {
		b.Run(fmt.Sprintf("rows=%d", size.rows), func(b *testing.B) {
			times, all := map[string][]time.Duration{}, humanize.Comma(int64(size.rows))
			table := catalogueTable(size.rows, labels)
			for range size.rounds {
				r := rig.Start(b)
				defineCatalogue(r, "items", labels)
				first, second := r.DictFile("a.csv", table), r.DictFile("b.csv", strings.ReplaceAll(table, "Item", "Thing"))
				measure := func(name, prints string, args ...string) {
					times[name] = append(times[name], rig.Timed(func() {
						require.Contains(b, r.MustCLI(append([]string{"dict"}, args...)...), all+" "+prints)
					}))
				}
				measure("create", "changed", "import", "items", first)
				measure("change", "changed", "import", "items", second)
				measure("undo-change", "updated", "revert", "items", "--last", "--yes")
				created := strings.Fields(r.MustCLI("dict", "history", "items", "--offset", "2", "--limit", "1"))[5]
				measure("undo-create", "deleted", "revert", "items", created, "--yes")
				r.Stop()
				r.Valkey.Kill()
			}
			for _, name := range []string{"create", "change"} {
				imported, reverted := rig.Median(times[name]), rig.Median(times["undo-"+name])
				b.ReportMetric(milliseconds(imported), name+"-ms")
				b.ReportMetric(milliseconds(reverted), "undo-"+name+"-ms")
				b.ReportMetric(float64(reverted)/float64(imported), "undo-"+name+"-x-import")
			}
		})
	}
}
