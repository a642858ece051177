package projection

import (
	"bytes"
	"iter"
	"math/bits"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A cohort is the records of a range of serials. The index holds their references side by side, so
// a load changes the pages of one cohort and not those of the whole index, whatever its values.
type cohort byte

// cohort puts 1<<sizeBits records in each of the first eight, and adds only four whenever the serials
// double, since a search for dependants looks into all of them.
func (n serial) cohort(sizeBits int) cohort {
	shift := max(bits.Len64(uint64(n))-3, sizeBits)
	return cohort(4*(shift-sizeBits) + int(n>>shift))
}

// A place is a cohort and a key in it. Places sort by cohort.
type place string

func (c cohort) place(key string) place { return place(append([]byte{byte(c)}, key...)) }

// dependants yields, from beyond a place on, the records that refer to a value. The prefix is the
// value's in the first cohort.
func dependants(c *bolt.Cursor, prefix []byte, after place) iter.Seq2[cohort, string] {
	return func(yield func(cohort, string) bool) {
		prefix, written := slices.Clip(bytes.Clone(prefix)), ""
		if after != "" {
			prefix[ordinalSize], written = after[0], string(after[1:])
		}
		for ; ; written = "" {
			k, _ := c.Seek(append(prefix, written...))
			for ; bytes.HasPrefix(k, prefix); k, _ = c.Next() {
				if key := text(k[len(prefix):]); key != written && !yield(cohort(prefix[ordinalSize]), key) {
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

func hasDependants(c *bolt.Cursor, prefix []byte) bool {
	for range dependants(c, prefix, "") {
		return true
	}
	return false
}
