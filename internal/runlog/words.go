package runlog

import (
	"bytes"
	"iter"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/textfold"
)

// SearchedValues yields the JSON in which a search looks, of each of an entry's fields. It leaves out times
// and states, and the id and seq, for which the key counts.
func SearchedValues(entry []byte, ofRun bool) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for name, value := range wire.Fields(entry) {
			if value[0] == 'n' || !isSearched(name, ofRun) {
				continue
			}
			if value[0] == '"' {
				value = value[1 : len(value)-1]
			}
			if !yield(value) {
				return
			}
		}
	}
}

func isSearched(field string, ofRun bool) bool {
	switch field {
	case "startedAt", "endedAt", "wakeAt":
		return false
	case "status", "id":
		return !ofRun
	case "state", "seq":
		return ofRun
	}
	return true
}

// A WordReader reads the words of runs, and reuses its memory. It is not safe for concurrent use.
type WordReader struct{ folded, block []byte }

// words yields the folded words of a run's id and entries as they are served, so none of a masked value or
// a damaged entry. It passes over the entries for which wanted, if it is not nil, is false.
func (r *WordReader) words(s *Snapshot, run *Summary, wanted func(entry []byte) bool) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		r.folded = textfold.Append(r.folded[:0], run.ID)
		for word := range textfold.Words(r.folded) {
			if !yield(word) {
				return
			}
		}
		for e := range s.Entries(run, wire.RunSeq, Any) {
			if !e.Intact() {
				continue
			}
			entry := bytes.TrimPrefix(e.Using(&r.block).Masked(), []byte(wire.EntryMagic))
			if len(entry) == 0 || wanted != nil && !wanted(entry) {
				continue
			}
			r.folded = r.folded[:0]
			for value := range SearchedValues(entry, e.Seq == wire.RunSeq) {
				r.folded, _ = textfold.AppendJSON(r.folded, value, len(value))
				r.folded = append(r.folded, ' ')
			}
			for word := range textfold.Words(r.folded) {
				if !yield(word) {
					return
				}
			}
		}
	}
}

// Holds reports whether a run holds each of these folded words, in any of its entries. It reads them to find out.
func (r *WordReader) Holds(s *Snapshot, run *Summary, words [][]byte) bool {
	missing := slices.Clone(words)
	// Most entries are ruled out without parsing them.
	mayHoldOne := func(entry []byte) bool {
		r.folded, _ = textfold.AppendJSON(r.folded[:0], entry, len(entry))
		return slices.ContainsFunc(missing, func(word []byte) bool { return bytes.Contains(r.folded, word) })
	}
	for word := range r.words(s, run, mayHoldOne) {
		missing = slices.DeleteFunc(missing, func(other []byte) bool { return bytes.Equal(word, other) })
		if len(missing) == 0 {
			return true
		}
	}
	return false
}
