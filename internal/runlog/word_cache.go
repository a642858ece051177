package runlog

import (
	"slices"
	"sync"
	"time"
)

const (
	// maxCachedWords bounds a WordCache to 16 MiB. A run counts for runOverhead words more than it has.
	maxCachedWords, runOverhead = 4 << 20, 20
	// maxCachedRun is the size above which a run is not worth holding in memory to tell its words.
	maxCachedRun = 1 << 20
	// refillAfter keeps a cache that is too small for all runs from being emptied by every query.
	refillAfter = time.Minute
)

// A WordCache remembers the words of open runs that lie quiet, as waiting and stalled ones do. They are never
// sealed, so every lookup of words would read them again. It is safe for concurrent use, with one Log.
type WordCache struct {
	mu sync.Mutex
	// prefixes has a run's sorted term prefixes under its Order, which any write changes.
	prefixes  map[uint64][]uint32
	words     int
	emptiedAt time.Time
}

// RulesOut reports whether the run is known to lack one of these folded words.
func (c *WordCache) RulesOut(run *Summary, words [][]byte) bool {
	if len(words) == 0 {
		return false
	}
	c.mu.Lock()
	prefixes, known := c.prefixes[run.Order]
	c.mu.Unlock()
	return known && slices.ContainsFunc(words, func(word []byte) bool {
		_, found := slices.BinarySearch(prefixes, WordTerm(word).prefix())
		return !found
	})
}

// Learn reads a run's words, if it is one that the cache is for and there is room.
func (c *WordCache) Learn(s *Snapshot, run *Summary, reader *WordReader) {
	isQuiet := s.Now.Sub(time.UnixMilli(run.WrittenAt)) >= SealAfter
	if !run.Open() || !isQuiet || run.Bytes > maxCachedRun || !c.wants(run.Order, s.Now) {
		return
	}
	var prefixes []uint32
	for word := range reader.words(s, run, nil) {
		prefixes = append(prefixes, WordTerm(word).prefix())
	}
	slices.Sort(prefixes)
	prefixes = slices.Clone(slices.Compact(prefixes))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prefixes[run.Order] = prefixes
	c.words += len(prefixes) + runOverhead
}

func (c *WordCache) wants(order uint64, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.prefixes == nil || c.words >= maxCachedWords && now.Sub(c.emptiedAt) >= refillAfter {
		c.prefixes, c.words, c.emptiedAt = map[uint64][]uint32{}, 0, now
	}
	_, known := c.prefixes[order]
	return !known && c.words < maxCachedWords
}
