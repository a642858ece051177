package logread

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A modelRun is what a reader should see of a run once all that was not lost has arrived.
type modelRun struct {
	status, parent string
	parentSeq      int
	nodes          map[int]modelNode
}

type modelNode struct {
	state, child string
	sub          bool
}

type model map[string]*modelRun

// invent makes runs that link to each other at random, and their entries, open and closed.
func invent(random *rand.Rand, prefix string) (m model, entries []written) {
	m = model{}
	runs := 1 + random.IntN(8)
	anyRun := func() string { return fmt.Sprint(prefix, random.IntN(runs+1)) }
	anyState := func() string { return []string{wire.Running, wire.Done, wire.Failed, wire.Failed}[random.IntN(4)] }
	for i := range runs {
		id, run := fmt.Sprint(prefix, i), &modelRun{status: wire.Unknown, nodes: map[int]modelNode{}}
		if random.IntN(6) > 0 {
			run.status, run.parent, run.parentSeq = anyState(), anyRun(), i
			for _, status := range []string{wire.Running, run.status} {
				entries = append(entries, entryOf(id, wire.RunSeq, `{"status":%q,"parentExecutionId":%q,"parentSeq":%d}`, status, run.parent, i))
			}
		}
		for seq := range []int{3, 10, 150}[random.IntN(3)] {
			if random.IntN(5) == 0 {
				continue
			}
			node, kind := modelNode{state: anyState(), sub: random.IntN(3) == 0}, wire.KindNode
			if node.sub {
				kind = wire.KindSub
			}
			if node.state == wire.Running || random.IntN(2) == 0 {
				entries = append(entries, entryOf(id, seq, `{"kind":%q,"state":"running"}`, kind))
			}
			if node.state != wire.Running {
				if node.sub {
					node.child = anyRun()
				}
				result := strings.Repeat("x", []int{0, 0, 900, 900, 5000, 40_000}[random.IntN(6)])
				entries = append(entries, entryOf(id, seq, `{"kind":%q,"state":%q,"childExecutionId":%q,"result":%q}`, kind, node.state, node.child, result))
			}
			run.nodes[seq] = node
		}
		if run.status != wire.Unknown || len(run.nodes) > 0 {
			m[id] = run
		}
	}
	return m, entries
}

func (m model) childOf(id string, seq int) string {
	node := m[id].nodes[seq]
	if !node.sub || node.state != wire.Running {
		return node.child
	}
	for child, run := range m {
		named := slices.ContainsFunc(slices.Collect(maps.Values(m[id].nodes)), func(n modelNode) bool { return n.child == child })
		if run.parent == id && run.parentSeq == seq && !named {
			return child
		}
	}
	return ""
}

func (m model) rows(id string, depth int, shown map[string]bool) (rows []string) {
	shown[id] = true
	run, previous := m[id], 0
	for _, seq := range slices.Sorted(maps.Keys(run.nodes)) {
		row := wire.Row{ExecutionID: id, Seq: seq, Depth: depth, State: run.nodes[seq].state, GapBefore: max(0, seq-previous-1)}
		row.Interrupted = row.State == wire.Running && (run.status == wire.Done || run.status == wire.Failed)
		var below []string
		switch child := m.childOf(id, seq); {
		case child == "":
		case m[child] == nil:
			row.Link = wire.LinkMissing
		case shown[child]:
			row.Link = wire.LinkCycle
		default:
			below = m.rows(child, depth+1, shown)
		}
		rows, previous = append(append(rows, sketch(row)...), below...), seq
	}
	return rows
}

// failure knows that the model's nodes have no names, errors or times, so the first suspect is the likeliest.
func (m model) failure(id string, followed map[string]bool) *wire.TreeFailure {
	hasFailed := func(id string) bool { return m[id] != nil && m[id].status == wire.Failed }
	if !hasFailed(id) || followed[id] {
		return nil
	}
	var failure *wire.TreeFailure
	if len(followed) == 0 {
		failure = &wire.TreeFailure{ExecutionID: id, Seq: wire.RunSeq}
	}
	followed[id] = true
	for _, seq := range slices.Sorted(maps.Keys(m[id].nodes)) {
		state, child := m[id].nodes[seq].state, m.childOf(id, seq)
		here := &wire.TreeFailure{ExecutionID: id, Seq: seq, Open: state == wire.Running}
		if state == wire.Failed || here.Open && hasFailed(child) {
			return cmp.Or(m.failure(child, followed), here)
		}
		if here.Open {
			failure = here
		}
	}
	return failure
}

func sketch(rows ...wire.Row) (lines []string) {
	for _, r := range rows {
		lines = append(lines, fmt.Sprintln(r.ExecutionID, r.Seq, r.Depth, r.State, r.GapBefore, r.Interrupted, r.Link))
	}
	return lines
}

func TestAnyOrderRepetitionAndGroupingGivesTheModelsTree(t *testing.T) {
	f := newFixture(t)
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		m, entries := invent(random, fmt.Sprintf("s%d-", seed))
		entries = append(entries, entries[:random.IntN(len(entries)+1)]...)
		random.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
		id := fmt.Sprintf("s%d-0", seed)
		if m[id] == nil {
			continue
		}
		for group := range slices.Chunk(entries, 5+random.IntN(200)) {
			f.put(group...)
			// This leaves an outline behind that the next group must outdate.
			_, _ = f.Tree(t.Context(), wire.TreeRequest{ID: id, Limit: 1})
		}

		f.maxReply = []int{1 << 20, 8 << 10}[random.IntN(2)]
		want, limit := m.rows(id, 0, map[string]bool{}), 1+random.IntN(60)
		rows := f.rows(id, limit, nil)
		require.Equal(t, want, sketch(rows...), "seed %d", seed)
		for range min(5, len(rows)) {
			i := random.IntN(len(rows))
			page := f.tree(wire.TreeRequest{ID: id, Limit: limit, Offset: i})
			require.Equal(t, []int{i, len(want)}, []int{page.Offset, page.TotalRows}, "seed %d", seed)
			require.Equal(t, want[i:i+len(page.Rows)], sketch(page.Rows...), "seed %d", seed)
			require.Equal(t, m.failure(id, map[string]bool{}), page.Failure, "seed %d", seed)

			page = f.tree(wire.TreeRequest{ID: id, Limit: limit, At: &wire.RowRef{ExecutionID: rows[i].ExecutionID, Seq: rows[i].Seq}})
			require.Equal(t, want[i], sketch(page.Rows...)[i-page.Offset], "seed %d", seed)
		}
	}
}
