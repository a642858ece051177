package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/internal/disk"
)

// FreeBytes is the room that the file takes on the disk for pages which later transactions can use again.
func (db *DB) FreeBytes() int64 {
	size := db.Size()
	db.swapping.RLock()
	defer db.swapping.RUnlock()
	if db.Err() != nil {
		return 0
	}
	stats := db.bolt.Stats()
	pages := stats.FreePageN
	if stats.OpenTxN == 0 {
		// Pages that the last transaction let go of wait only for readers.
		pages += stats.PendingPageN
	}
	free := int64(pages) * int64(db.pageSize)
	taken, err := disk.Taken(db.file)
	if err != nil {
		return free
	}
	holes := max(0, size-taken)
	return max(0, free-holes)
}

const (
	// Free pages are returned once they take this much, and a sixteenth of the file. Fewer are soon used again.
	minReturnedBytes = 8 << 20
	// holesAtOnce keeps a writer from waiting more than some milliseconds, and it gets holePause for its turn.
	holesAtOnce, holePause = 128, 2 * time.Millisecond
	// maxReadersMet ends an attempt that finds the store being read time after time.
	maxReadersMet = 50
)

var errBeingRead = errors.New("the store is being read")

// ReturnFreePages gives the room of the free pages back to the file system, if they are many and it takes them.
// The file keeps its size, and can use them again. A long reader leaves the rest to the next call.
// It is for one goroutine.
func (db *DB) ReturnFreePages(ctx context.Context) (err error) {
	free := db.FreeBytes()
	db.unreturnedBytes = min(db.unreturnedBytes, free)
	if free-db.unreturnedBytes < max(minReturnedBytes, db.Size()/16) {
		return nil
	}
	for page, readersMet := 0, 0; readersMet < maxReadersMet && retry.Pause(ctx, holePause) == nil; {
		page, err = db.punchHoles(page)
		switch {
		case errors.Is(err, errBeingRead):
			readersMet++
		case errors.Is(err, errors.ErrUnsupported), err == nil && page == 0:
			db.unreturnedBytes = db.FreeBytes()
			return nil
		case err != nil:
			return fmt.Errorf("return the free pages of %s.db: %w", db.Name(), err)
		}
	}
	return nil
}

// punchHoles returns some free pages, from a page on. next is the page to go on from, or zero at the end.
func (db *DB) punchHoles(from int) (next int, err error) {
	db.writing.Lock()
	defer db.writing.Unlock()
	if err := db.Err(); err != nil {
		return 0, err
	}
	// A reader that is under way may need free pages. One that comes after this sees the latest transaction, which does not.
	if !db.swapping.TryLock() {
		return from, errBeingRead
	}
	db.swapping.Unlock()

	unused, err := unusedPages(db)
	if err != nil {
		return 0, err
	}
	pageSize := int64(db.pageSize)
	for range holesAtOnce {
		for from < len(unused) && !unused[from] {
			from++
		}
		if from >= len(unused) {
			return 0, nil
		}
		start := from
		for from < len(unused) && unused[from] {
			from++
		}
		if err := disk.PunchHole(db.file, int64(start)*pageSize, int64(from-start)*pageSize); err != nil {
			return 0, err
		}
	}
	return from, nil
}

// unusedPages marks the pages that are free as of both meta pages. A repair falls back on the earlier one.
func unusedPages(db *DB) ([]bool, error) {
	latest, err := openPages(db.file)
	if err != nil {
		return nil, err
	}
	unused, _, err := latest.asOfEarlier().readFreelist()
	free, _, latestErr := latest.readFreelist()
	if err := cmp.Or(err, latestErr); err != nil {
		return nil, err
	}
	for page := range unused {
		unused[page] = unused[page] && free[page]
	}
	return unused, nil
}
