package logread

import (
	"slices"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/internal/runlog"
)

const (
	// An outline that reads fewer nodes than minCachedCost is as cheap as a page.
	minCachedCost = 256
	// maxCachedCost bounds the outlines that are kept beside the newest, at about 200 bytes a node.
	maxCachedCost = 100_000
	// reuseFactor is how many times longer than it took to make an outline the later pages of a
	// growing tree may use it. So reading all of them spends little on outlines.
	reuseFactor = 5
)

// An outlineCache keeps the outlines of trees with many children, so that not every page reads
// all their delegating nodes again.
type outlineCache struct {
	mu sync.Mutex
	// kept has the most recently used last.
	kept []keptOutline
}

type keptOutline struct {
	*outline
	// order is the last write that the outline is known to reflect.
	order         uint64
	trimmed       uint64
	reusableUntil time.Time
}

// get returns the outline of a run's tree. With mayLag, it may be one that misses the latest writes.
func (c *outlineCache) get(s *runlog.Snapshot, root *runlog.Summary, mayLag bool) (o *outline, lags bool) {
	kept, found := c.find(root.ID)
	switch {
	case found && kept.isCurrent(s):
	case found && mayLag && time.Now().Before(kept.reusableUntil):
		return kept.outline, true
	default:
		start := time.Now()
		kept.outline, kept.trimmed = newOutline(s, root), s.Trimmed()
		kept.reusableUntil = time.Now().Add(reuseFactor * time.Since(start))
	}
	kept.order = s.LastOrder()
	if kept.cost >= minCachedCost {
		c.keep(kept)
	}
	return kept.outline, false
}

func (c *outlineCache) find(id []byte) (keptOutline, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, kept := range c.kept {
		if kept.root.id == string(id) {
			return kept, true
		}
	}
	return keptOutline{}, false
}

func (c *outlineCache) keep(kept keptOutline) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.kept, func(old keptOutline) bool { return old.root.id == kept.root.id }); i >= 0 {
		// A cursor must never meet an older outline than the one that it came from.
		if c.kept[i].order > kept.order {
			return
		}
		c.kept = slices.Delete(c.kept, i, i+1)
	}
	first := len(c.kept)
	for room := maxCachedCost; first > 0 && c.kept[first-1].cost <= room; first-- {
		room -= c.kept[first-1].cost
	}
	c.kept = append(slices.Delete(c.kept, 0, first), kept)
}

// isCurrent reports whether nothing has happened to the tree since. It gives up once finding out
// costs more than a new outline.
func (k keptOutline) isCurrent(s *runlog.Snapshot) bool {
	if k.order > s.LastOrder() || k.trimmed != s.Trimmed() {
		return false
	}
	checked := 0
	for run := s.WrittenAfter(k.order); run != nil; run = s.WrittenAfter(run.Order) {
		_, named := k.branches[string(run.ID)]
		checked++
		if named || k.branches[string(run.Parent)] != nil || checked > k.cost {
			return false
		}
	}
	return !slices.ContainsFunc(k.adopted, func(id string) bool { return s.Run([]byte(id)) == nil })
}
