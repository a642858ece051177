package partition

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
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
	// Beyond these offsets it pays to take a sample first. For a search that means searching twice.
	sampleBeyond, sampleSearchBeyond = 500, 20_000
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

// A window is the keys of one page of the merged list.
type window struct {
	runs    []listedRun
	total   int
	partial bool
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
	members := g.current().members
	for listings := 1; ; listings++ {
		w, err := findWindow(req, len(members), func(req logread.SortKeysRequest) ([]logread.SortKeysReply, error) {
			return askAll(ctx, g, members, listSortKeys, req)
		})
		if err != nil {
			return nil, err
		}
		runs, err := g.readRuns(ctx, members, w.runs, req.Filter)
		if err != nil {
			return nil, err
		}
		// An empty page would pass for the end of the list.
		if len(runs) > 0 || len(w.runs) == 0 || listings == maxListings {
			return encodePage(runs, w), nil
		}
	}
}

// findWindow merges the partitions' keys. For a large offset it first takes a sample of them, and
// from it a key shortly before the page, so that only about the root of offset keys travel.
func findWindow(req wire.ListExecutionsRequest, partitions int, askAll func(logread.SortKeysRequest) ([]logread.SortKeysReply, error)) (window, error) {
	offset, limit, err := req.Window()
	if err != nil {
		return window{}, err
	}
	offset = min(offset, maxOffset)
	if limit == 0 {
		offset = 0
	}
	next := logread.SortKeysRequest{Filter: req.Filter, Search: req.Search, Stride: 1, Count: offset + limit}
	if offset > sampleSearchBeyond || offset > sampleBeyond && req.Search == "" {
		stride := max(1, int(math.Sqrt(float64(offset/partitions))))
		parts, err := askAll(logread.SortKeysRequest{Filter: req.Filter, Search: req.Search, Stride: stride, Count: offset / stride})
		sample, _ := mergeSortKeys(parts)
		if err != nil || offset >= sample.total {
			return window{total: sample.total, partial: sample.partial}, err
		}
		// Up to the k-th of the sample lie k strides of runs, and less than one more in each other partition.
		if k := min(len(sample.runs), (offset-(partitions-1)*(stride-1))/stride); k > 0 {
			next.After, next.Count = []byte(sample.runs[k-1].key), next.Count-k*stride
		}
	}
	parts, err := askAll(next)
	w, before := mergeSortKeys(parts)
	// If runs came or went since the sample, the page stays near where it was then. Only the first
	// Count keys are sure to have no other between them.
	skip := min(max(0, offset-before), next.Count-limit, len(w.runs))
	w.runs = w.runs[skip:min(skip+limit, len(w.runs))]
	return w, err
}

func mergeSortKeys(parts []logread.SortKeysReply) (w window, before int) {
	for member, part := range parts {
		before, w.total, w.partial = before+part.Before, w.total+part.Total, w.partial || part.Partial
		for _, key := range part.SortKeys {
			w.runs = append(w.runs, listedRun{key, member})
		}
	}
	slices.SortFunc(w.runs, func(a, b listedRun) int { return cmp.Or(cmp.Compare(b.key, a.key), a.member-b.member) })
	return w, before
}

// readRuns returns the runs of a window, up to where a single worker would end the page.
func (g *Group) readRuns(ctx context.Context, members []int, window []listedRun, filter json.RawMessage) (runs [][]byte, err error) {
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
		parts[next.member] = rest
		if len(run) > 0 {
			runs = append(runs, run)
		}
	}
	return runs, err
}

// encodePage writes a wire.Page around runs that are JSON already.
func encodePage(runs [][]byte, w window) query.Encoded {
	partial := ""
	if w.partial {
		partial = `,"partial":true`
	}
	return fmt.Appendf(nil, `{"items":[%s],"totalCount":%d%s}`, bytes.Join(runs, []byte(",")), w.total, partial)
}
