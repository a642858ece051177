package bench

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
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

// BenchmarkDictHistory times what a data owner does with a workbook, through the CLI and over HTTP: import
// it, look at what that changed, and undo it.
func BenchmarkDictHistory(b *testing.B) {
	const labels = 3
	for _, rows := range []int{10_000, 100_000} {
		b.Run(fmt.Sprintf("rows=%d", rows), func(b *testing.B) {
			r := rig.Start(b)
			defineCatalogue(r, "items", labels)
			table, all := catalogueTable(rows, labels), humanize.Comma(int64(rows))
			workbook := filepath.Join(b.TempDir(), "items.xlsx")
			measure := func(name string, rounds int, fn func()) {
				var times []time.Duration
				for range rounds {
					times = append(times, rig.Timed(fn))
				}
				b.ReportMetric(milliseconds(rig.Median(times)), name+"-ms")
			}
			r.MustCLI("dict", "import", "items", r.DictFile("a.csv", table))
			measure("export-xlsx", 1, func() { r.MustCLI("dict", "export", "items", "-o", workbook) })
			other := r.DictFile("b.csv", strings.ReplaceAll(table, "Item", "Thing"))
			measure("import-csv", 1, func() { r.MustCLI("dict", "import", "items", other) })
			measure("import-xlsx", 1, func() {
				peak := measuredDictCLI(r, all+" changed", []string{"import", "items", workbook})
				b.ReportMetric(float64(peak)/(1<<20), "import-xlsx-MiB")
			})

			post := func(name, fields, answer, want string) {
				reply := r.PostAPI(name, `{"bundle":"bench","dictionary":"items",`+fields+`}`)
				require.Equal(b, want, reply.Field(answer), reply.Body)
			}
			id := rig.Ask(r, wire.DictionaryHistory, wire.DictHistoryRequest{Bundle: "bench", Dictionary: "items"}).Items[0].ID
			change, count := fmt.Sprintf(`"change":%q`, id), strconv.Itoa(rows)
			measure("cli-changes", 9, func() { require.Contains(b, r.MustCLI("dict", "history", "items"), id) })
			measure("cli-record", 9, func() { require.Contains(b, r.MustCLI("dict", "history", "items", "77"), id) })
			measure("cli-change", 9, func() { require.Contains(b, r.MustCLI("dict", "history", "items", "--change", id), "Thing") })
			measure("http-changes", 9, func() { post("dictionaryHistory", `"limit":50`, "items.0.id", id) })
			measure("http-record", 9, func() { post("recordHistory", `"key":"77"`, "totalCount", "3") })
			measure("http-change", 9, func() { post("recordHistory", fmt.Sprintf(`%s,"offset":%d`, change, rows/2), "totalCount", count) })
			measure("http-preview", 3, func() { post("previewRevert", change, "updated", count) })
			measure("http-revert", 1, func() {
				post("revertDictionary", change, "updated", count)
				r.MustCLI("dict", "status", "--wait")
			})
		})
	}
}
