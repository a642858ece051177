package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// A treeWorkload puts the usual workload's entries together as finished runs of any shape.
type treeWorkload struct {
	random  *rand.Rand
	entries []rig.Entry
}

func newTreeWorkload() *treeWorkload { return &treeWorkload{random: rand.New(rand.NewPCG(1, 2))} }

// run adds a run. child, if set, names the run that each node delegates to.
func (w *treeWorkload) run(id, parent string, nodes int, child func(seq int) string) {
	usual := rig.UsualWorkload(nodes)
	run := usual.NewRun(w.random, w.random.IntN(1e6))
	run.ID = id
	for run.NextSeq = 1; run.NextSeq <= nodes; run.NextSeq++ {
		_, node := usual.Node(w.random, run)
		if child != nil && child(run.NextSeq) != "" {
			node.Value = strings.Replace(node.Value, `"kind":"node"`, fmt.Sprintf(`"kind":"sub","childExecutionId":%q`, child(run.NextSeq)), 1)
		}
		w.entries = append(w.entries, node)
	}
	own := run.Entry(rig.ClosingStatus(w.random))
	own.Value = fmt.Sprintf(`{"parentExecutionId":%q,%s`, parent, own.Value[1:])
	w.entries = append(w.entries, own)
}

// reportQuery reports the median time of a query over NATS, up to the reply's bytes.
func reportQuery(b *testing.B, r *rig.Rig, metric string, repeats int, query, body string) time.Duration {
	require.NotContains(b, r.RawReply(query, body), `{"error":{"code"`)
	took := medianTime(repeats, func() { r.RawReply(query, body) })
	b.ReportMetric(milliseconds(took), metric+"-ms")
	return took
}

// BenchmarkReads times each query on sealed runs of 20 nodes, which started in another order than they were
// stored. The baseline is a round trip that reads nothing: an empty page.
func BenchmarkReads(b *testing.B) {
	for _, runs := range []int{5000, 50_000} {
		b.Run(fmt.Sprint(runs, "-runs"), func(b *testing.B) {
			r, w := rig.Start(b, "--max-runs", "0"), newTreeWorkload()
			for i := range runs {
				if w.run(fmt.Sprint("exec-", i), "", 20, nil); len(w.entries) > 4000 || i == runs-1 {
					r.Commit(w.entries...)
					w.entries = nil
				}
			}
			awaitSealed(r, 0)
			baseline := reportQuery(b, r, "round-trip", 300, "listExecutions", `{"limit":0}`)
			tree := reportQuery(b, r, "tree", 300, "executionTree", `{"id":"exec-77"}`)
			b.ReportMetric(float64(tree)/float64(baseline), "tree/round-trip")
			b.ReportMetric(milliseconds(medianTime(300, func() { r.TreeOf("exec-77") })), "tree-go-client-ms")
			reportQuery(b, r, "list", 200, "listExecutions", ``)
			reportQuery(b, r, "filtered-list", 50, "listExecutions", `{"filter":{"status":{"eq":"failed"},"labels.order":{"startsWith":"4"}}}`)
			reportQuery(b, r, "stats", 50, "stats", ``)
			reportQuery(b, r, "workflow-stats", 50, "workflowStats", ``)
			reportQuery(b, r, "search-no-match", 5, "listExecutions", `{"search":"connection refused"}`)
			require.NotContains(b, r.RawReply("listExecutions", `{"search":"connection refused"}`), "partial")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkLargeTrees times trees of about 100,000 rows. The baseline is the tree of a 20-node run.
func BenchmarkLargeTrees(b *testing.B) {
	shapes := []struct {
		name string
		last wire.RowRef
		make func(w *treeWorkload)
	}{
		{"long", wire.RowRef{ExecutionID: "big", Seq: 100_000}, func(w *treeWorkload) { w.run("big", "", 100_000, nil) }},
		{"wide", wire.RowRef{ExecutionID: "c25000", Seq: 3}, func(w *treeWorkload) {
			w.run("big", "", 25_000, func(seq int) string { return fmt.Sprint("c", seq) })
			for seq := 1; seq <= 25_000; seq++ {
				w.run(fmt.Sprint("c", seq), "big", 3, nil)
			}
		}},
		{"deep", wire.RowRef{ExecutionID: "d63", Seq: 1560}, func(w *treeWorkload) {
			for depth, id, parent := 1, "big", ""; depth <= 64; depth, id, parent = depth+1, fmt.Sprint("d", depth), id {
				w.run(id, parent, 1560, func(seq int) string { return map[int]string{1560: fmt.Sprint("d", depth)}[seq] })
			}
		}},
	}
	for _, shape := range shapes {
		b.Run(shape.name, func(b *testing.B) {
			r, w := rig.Start(b, "--max-runs", "0"), newTreeWorkload()
			w.run("small", "", 20, nil)
			shape.make(w)
			r.Commit(w.entries...)
			w.entries = nil

			const firstRows = `{"id":"big","limit":20}`
			small := reportQuery(b, r, "small-tree", 200, "executionTree", `{"id":"small"}`)
			b.ReportMetric(milliseconds(rig.Timed(func() { r.RawReply("executionTree", firstRows) })), "first-20-rows-cold-ms")
			first := reportQuery(b, r, "first-20-rows", 200, "executionTree", firstRows)
			b.ReportMetric(float64(first)/float64(small), "first-20-rows/small-tree")
			reportQuery(b, r, "last-20-rows", 50, "executionTree",
				fmt.Sprintf(`{"id":"big","limit":20,"at":{"executionId":%q,"seq":%d}}`, shape.last.ExecutionID, shape.last.Seq))
			reportQuery(b, r, "1000-rows", 20, "executionTree", `{"id":"big"}`)

			source := r.AnalysisSource()
			var whole wire.Tree
			report := func(metric string, fn func() error) {
				b.ReportMetric(milliseconds(rig.Timed(func() { require.NoError(b, fn()) })), metric)
			}
			report("all-pages-ms", func() (err error) {
				whole, err = source.WholeTree(b.Context(), "big")
				return err
			})
			report("diff-ms", func() error {
				_, err := source.Compare(b.Context(), whole, whole, time.Now())
				return err
			})
			report("export-otlp-ms", func() error { return source.ExportOTLP(b.Context(), io.Discard, "big", time.Now()) })
			b.ReportMetric(0, "ns/op")
		})
	}
}
