package projection

import (
	"bytes"
	"iter"
	"math/bits"
	"slices"

	"github.com/rp-dag/rp-dag/internal/store"
)

// A segment is the part of an index that covers one range of serials. New records all fall into the
// newest segment, so a load changes only that segment's pages, whatever values it refers to.
type segment byte

// segment returns the segment of a record. The first eight hold 1<<sizeBits records each. After those
// there are only four more each time the table doubles, since a search for dependants visits them all.
func (n serial) segment(sizeBits int) segment {
	shift := max(bits.Len64(uint64(n))-3, sizeBits)
	return segment(4*(shift-sizeBits) + int(n>>shift))
}

// An indexPosition is a segment and a record key in it. Positions sort by segment first.
type indexPosition string

func (c segment) position(key string) indexPosition {
	return indexPosition(append([]byte{byte(c)}, key...))
}

// dependants yields, from beyond a position on, the records that refer to a value. The prefix is the
// value's in the first segment.
func dependants(c *store.Cursor, prefix []byte, after indexPosition) iter.Seq2[segment, string] {
	return func(yield func(segment, string) bool) {
		prefix, written := slices.Clip(bytes.Clone(prefix)), ""
		if after != "" {
			prefix[ordinalSize], written = after[0], string(after[1:])
		}
		for ; ; written = "" {
			k, _ := c.Seek(append(prefix, written...))
			for ; bytes.HasPrefix(k, prefix); k, _ = c.Next() {
				key := text(k[len(prefix):])
				if key != written && !yield(segment(prefix[ordinalSize]), key) {
					return
				}
			}
			if !bytes.HasPrefix(k, prefix[:ordinalSize]) {
				return
			}
			prefix[ordinalSize] = max(prefix[ordinalSize]+1, k[ordinalSize])
		}
	}
}

func hasDependants(c *store.Cursor, prefix []byte) bool {
	for range dependants(c, prefix, "") {
		return true
	}
	return false
}
