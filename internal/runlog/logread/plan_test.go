package logread

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

func (f *fixture) seal() { require.NoError(f.t, f.log.SealAll()) }

// A traffic makes up runs, and queries that some of them pass.
type traffic struct {
	*rand.Rand
	runs int
	// words has, for each run, those that a reader may find in its own entry and in its node.
	words map[string][2][]string
}

func (g *traffic) pick(from ...string) string { return from[g.IntN(len(from))] }
func (g *traffic) id() string                 { return fmt.Sprint("r", g.IntN(g.runs)) }
func (g *traffic) start() int64               { return 1788000000000 + g.Int64N(int64(g.runs)/2) }

// word is anything from common to unique.
func (g *traffic) word() string { return fmt.Sprint("w", g.IntN(1<<g.IntN(16))) }

func (g *traffic) run(id string) written {
	word := g.word()
	g.words[id] = [2][]string{{id, word}, g.words[id][1]}
	return entryOf(id, wire.RunSeq,
		`{"workflow":%s,"status":%q,"startedAt":%d,"endedAt":%d,"parentExecutionId":%s,"labels":{%s:%s},"params":{"a":%q,"token":%q}}`,
		g.pick(`"p"`, `"q"`, `""`, "null"), g.pick("done", "done", "done", "failed", "canceled", "running", "odd"), g.start(), g.start(),
		g.pick("null", "null", "null", `"p1"`), g.pick(`"k"`, `"m"`, `"token"`), g.labelValue(), word, g.word())
}

func (g *traffic) labelValue() string {
	return g.pick(`"x"`, `""`, "1", `"1"`, "true", "null", fmt.Sprint(g.IntN(g.runs)))
}

func (g *traffic) node(id string) written {
	words := []string{g.word(), g.word()}
	g.words[id] = [2][]string{g.words[id][0], append(words, id)}
	return entryOf(id, 1, `{"state":"done","startedAt":%d,"result":"%s\n%s"}`, g.start(), strings.ToUpper(words[0]), words[1])
}

func (g *traffic) filter(depth int) string {
	if depth > 0 && g.IntN(2) == 0 {
		if g.IntN(3) == 0 {
			return `{"NOT":` + g.filter(depth-1) + "}"
		}
		return fmt.Sprintf(`{%q:[%s,%s]}`, g.pick("AND", "OR"), g.filter(depth-1), g.filter(depth-1))
	}
	operands := map[string]func() string{
		"id":                func() string { return `"` + g.id() + `"` },
		"workflow":          func() string { return g.pick(`"p"`, `"q"`, `""`, "null") },
		"status":            func() string { return g.pick(`"done"`, `"failed"`, `"canceled"`, `"running"`, `"unknown"`) },
		"parentExecutionId": func() string { return g.pick(`"p1"`, "null") },
		"labels.k":          g.labelValue,
		"labels.token":      func() string { return g.pick(g.labelValue(), `"[masked]"`) },
		"startedAt":         func() string { return fmt.Sprint(g.start()) },
		"durationMs":        func() string { return fmt.Sprint(g.IntN(9)) },
		"stalled":           func() string { return g.pick("true", "false") },
	}
	field := g.pick("id", "workflow", "status", "parentExecutionId", "labels.k", "labels.token", "startedAt", "durationMs", "stalled")
	op, a, b := g.pick("eq", "eq", "notEq", "in", "notIn", "gte", "lt", "between"), operands[field](), operands[field]()
	isRange := op == "gte" || op == "lt" || op == "between"
	if isRange && (field == "stalled" || a == "null" || b == "null") || op == "between" && field == "labels.k" {
		op = "eq"
	}
	if op == "in" || op == "notIn" || op == "between" {
		a = "[" + a + "," + b + "]"
	}
	return fmt.Sprintf(`{%q:{%q:%s}}`, field, op, a)
}

// scanned answers a request from every summary, and from the words that the traffic knows it wrote.
func (g *traffic) scanned(f *fixture, req wire.ListExecutionsRequest) (ids []string, err error) {
	passes, err := runFields.Compile(req.Filter)
	if err != nil {
		return nil, err
	}
	return ids, f.log.View(func(s *runlog.Snapshot) error {
		for run := range s.Runs() {
			held := g.words[string(run.ID)]
			lacks := func(word string) bool { return !slices.Contains(held[0], word) && !slices.Contains(held[1], word) }
			if passes(candidate{run, s}) && !slices.ContainsFunc(strings.Fields(req.Words), lacks) {
				ids = append(ids, string(run.ID))
			}
		}
		return nil
	})
}

func (g *traffic) requireSameAsScan(t *testing.T, f *fixture) (found int) {
	var req wire.ListExecutionsRequest
	if g.IntN(2) == 0 {
		req.Words = g.pick(g.word(), g.word(), g.word()+" "+g.word(), g.id())
	}
	if req.Words == "" || g.IntN(2) == 0 {
		req.Filter = []byte(g.filter(2))
	}
	want, err := g.scanned(f, req)
	if err != nil {
		return 0
	}
	about := fmt.Sprintf("words %q, filter %s", req.Words, req.Filter)
	// A budget of nothing stops a lookup of words at every run that it has to read.
	f.searchBudget = time.Hour
	if len(want) < 30 && g.runs < 1000 && g.IntN(4) == 0 {
		f.searchBudget = 0
	}
	req.Offset, req.Limit = g.IntN(3), new(1+g.IntN(40))
	var got []string
	skipped := min(req.Offset, len(want))
	for pages := 0; ; pages++ {
		page, err := f.List(context.Background(), req)
		require.NoError(t, err, about)
		for _, run := range page.Items {
			got = append(got, run.ID)
		}
		if !page.Partial {
			require.Equal(t, len(want), page.TotalCount, about)
		}
		if page.NextCursor == "" || pages >= 2 && len(want) >= 30 {
			require.True(t, page.NextCursor != "" || skipped+len(got) == len(want), about)
			require.True(t, slices.Equal(want[skipped:][:len(got)], got), about)
			return len(want)
		}
		req.Cursor, req.Offset = page.NextCursor, 0
	}
}

func TestEveryPlannedQueryAnswersAsAScanDoes(t *testing.T) {
	// The largest fills a segment, in which rare words are cut short.
	for seed, runs := range []int{40, 300, 300, 11_000} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.log.Mask = mask.Default()
			// Each look at the clock finds the open runs quiet, so their words are cached.
			now := time.Now()
			f.log.Now = func() time.Time {
				now = now.Add(runlog.SealAfter)
				return now
			}
			g := &traffic{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), runs: runs, words: map[string][2][]string{}}
			const rounds = 6
			found := 0
			for round := range rounds {
				var entries []written
				for i := round * runs / rounds; i < (round+1)*runs/rounds; i++ {
					entries = append(entries, g.node(fmt.Sprint("r", i)), g.run(fmt.Sprint("r", i)))
				}
				f.put(entries...)
				if round != 1 {
					f.seal()
				}
				for range 3 {
					f.put(g.node(fmt.Sprint("r", g.IntN((round+1)*runs/rounds))))
					f.write(func(w *runlog.Writer) {
						if run := w.Run(fmt.Append(nil, "r", g.IntN((round+1)*runs/rounds))); run != nil {
							delete(g.words, string(run.ID))
							w.Delete(run)
						}
					})
				}
				for range 15 + 100*(round/(rounds-1)) {
					found += min(1, g.requireSameAsScan(t, f))
				}
			}
			require.Greater(t, found, 80, "too few queries found anything")
			require.NoError(t, f.log.DB.Check(runlog.Check))
		})
	}
}

func TestWordsAreWholeAndInAnyCaseOrForm(t *testing.T) {
	f := newFixture(t)
	f.put(
		entryOf("order-42", wire.RunSeq, `{"status":"done","startedAt":1788000000000,"result":"Cafe\u0301 in \u0130STANBUL"}`),
		entryOf("order-42", 1, `{"seq":1,"state":"failed","error":"card_declined:\tЁлка","own":{"big":"%s tail"}}`, strings.Repeat("x", 100_000)),
	)
	for range 2 {
		for words, want := range map[string]int{
			"café istanbul": 1, "42, ORDER": 1, "declined ёлка": 1, "card_declined": 1, "tail big": 1,
			"cafe": 0, "istan": 0, "istanbul ankara": 0, "failed": 0, "done": 0, "1788000000000": 0, "result": 0,
		} {
			require.Equal(t, want, f.list(wire.ListExecutionsRequest{Words: words}).TotalCount, words)
		}
		require.Equal(t, 1, f.list(wire.ListExecutionsRequest{Words: "tail", Search: "istan"}).TotalCount)
		require.Zero(t, f.list(wire.ListExecutionsRequest{Words: "tai", Search: "istan"}).TotalCount)
		f.seal()
	}
	_, err := f.List(context.Background(), wire.ListExecutionsRequest{Words: "?!"})
	require.ErrorContains(t, err, "no letter or digit")
}
