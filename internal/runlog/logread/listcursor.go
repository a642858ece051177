package logread

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A Position is a point in the list of runs. It names a sort key and not a count, so it stays right
// while runs come and go. The zero Position is the top of the list.
type Position struct {
	// Key is a SortKey. The runs with a greater one lie behind the position.
	Key []byte `json:"key,omitempty"`
	// Seq is the first entry that lies ahead in the run with that key, so that a search can stop inside a run.
	Seq int `json:"seq,omitempty"`
}

// pastRun is the Seq of the position after a whole run.
const pastRun = wire.MaxSeq + 1

// runs yields the runs from the position on, each with the first of its entries that lies ahead.
func (p Position) runs(s *runlog.Snapshot) iter.Seq2[*runlog.Summary, int] {
	return func(yield func(*runlog.Summary, int) bool) {
		all, startedAt, id := s.Runs(), int64(0), []byte(nil)
		if p.Key != nil {
			startedAt, id = splitSortKey(p.Key)
			all = s.RunsFrom(startedAt, id)
		}
		for run := range all {
			from := wire.RunSeq
			if run.StartedAt == startedAt && bytes.Equal(run.ID, id) {
				from = p.Seq
			}
			if from != pastRun && !yield(run, from) {
				return
			}
		}
	}
}

// isBehind reports whether the whole run lies behind the position.
func (p Position) isBehind(run *runlog.Summary) bool {
	if p.Key == nil {
		return false
	}
	startedAt, id := splitSortKey(p.Key)
	order := cmp.Or(cmp.Compare(run.StartedAt, startedAt), bytes.Compare(run.ID, id))
	return order > 0 || order == 0 && p.Seq == pastRun
}

// isBehindStart reports whether every run with this start time lies behind the position.
func (p Position) isBehindStart(startedAt int64) bool {
	if p.Key == nil {
		return false
	}
	own, _ := splitSortKey(p.Key)
	return startedAt > own
}

// A Tally is what going through the runs has found.
type Tally struct {
	// Total counts the runs that match. A search counts only those that it has passed.
	Total int `json:"total"`
	// StoppedAt is where a search ran out of time.
	StoppedAt *Position `json:"stoppedAt,omitempty"`
	// Damaged says that runs may have been missed, because they cannot be read.
	Damaged bool `json:"damaged,omitempty"`
}

// A ListPlan says which of the matching runs a page holds: from a position on, Limit after Offset others.
type ListPlan struct {
	From          Position
	Offset, Limit int

	// searches is set for words and for a substring, and scans only for the latter.
	searches, scans bool
	// found counts the matches of a search that lie behind From, which it does not read again.
	found int
	// count is what the page before said of the whole search.
	count searchCount
}

// A searchCount is the TotalCount, Partial and SearchedTo of a page.
type searchCount struct {
	Total      uint32
	Partial    bool
	SearchedTo int64
}

// Select returns the runs that the page is taken from. While the pages before have counted matches beyond this one,
// a search does not count again, or reading all its pages would read the log once for each.
func (p ListPlan) Select(req wire.ListExecutionsRequest) Selection {
	return Selection{Filter: req.Filter, Words: req.Words, Search: req.Search, From: p.From, Counted: p.isCounted()}
}

func (p ListPlan) isCounted() bool {
	return p.scans && p.Limit > 0 && int(p.count.Total) > p.found+p.Offset+p.Limit
}

// PlanList reads a request's paging. An error is a bad_request.
func PlanList(req wire.ListExecutionsRequest) (plan ListPlan, err error) {
	plan.searches, plan.scans = req.Searches(), req.Search != ""
	plan.Offset, plan.Limit, err = req.Window()
	switch {
	case err != nil || req.Cursor == "":
		return plan, err
	case req.Offset != 0:
		return plan, wire.Errorf(wire.BadRequest, "give only one of cursor and offset")
	case !plan.readCursor(req.Cursor):
		return plan, wire.Errorf(wire.BadRequest, "cursor is not a nextCursor of listExecutions")
	}
	return plan, nil
}

// A PageEnd is how far a page got through the matches that follow its plan's position.
type PageEnd struct {
	// Passed counts the matches that the page skipped or listed, and Last is the last that it listed.
	Passed int
	Last   SortKey
	// More says that another match is known to follow.
	More bool
}

// Page returns a page without its items.
func (p ListPlan) Page(tally Tally, end PageEnd) wire.Page[wire.Run] {
	page := wire.Page[wire.Run]{Items: []wire.Run{}, TotalCount: tally.Total, Partial: tally.StoppedAt != nil}
	page.Damaged = tally.Damaged
	if page.Partial {
		page.SearchedTo, _ = splitSortKey(tally.StoppedAt.Key)
	}
	next := ListPlan{Offset: max(0, p.Offset-end.Passed)}
	if p.searches {
		page.TotalCount += p.found
		next.found = p.found + end.Passed
	}
	if p.isCounted() && end.More {
		page.TotalCount, page.Partial, page.SearchedTo = int(p.count.Total), p.count.Partial, p.count.SearchedTo
	}
	next.count = searchCount{uint32(page.TotalCount), page.Partial, page.SearchedTo}
	switch {
	case p.Limit == 0:
		return page
	case end.More:
		next.From = Position{Key: []byte(end.Last), Seq: pastRun}
	case page.Partial:
		next.From = *tally.StoppedAt
	default:
		return page
	}
	page.NextCursor = next.cursor()
	return page
}

// A list's cursor holds a checksum, these numbers and a sort key.
type cursorNumbers struct {
	Seq           int32
	Offset, Found uint32
	Count         searchCount
}

const (
	cursorHead = crc32.Size + 25
	// maxListCursor is the length of the longest cursor.
	maxListCursor = (cursorHead+sortKeyTimeBytes+wire.MaxIDBytes)*4/3 + 1
)

func (p ListPlan) cursor() string {
	numbers := cursorNumbers{int32(p.From.Seq), uint32(min(p.Offset, math.MaxInt32)), uint32(p.found), p.count}
	b, _ := binary.Append(make([]byte, crc32.Size), binary.BigEndian, numbers) // Its size is fixed.
	b = append(b, p.From.Key...)
	binary.BigEndian.PutUint32(b, crc32.ChecksumIEEE(b[crc32.Size:]))
	return base64.RawURLEncoding.EncodeToString(b)
}

func (p *ListPlan) readCursor(cursor string) (valid bool) {
	b, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(b) < cursorHead+sortKeyTimeBytes {
		return false
	}
	var numbers cursorNumbers
	_, _ = binary.Decode(b[crc32.Size:], binary.BigEndian, &numbers) // b is long enough.
	p.From = Position{Key: b[cursorHead:], Seq: int(numbers.Seq)}
	p.Offset, p.found, p.count = int(numbers.Offset), int(numbers.Found), numbers.Count
	intact := binary.BigEndian.Uint32(b) == crc32.ChecksumIEEE(b[crc32.Size:])
	return intact && wire.RunSeq <= p.From.Seq && p.From.Seq <= pastRun
}
