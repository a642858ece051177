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

// A list is merged from the places of the runs, which are small. Only the runs of the page are read.
var (
	listPlaces = wire.Query[logread.PlacesRequest, logread.PlacesReply]{Name: "places"}
	runsAt     = wire.Query[logread.RunsRequest, query.Encoded]{Name: "runsAt"}
)

const (
	// Beyond these offsets it pays to take a sample first. For a search that means searching twice.
	sampleBeyond, sampleSearchBeyond = 500, 20_000
	// maxOffset is beyond any log, and keeps sums from overflowing.
	maxOffset = math.MaxInt / 4
	// maxListings bounds how often a page is looked for anew because all its runs had left it.
	maxListings = 3
)

// A placed run lies in the partition with this index among the members.
type placed struct {
	place  logread.Place
	member int
}

// A window is the places of one page of the merged list.
type window struct {
	runs    []placed
	total   int
	partial bool
}

func (g *Group) list(ctx context.Context, req wire.ListExecutionsRequest) (any, error) {
	members := g.current().members
	for listings := 1; ; listings++ {
		w, err := findWindow(req, len(members), func(req logread.PlacesRequest) ([]logread.PlacesReply, error) {
			return askAll(ctx, g, members, listPlaces, req)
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

// findWindow merges the partitions' places. For a large offset it first takes a sample of them, and
// from it a place shortly before the page, so that only about the root of offset places travel.
func findWindow(req wire.ListExecutionsRequest, partitions int, askAll func(logread.PlacesRequest) ([]logread.PlacesReply, error)) (window, error) {
	offset, limit, err := req.Window()
	if err != nil {
		return window{}, err
	}
	if offset = min(offset, maxOffset); limit == 0 {
		offset = 0
	}
	next := logread.PlacesRequest{Filter: req.Filter, Search: req.Search, Stride: 1, Count: offset + limit}
	if offset > sampleSearchBeyond || offset > sampleBeyond && req.Search == "" {
		stride := max(1, int(math.Sqrt(float64(offset/partitions))))
		parts, err := askAll(logread.PlacesRequest{Filter: req.Filter, Search: req.Search, Stride: stride, Count: offset / stride})
		sample, _ := mergePlaces(parts)
		if err != nil || offset >= sample.total {
			return window{total: sample.total, partial: sample.partial}, err
		}
		// Up to the k-th of the sample lie k strides of runs, and less than one more in each other partition.
		if k := min(len(sample.runs), (offset-(partitions-1)*(stride-1))/stride); k > 0 {
			next.After, next.Count = []byte(sample.runs[k-1].place), next.Count-k*stride
		}
	}
	parts, err := askAll(next)
	w, before := mergePlaces(parts)
	// If runs came or went since the sample, the page stays near where it was then. Only the first
	// Count places are sure to have no other between them.
	skip := min(max(0, offset-before), next.Count-limit, len(w.runs))
	w.runs = w.runs[skip:min(skip+limit, len(w.runs))]
	return w, err
}

func mergePlaces(parts []logread.PlacesReply) (w window, before int) {
	for member, part := range parts {
		before, w.total, w.partial = before+part.Before, w.total+part.Total, w.partial || part.Partial
		for _, place := range part.Places {
			w.runs = append(w.runs, placed{place, member})
		}
	}
	slices.SortFunc(w.runs, func(a, b placed) int { return cmp.Or(cmp.Compare(b.place, a.place), a.member-b.member) })
	return w, before
}

// readRuns returns the runs of a window, up to where a single worker would end the page.
func (g *Group) readRuns(ctx context.Context, members []int, window []placed, filter json.RawMessage) (runs [][]byte, err error) {
	room := g.config.Reader.PageRoom()
	places, parts := make([]logread.Places, len(members)), make([][]byte, len(members))
	packed := make([]int, len(members))
	for _, run := range window {
		// The request has to fit a message too.
		packed[run.member] += len(run.place) + 2
		if len(places[run.member]) > 0 && base64.StdEncoding.EncodedLen(packed[run.member])+len(filter) > room {
			break
		}
		places[run.member] = append(places[run.member], run.place)
	}
	err = g.each(ctx, members, func(ctx context.Context, i, n int) (err error) {
		switch req := (logread.RunsRequest{Places: places[i], Filter: filter}); {
		case len(req.Places) == 0:
		case n == g.config.Partition:
			parts[i], err = g.config.Reader.RunsAt(req)
		default:
			parts[i], err = g.call(ctx, n, runsAt.Name, req)
		}
		return err
	})
	for _, next := range window {
		run, rest, read := bytes.Cut(parts[next.member], []byte("\n"))
		if room -= len(run) + len(","); !read || room < 0 && len(runs) > 0 {
			break
		}
		if parts[next.member] = rest; len(run) > 0 {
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
