package logread

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A lookup answers a selection from the index, in one snapshot. It goes through the runs that may match newest
// first, reads only those that it lists or has to confirm, and counts the others a segment at a time.
type lookup struct {
	*listing
	snapshot *runlog.Snapshot
	filter   *condition
	// words is nil unless they are asked for.
	words  [][]byte
	reader runlog.WordReader
	cache  *runlog.WordCache
	from   Position
	// deadline is when a lookup of words stops, once it has confirmed at least one run.
	deadline  time.Time
	confirmed bool

	// segments are those with matches that are not in hits yet, the one with the newest run last.
	segments []segmentMatches
	hits     hitHeap
}

type segmentMatches struct {
	*runlog.Segment
	filter, words verdict
}

// A hit is a run that may match.
type hit struct {
	startedAt int64
	order     uint64
	// passes and holdsWords say what is known without reading it.
	passes, holdsWords bool
}

// A hitHeap has the hit that started last on top.
type hitHeap []hit

func (h hitHeap) Len() int           { return len(h) }
func (h hitHeap) Less(i, j int) bool { return h[i].startedAt > h[j].startedAt }
func (h hitHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *hitHeap) Push(x any)        { *h = append(*h, x.(hit)) }

// Pop only drops the last hit, which spares an allocation for each.
func (h *hitHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

// fewToRead is how many unsealed runs a lookup of words may read without taking its turn among the searches.
const fewToRead = 500

// lookUp reports false, and has listed nothing, if a scan of all summaries would be quicker.
func (r *Reader) lookUp(ctx context.Context, selected Selection, where *condition, l *listing) (answered bool, err error) {
	words, err := splitWords(selected.Words)
	if err != nil {
		return false, err
	}
	err = r.log.View(func(s *runlog.Snapshot) error {
		q := &lookup{
			listing: l, snapshot: s, filter: where, words: words, cache: &r.openWords,
			from: selected.From, deadline: time.Now().Add(r.searchBudget),
		}
		if ids, named := namedIDs(where); named {
			q.visitIDs(ids)
			answered = true
			return nil
		}
		answered = q.askIndex(ctx)
		if !answered {
			return nil
		}
		if words != nil && len(q.hits) > fewToRead {
			if err := r.searches.Acquire(ctx, 1); err != nil {
				return err
			}
			defer r.searches.Release(1)
		}
		return q.walk(ctx)
	})
	return answered, err
}

// askIndex finds the runs that may match. It reports false if a scan of all summaries would be quicker.
func (q *lookup) askIndex(ctx context.Context) bool {
	index, toRead := q.snapshot.Index(), 0
	byFilter, byWords := planOf(q.filter), planWords(q.words)
	for _, g := range index.Segments {
		matches := segmentMatches{Segment: g}
		if q.words != nil {
			matches.words = byWords(g)
			if matches.words.may.None() {
				continue
			}
		}
		matches.filter = byFilter(g)
		if q.words != nil {
			matches.filter.and(verdict{matches.words.may, matches.words.may})
		} else {
			matches.words = matches.filter
			matches.words.sure = matches.filter.may
		}
		if matches.filter.may.Any() && g.ReadMembers() {
			q.segments = append(q.segments, matches)
			toRead += int(matches.filter.may.DifferenceCardinality(matches.filter.sure))
		}
		if ctx.Err() != nil {
			return true
		}
	}
	if index.Damaged() {
		index, q.segments = q.snapshot.EmptyIndex(), nil
	}
	if q.words == nil && (len(index.Segments) == 0 || toRead*runlog.LookupCost > q.snapshot.RunCount()) {
		return false
	}
	slices.SortFunc(q.segments, func(a, b segmentMatches) int { return cmp.Compare(a.Newest, b.Newest) })
	for run := range index.Unsealed() {
		q.addUnsealed(run)
	}
	heap.Init(&q.hits)
	return true
}

// visitIDs answers a filter that names the runs which may pass it.
func (q *lookup) visitIDs(ids []string) {
	var runs []*runlog.Summary
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if run := q.snapshot.Run([]byte(id)); run != nil {
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b *runlog.Summary) int {
		return cmp.Or(cmp.Compare(b.StartedAt, a.StartedAt), bytes.Compare(b.ID, a.ID))
	})
	for _, run := range runs {
		if !q.visit(hitRun{hit{holdsWords: q.words == nil}, run}) {
			return
		}
	}
}

func (q *lookup) addUnsealed(run *runlog.Summary) {
	if q.filter.Passes(candidate{run, q.snapshot}) && !q.cache.RulesOut(run, q.words) {
		q.hits = append(q.hits, hit{run.StartedAt, run.Order, true, q.words == nil})
	}
}

// walk hands the matches that askIndex has found to the listing.
func (q *lookup) walk(ctx context.Context) error {
	for len(q.hits) > 0 || len(q.segments) > 0 {
		last := len(q.segments) - 1
		if last >= 0 && (len(q.hits) == 0 || q.segments[last].Newest >= q.hits[0].startedAt) {
			q.open(q.segments[last])
			q.segments = q.segments[:last]
			continue
		}
		for _, found := range q.popNewest() {
			if !q.visit(found) || ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	return ctx.Err()
}

// visit lists or counts a run if it matches. It reports false if the time is up, and notes where. As in a search,
// the runs with the words that lie behind the position are not counted again.
func (q *lookup) visit(found hitRun) (goOn bool) {
	run, behind := found.Summary, q.from.isBehind(found.Summary)
	if behind && q.words != nil || !found.passes && !q.filter.Passes(candidate{run, q.snapshot}) {
		return true
	}
	if !found.holdsWords {
		if q.confirmed && time.Now().After(q.deadline) {
			q.StoppedAt = &Position{Key: appendSortKey(nil, run), Seq: wire.RunSeq}
			return false
		}
		q.confirmed = true
		q.cache.Learn(q.snapshot, run, &q.reader)
		if q.cache.RulesOut(run, q.words) || !q.reader.Holds(q.snapshot, run, q.words) {
			return true
		}
	}
	if behind {
		q.Total++
	} else {
		q.add(q.snapshot, run)
	}
	return true
}

// onlyCounts reports whether runs that started no earlier than this are neither listed nor at the position.
func (q *lookup) onlyCounts(startedAt int64) bool { return q.full || q.from.isBehindStart(startedAt) }

// open moves a segment's matches to the hits, but for those that need only be counted.
func (q *lookup) open(g segmentMatches) {
	if q.words != nil && q.from.isBehindStart(g.Oldest) {
		return
	}
	toRead := g.filter.may
	if q.onlyCounts(g.Oldest) {
		certain := g.filter.sure.Intersection(g.words.sure)
		q.Total, toRead = q.Total+int(certain.Count()), toRead.Difference(certain)
	}
	for m := range toRead.EachSet() {
		order, startedAt := g.Member(m)
		q.hits = append(q.hits, hit{startedAt, order, g.filter.sure.Test(m), g.words.sure.Test(m)})
	}
	if toRead.Any() {
		heap.Init(&q.hits)
	}
}

type hitRun struct {
	hit
	*runlog.Summary
}

// popNewest takes the hits that started last, and returns those that have to be read, in the order of the list.
func (q *lookup) popNewest() (runs []hitRun) {
	for startedAt := q.hits[0].startedAt; len(q.hits) > 0 && q.hits[0].startedAt == startedAt; {
		h := q.hits[0]
		heap.Pop(&q.hits)
		switch {
		case q.words != nil && q.from.isBehindStart(startedAt):
		case h.passes && h.holdsWords && q.onlyCounts(startedAt):
			q.Total++
		default:
			if run := q.snapshot.RunWithOrder(h.order); run != nil {
				runs = append(runs, hitRun{h, run})
			}
		}
	}
	slices.SortFunc(runs, func(a, b hitRun) int { return bytes.Compare(b.ID, a.ID) })
	return runs
}
