package commit

import (
	"strings"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/commit/source"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A batch is the items of one transaction, and the announcements that they complete.
type batch struct {
	feed *Feed
	// all is the whole group, which the announcements index.
	all, items    []item
	announcements []announcement
	// prepared is set once checking is done.
	checking sync.WaitGroup
	prepared runlog.Prepared
	// read has the values of the items, and clears them from Valkey after the fsync.
	read *source.Batch
	// announcedAt is the time of the group's last message.
	announcedAt time.Time
	// repeats says that the group begins with a message that was applied before a crash.
	repeats bool
	// listed are the malformed fields that need no further look in this transaction.
	listed []string
}

// checkInlineBytes is less work than handing it to another goroutine.
const checkInlineBytes = 64 << 10

// startChecking parses and prepares the values while Valkey answers for the next batch.
func (b *batch) startChecking() {
	if b.read.Bytes <= checkInlineBytes {
		b.check()
	} else {
		b.checking.Go(b.check)
	}
}

func (b *batch) check() {
	for i := range b.items {
		it, read := &b.items[i], &b.read.Values[i]
		it.reason = read.Reason
		switch {
		case it.reason != "":
		case it.pack != nil:
			it.unpack(read.Raw)
		default:
			it.check(read.Raw)
		}
		// Only a single key's value is needed again, to compare before it is deleted.
		read.Raw = it.Raw
	}
	b.prepared = runlog.Prepare(b.values())
}

func (it *item) check(raw string) {
	it.Raw = raw
	switch {
	case len(strings.TrimPrefix(raw, wire.EntryMagic)) > wire.MaxEntrySize:
		it.Raw, it.reason = "", wire.ReasonTooLarge
	case !it.Parse():
		it.Raw, it.reason = "", wire.ReasonBadEntry
	}
}

// entries yields the single keys and the lines of the packs, in the order in which they take effect.
func (b *batch) entries(yield func(*item) bool) {
	for i := range b.items {
		entries := b.items[i : i+1]
		if p := b.items[i].pack; p != nil {
			entries = p.lines
		}
		for j := range entries {
			if !yield(&entries[j]) {
				return
			}
		}
	}
}

func (b *batch) apply(tx *consumer.Tx) error {
	b.checking.Wait()
	var stored runlog.Stored
	var read int
	err := b.feed.config.Log.Write(tx.Tx, func(w *runlog.Writer) {
		w.AnnouncedAt = b.announcedAt.UnixMilli()
		if b.passOverStoredPacks(w.Snapshot) {
			b.prepared = runlog.Prepare(b.values())
		}
		stored = w.PutPrepared(b.prepared)
		if stored.Erased > 0 {
			b.noteErased(w)
		}
		read = b.noteStored()
		b.excuseCleared(w.Snapshot)
		b.settlePacks(w)
	})
	if err != nil {
		return err
	}
	tx.OnCommit(func() {
		b.feed.entries.Add(float64(read))
		b.feed.config.Stored(stored)
	})
	b.selectToClear()
	return tx.Each(func(i int, m *consumer.Message) (any, error) { return b.outcome(tx, m, b.announcements[i]) })
}

// values returns what the log is to be told of the entries.
func (b *batch) values() []*runlog.Value {
	count := 0
	for range b.entries {
		count++
	}
	values := make([]*runlog.Value, 0, count)
	for it := range b.entries {
		switch {
		case it.storedBefore:
		case it.reason == "":
			values = append(values, &it.Value)
		case it.reason == wire.ReasonBadEntry || it.reason == wire.ReasonTooLarge:
			it.Refused = it.reason
			values = append(values, &it.Value)
		case it.reason == wire.ReasonMissing && it.Key.Seq == wire.RunSeq:
			values = append(values, &it.Value)
		}
	}
	return values
}

// noteErased counts the entries of erased runs as committed, whatever they hold. It leaves to a sweep of Valkey
// those that clearing will not reach: a refused value, which is not kept to compare, and a line of a pack that stays.
func (b *batch) noteErased(w *runlog.Writer) {
	for i := range b.items {
		it := &b.items[i]
		lingers := it.Erased && it.Refused != ""
		if it.Erased {
			it.reason = ""
		}
		if it.pack != nil {
			anyErased, stays := false, b.feed.config.KeepCache || it.pack.result.failedCount > 0
			for j := range it.pack.lines {
				line := &it.pack.lines[j]
				if line.Erased {
					anyErased, line.reason = true, ""
				}
				stays = stays || line.reason != "" || line.RunDamaged
			}
			lingers = anyErased && stays
		}
		if lingers {
			w.WantSweep()
		}
	}
}

// noteStored keeps what the outcomes need of the values, and counts those that were read and stored.
func (b *batch) noteStored() (stored int) {
	for it := range b.entries {
		switch {
		case it.RunDamaged:
			it.reason = wire.ReasonDamaged
		case it.Raw != "" && !it.Erased && !it.storedBefore:
			it.malformed = it.Malformed
			stored++
		}
	}
	return stored
}

// excuseCleared counts a key that is gone from Valkey as committed if the store holds it closed, or its run
// was erased.
func (b *batch) excuseCleared(s *runlog.Snapshot) {
	runs := map[string]*runlog.Summary{}
	for i := range b.items {
		it := &b.items[i]
		if it.reason != wire.ReasonMissing || it.pack != nil {
			continue
		}
		run, known := runs[it.Key.ExecutionID]
		if !known {
			run = s.Run([]byte(it.Key.ExecutionID))
			runs[it.Key.ExecutionID] = run
		}
		if run == nil {
			if s.IsErased(it.Key.ExecutionID) {
				it.reason = ""
			}
			continue
		}
		if e, ok := s.Entry(run, it.Key.Seq); ok && e.Flags&runlog.Closed != 0 {
			it.reason = ""
		}
	}
}

// selectToClear lets go of all values but those to delete from Valkey, since the items live as long
// as the whole group.
func (b *batch) selectToClear() {
	b.read.Select(func(i int) bool {
		it := &b.items[i]
		switch {
		case it.Erased:
			return it.Raw != ""
		case b.feed.config.KeepCache || it.reason != "":
			return false
		case it.pack != nil:
			return it.pack.result.failedCount == 0
		}
		return it.Flags&runlog.Closed != 0
	})
	b.prepared = runlog.Prepared{}
	for i := range b.items {
		b.items[i].Value = runlog.Value{}
	}
}
