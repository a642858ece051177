package store

import (
	"bytes"
	"iter"
)

// Pointers to pages have no checksums, and a flipped bit in one may lead to another page that is sound in itself.

// belongs reports whether a sound node is the one that was pointed at. firstKey is nil for the root of a bucket.
func (s *survey) belongs(b *surveyedBucket, n node, firstKey []byte) bool {
	switch {
	case n.count() == 0:
		// Any other empty bucket lies inside the root's leaf.
		return b.isRoot() && firstKey == nil
	case firstKey != nil:
		return bytes.Equal(n.firstKey(), firstKey) && !s.isOutdatedCopy(n)
	case b.isRoot() || s.free == nil:
		return true
	}
	// No key vouches for the root of a bucket, so a free page is taken for an outdated one.
	return !s.free[n.id()] && !s.liesBelowANeighbour(n)
}

// isOutdatedCopy reports whether a child is an earlier copy of the right one, which starts with the same key.
// That it is listed as free proves no such thing, since the list may be what is damaged.
func (s *survey) isOutdatedCopy(n node) bool {
	if s.free == nil || !s.free[n.id()] {
		return false
	}
	freeEarlier, _, err := s.asOfEarlier().readFreelist()
	if err == nil && n.id() < uint64(len(freeEarlier)) && !freeEarlier[n.id()] {
		return false
	}
	for other := range s.neighbours(n) {
		if bytes.Equal(other.firstKey(), n.firstKey()) {
			return true
		}
	}
	return false
}

// maxDepth is more levels than any tree has. It ends a search among damaged pages.
const maxDepth = 16

// liesBelowANeighbour reports whether what was taken for a root is only a part of the right one's tree.
func (s *survey) liesBelowANeighbour(n node) bool {
	for above := range s.neighbours(n) {
		for depth := 0; depth < maxDepth && above != nil && above.kind() == branchPage; depth++ {
			child := above.childFor(n.firstKey())
			if child == n.id() {
				return true
			}
			above, _ = s.readNode(nil, child)
		}
	}
	return false
}

// neighbours yields the sound nodes whose ids differ from this one's in one bit, unless they are free or claimed.
func (s *survey) neighbours(n node) iter.Seq[node] {
	return func(yield func(node) bool) {
		for bit := uint64(1); bit < s.pages; bit <<= 1 {
			id := n.id() ^ bit
			other, err := s.readNode(nil, id)
			if err == nil && !s.free[id] && !s.used[id] && !yield(other) {
				return
			}
		}
	}
}

// firstKey is nil for an empty node.
func (n node) firstKey() []byte {
	if n.count() == 0 {
		return nil
	}
	return n.key(n.element(0, n.kind()))
}

// childFor returns the child of a branch under which a key would lie, or zero.
func (n node) childFor(key []byte) (child uint64) {
	for i := range n.count() {
		e := n.element(i, branchPage)
		if bytes.Compare(n.key(e), key) <= 0 {
			child = e.child
		}
	}
	return child
}
