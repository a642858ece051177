package partition

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"math"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog/logread"
)

// A list is merged from the sort keys of the runs, which are small. Only the runs of the page are read.
var (
	listSortKeys = wire.Query[logread.SortKeysRequest, logread.SortKeysReply]{Name: "sortKeys"}
	runsAt       = wire.Query[logread.RunsRequest, query.Encoded]{Name: "runsAt"}
)

const (
	// Beyond this offset it pays to take a sample first, except for a search, which would be done twice.
	sampleBeyond = 500
	// maxOffset is beyond any log, and keeps sums from overflowing.
	maxOffset = math.MaxInt / 4
	// maxListings bounds how often a page is looked for anew because all its runs had left it.
	maxListings = 3
)

// A listedRun is a run's sort key, and the index among the members of the partition that has it.
type listedRun struct {
	key    logread.SortKey
	member int
}

// A window is a part of the merged list.
type window struct {
	logread.Tally
	// skipped counts the runs between the plan's position and runs, which may reach beyond the page.
	skipped int
	runs    []listedRun
}

// HandleList serves listExecutions, and the two queries that other workers merge theirs from.
func (g *Group) HandleList(reader *logread.Reader) {
	g.reader = reader
	Handle(g, wire.ListExecutions, reader.List, g.mergeLists).InLaneOf(logread.ListLane)
	query.Handle(g.local, listSortKeys, reader.SortKeys).InLaneOf(logread.SortKeysRequest.Lane)
	query.HandleEncoded(g.local, runsAt, func(_ context.Context, req logread.RunsRequest) (any, error) {
		lines, err := reader.RunsAt(req)
		return query.Encoded(lines), err
	}).InLane(query.Cheap)
}

func (g *Group) mergeLists(ctx context.Context, req wire.ListExecutionsRequest) (any, error) {
	plan, err := logread.PlanList(req)
	if err != nil {
		return nil, err
	}
	members := g.current().members
	askForKeys := func(keys logread.SortKeysRequest) ([]logread.SortKeysReply, error) {
		return askAll(ctx, g, members, listSortKeys, keys)
	}
	for listings := 1; ; listings++ {
		w, err := findWindow(req, plan, len(members), askForKeys)
		if err != nil {
			return nil, err
		}
		runs, used, err := g.readRuns(ctx, members, w.runs[:min(plan.Limit, len(w.runs))], req.Filter)
		if err != nil {
			return nil, err
		}
		// To a reader that pages by offset, an empty page would pass for the end of the list.
		if len(runs) > 0 || used == 0 || listings == maxListings {
			return encodePage(plan.Page(w.Tally, w.endAfter(used)), runs)
		}
	}
}

// endAfter is the end of a page that holds the first n of the window's runs.
func (w window) endAfter(n int) logread.PageEnd {
	end := logread.PageEnd{Passed: w.skipped + n}
	if n > 0 {
		end.Last, end.More = w.runs[n-1].key, n < len(w.runs)
	}
	return end
}

// findWindow merges the partitions' sort keys, and returns those of the page and of the run after it.
// For a large offset it first takes a sample of them, and from it a key shortly before the page, so that
// only about the root of offset keys travel.
func findWindow(
	req wire.ListExecutionsRequest, plan logread.ListPlan, partitions int,
	askAll func(logread.SortKeysRequest) ([]logread.SortKeysReply, error),
) (window, error) {
	offset, wanted := min(plan.Offset, maxOffset), plan.Limit+1
	if plan.Limit == 0 {
		offset = 0
	}
	selected := plan.Select(req)
	next := logread.SortKeysRequest{Selection: selected, Stride: 1, Count: offset + wanted}
	if offset > sampleBeyond && !req.Searches() {
		stride := max(1, int(math.Sqrt(float64(offset/partitions))))
		parts, err := askAll(logread.SortKeysRequest{Selection: selected, Stride: stride, Count: offset / stride})
		sample := mergeSortKeys(parts)
		if err != nil || offset >= sample.Total {
			return window{Tally: sample.Tally}, err
		}
		// Up to the k-th of the sample lie k strides of runs, and less than one more in each other partition.
		k := min(len(sample.runs), (offset-(partitions-1)*(stride-1))/stride)
		if k > 0 {
			next.After, next.Count = []byte(sample.runs[k-1].key), next.Count-k*stride
		}
	}
	parts, err := askAll(next)
	w := mergeSortKeys(parts)
	// If runs came or went since the sample, the page stays near where it was then. Only the first
	// Count keys are sure to have no other between them.
	skip := min(max(0, offset-w.skipped), next.Count-wanted, len(w.runs))
	w.skipped, w.runs = w.skipped+skip, w.runs[skip:min(skip+wanted, len(w.runs))]
	return w, err
}

// mergeSortKeys ends the list where the first search to run out of time did: beyond that, runs may be missing.
func mergeSortKeys(parts []logread.SortKeysReply) (w window) {
	for member, part := range parts {
		w.skipped, w.Total, w.Damaged = w.skipped+part.Before, w.Total+part.Total, w.Damaged || part.Damaged
		if part.StoppedAt != nil && (w.StoppedAt == nil || bytes.Compare(part.StoppedAt.Key, w.StoppedAt.Key) > 0) {
			w.StoppedAt = part.StoppedAt
		}
		for _, key := range part.SortKeys {
			w.runs = append(w.runs, listedRun{key, member})
		}
	}
	if w.StoppedAt != nil {
		w.runs = slices.DeleteFunc(w.runs, func(run listedRun) bool { return string(run.key) <= string(w.StoppedAt.Key) })
	}
	slices.SortFunc(w.runs, func(a, b listedRun) int { return cmp.Or(cmp.Compare(b.key, a.key), a.member-b.member) })
	return w
}

// readRuns returns the runs of a window, up to where a single worker would end the page. used counts
// them together with those that have left the list since.
func (g *Group) readRuns(
	ctx context.Context, members []int, window []listedRun, filter json.RawMessage,
) (runs [][]byte, used int, err error) {
	room := g.reader.PageRoom()
	keys, parts := make([]logread.SortKeys, len(members)), make([][]byte, len(members))
	packed := make([]int, len(members))
	for _, run := range window {
		// The request has to fit a message too.
		packed[run.member] += len(run.key) + 2
		if len(keys[run.member]) > 0 && base64.StdEncoding.EncodedLen(packed[run.member])+len(filter) > room {
			break
		}
		keys[run.member] = append(keys[run.member], run.key)
	}
	err = g.each(ctx, members, func(ctx context.Context, i, n int) (err error) {
		switch req := (logread.RunsRequest{SortKeys: keys[i], Filter: filter}); {
		case len(req.SortKeys) == 0:
		case n == g.config.Partition:
			parts[i], err = g.reader.RunsAt(req)
		default:
			parts[i], err = g.call(ctx, n, runsAt.Name, req)
		}
		return err
	})
	for _, next := range window {
		run, rest, read := bytes.Cut(parts[next.member], []byte("\n"))
		room -= len(run) + len(",")
		if !read || room < 0 && len(runs) > 0 {
			break
		}
		parts[next.member], used = rest, used+1
		if len(run) > 0 {
			runs = append(runs, run)
		}
	}
	return runs, used, err
}

// encodePage puts runs that are JSON already into a page that has no items.
func encodePage(page wire.Page[wire.Run], runs [][]byte) (query.Encoded, error) {
	empty, err := wire.Encode(page)
	before, after, _ := bytes.Cut(empty, []byte("]"))
	return slices.Concat(before, bytes.Join(runs, []byte(",")), []byte("]"), after), err
}
