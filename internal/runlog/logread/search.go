package logread

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/textfold"
)

// maxSearchBytes bounds the text of a search.
const maxSearchBytes = 4 << 10

// maxWords bounds the look-ups that one request asks of the index.
const maxWords = 50

// splitWords returns the distinct folded words of a request, which is nil if it asks for none.
func splitWords(text string) ([][]byte, error) {
	if len(text) > maxSearchBytes {
		return nil, wire.Errorf(wire.BadRequest, "words may have %d bytes, got %d", maxSearchBytes, len(text))
	}
	words := slices.SortedFunc(textfold.Words(textfold.Append(nil, []byte(text))), bytes.Compare)
	words = slices.CompactFunc(words, bytes.Equal)
	switch {
	case len(words) > maxWords:
		return nil, wire.Errorf(wire.BadRequest, "words may have %d words, got %d", maxWords, len(words))
	case len(words) == 0 && text != "":
		return nil, wire.Errorf(wire.BadRequest, "words has no letter or digit in %q; search finds any text", wire.Clip(text, 60))
	}
	return words, nil
}

// search reads through the log in many short snapshots, newest run first, until its time is up.
func (r *Reader) search(ctx context.Context, selected Selection, passes filter.Predicate[candidate], l *listing) error {
	if size := len(selected.Search); size > maxSearchBytes {
		return wire.Errorf(wire.BadRequest, "search may have %d bytes, got %d", maxSearchBytes, size)
	}
	words, err := splitWords(selected.Words)
	if err != nil {
		return err
	}
	sc := &scan{needle: newNeedle(selected.Search), words: words, passes: passes, listing: l, next: selected.From}
	sc.endsWhenFull, sc.readAhead = selected.Counted, map[uint64]outcome{}
	deadline := time.Now().Add(r.searchBudget)
	for {
		done, err := r.searchOneSlice(ctx, sc)
		if err != nil || done {
			return err
		}
		if time.Now().After(deadline) {
			l.StoppedAt = &sc.next
			return nil
		}
	}
}

// searchOneSlice searches for one slice of time. Searches queue for each, so that a quick one passes slow
// ones and none waits out the budgets of others.
func (r *Reader) searchOneSlice(ctx context.Context, sc *scan) (done bool, err error) {
	if err := r.searches.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer r.searches.Release(1)
	err = r.log.View(func(s *runlog.Snapshot) error {
		done = sc.advance(s, time.Now().Add(r.searchSlice))
		return nil
	})
	return done, err
}

// A scan is a search under way.
type scan struct {
	needle  *needle
	words   [][]byte
	reader  runlog.WordReader
	passes  filter.Predicate[candidate]
	listing *listing
	buffer  []byte
	// endsWhenFull is set if the matches beyond the page need not be counted.
	endsWhenFull bool
	// readAhead has the runs further on that have been read already, by their Order, which a write changes.
	readAhead map[uint64]outcome
	// next is where the scan goes on.
	next Position
	// unclocked is the bytes read since the clock was last looked at.
	unclocked int
}

// A scan looks at the clock after every clockEvery bytes, with summaryCost for each run that it passes.
const clockEvery, summaryCost = 64 << 10, 128

// advance searches until the given time, and reports whether it has reached the end.
func (sc *scan) advance(s *runlog.Snapshot, until time.Time) (done bool) {
	for run, from := range sc.next.runs(s) {
		if sc.endsWhenFull && sc.listing.full {
			break
		}
		stopsAt := func(seq int) bool { return sc.stopsAt(run, seq, until) }
		if stopsAt(from) {
			return false
		}
		sc.unclocked += summaryCost
		if !sc.passes(candidate{run, s}) {
			continue
		}
		result, wasRead := sc.readAhead[run.Order]
		delete(sc.readAhead, run.Order)
		if !wasRead {
			result = sc.read(s, run, from, stopsAt)
		}
		if result == outOfTime {
			return false
		}
		if result == matches {
			sc.listing.add(s, run)
		}
		if !wasRead {
			sc.readSealedWith(s, run)
		}
	}
	return true
}

// An outcome is what reading one run has shown.
type outcome uint8

const (
	doesNotMatch outcome = iota
	matches
	outOfTime
)

// read searches a run from an entry on. It asks stopsAt before each entry.
func (sc *scan) read(s *runlog.Snapshot, run *runlog.Summary, from int, stopsAt func(seq int) bool) outcome {
	if sc.words != nil {
		sc.unclocked += int(run.Bytes)
		if !sc.reader.Holds(s, run, sc.words) {
			return doesNotMatch
		}
	}
	if sc.needle.inText(run.ID) {
		return matches
	}
	for e := range s.Entries(run, from, runlog.Any) {
		if stopsAt(e.Seq) {
			return outOfTime
		}
		sc.unclocked += e.Size
		if sc.holds(e) {
			return matches
		}
	}
	return doesNotMatch
}

// readSealedWith reads ahead in the slab that a run has just unpacked. The list is in the order in which runs started and
// a slab in that in which they ended, so otherwise nearly every run would unpack a slab of its own.
func (sc *scan) readSealedWith(s *runlog.Snapshot, run *runlog.Summary) {
	here := Position{Key: appendSortKey(nil, run)}
	for other := range s.SealedWith(run) {
		_, wasRead := sc.readAhead[other.Order]
		if !wasRead && !here.isBehind(other) && sc.passes(candidate{other, s}) {
			sc.readAhead[other.Order] = sc.read(s, other, wire.RunSeq, func(int) bool { return false })
		}
	}
}

// stopsAt reports whether the time is up, and then notes this entry as the next to read.
func (sc *scan) stopsAt(run *runlog.Summary, seq int, until time.Time) bool {
	if sc.unclocked < clockEvery {
		return false
	}
	sc.unclocked = 0
	if time.Now().Before(until) {
		return false
	}
	sc.next = Position{Key: appendSortKey(nil, run), Seq: seq}
	return true
}

func (sc *scan) holds(e runlog.Entry) bool {
	if !e.Intact() {
		return false
	}
	whole := e.Using(&sc.buffer).Masked()
	return sc.needle.inEntry(bytes.TrimPrefix(whole, []byte(wire.EntryMagic)), e.Seq == wire.RunSeq)
}
