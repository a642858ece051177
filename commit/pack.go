package commit

import (
	"slices"
	"strings"
	"sync"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// orderStep is the distance between the Order of one announced key and the next. It is more than a pack can
// have entries, which take the numbers in between.
const orderStep = 1 << 20

// shortLineBytes bounds the room that is set aside for a pack's lines, which may all be blank.
const shortLineBytes = 100

// A pack is what an item holds that names one.
type pack struct {
	// lines are let go of once they are stored, and counted in result.
	lines  []item
	result tally
}

// spareLines are empty slices. Made anew, the lines of packs would be an eighth of all garbage.
var spareLines = sync.Pool{New: func() any { return new([]item) }}

func (p *pack) releaseLines() {
	clear(p.lines)
	spareLines.Put(new(p.lines[:0]))
	p.lines = nil
}

// unpack checks the lines of a pack as single values are checked. A line without a key fails under the pack's.
func (it *item) unpack(raw string) {
	if len(raw) > wire.MaxPackSize {
		it.reason = wire.ReasonTooLarge
		return
	}
	p := it.pack
	p.lines = slices.Grow(*spareLines.Get().(*[]item), min(strings.Count(raw, "\n"), len(raw)/shortLineBytes)+1)
	badKeys, unreadable := 0, false
	for read := range wire.PackLines(raw) {
		key, valid := wire.ParseKey(read.Key)
		switch {
		case read.Unreadable:
			unreadable = true
		case valid:
			p.lines = append(p.lines, item{name: read.Key, Value: runlog.Value{Key: key, Order: it.Order + len(p.lines)}})
			p.lines[len(p.lines)-1].check(read.Entry)
		case badKeys < wire.MaxOutcomeList:
			badKeys++
			p.lines = append(p.lines, item{name: read.Key, reason: wire.ReasonBadKey})
		default:
			// No outcome lists this one, and a pack could hold a million of them.
			p.result.countFailed(wire.ReasonBadKey, 1)
		}
	}
	if unreadable || len(p.lines) == 0 {
		p.result.add(&item{name: it.name, reason: wire.ReasonBadEntry})
	}
}

// passOverStoredPacks keeps a pack from taking effect twice, which would undo the later packs that have left
// Valkey. It is still there if a line was refused, even one that an erasure has taken out since, or if a
// crash has cut its deletion short.
// It reports whether it found such a pack.
func (b *batch) passOverStoredPacks(s *runlog.Snapshot) (found bool) {
	if b.feed.config.KeepCache {
		// The later packs stay too, and follow it again.
		return false
	}
	var repeated []*pack
	var asked []runlog.StoredPack
	for i := range b.items {
		switch it := &b.items[i]; {
		case it.pack == nil || len(it.pack.lines) == 0:
		case s.IsKeptPack(it.name):
			it.pack.passOver()
			found = true
		case b.repeats:
			repeated, asked = append(repeated, it.pack), append(asked, runlog.StoredPack{Key: it.name})
		}
	}
	s.RecallPacks(asked)
	for i, p := range repeated {
		if asked[i].Entries > 0 {
			p.passOver()
			found = true
		}
	}
	return found
}

func (p *pack) passOver() {
	for i := range p.lines {
		p.lines[i].storedBefore = true
	}
}

// settlePacks counts the lines of each pack, and has the store remember the packs.
// A pack that is announced again then counts as it did the first time, and not as missing.
func (b *batch) settlePacks(w *runlog.Writer) {
	var whole []runlog.StoredPack
	var missing []*item
	for i := range b.items {
		it := &b.items[i]
		switch {
		case it.pack == nil:
		case it.reason == wire.ReasonMissing:
			missing = append(missing, it)
		case it.reason == "":
			for j := range it.pack.lines {
				it.pack.result.add(&it.pack.lines[j])
			}
			it.pack.releaseLines()
			switch result := &it.pack.result; {
			case result.failedCount == 0:
				whole = append(whole, runlog.StoredPack{Key: it.name, Entries: result.committed})
			case result.byReason[wire.ReasonDamaged] == 0 && !b.feed.config.KeepCache:
				w.RememberKeptPack(it.name)
			}
		}
	}
	w.RememberPacks(whole)
	asked := make([]runlog.StoredPack, len(missing))
	for i, it := range missing {
		asked[i].Key = it.name
	}
	w.RecallPacks(asked)
	for i, it := range missing {
		if asked[i].Entries > 0 {
			it.reason, it.pack.result.committed = "", asked[i].Entries
		}
	}
}

// shownKey is a key as an outcome quotes it. It shares no memory with a pack, which it would keep alive.
func shownKey(name string) string { return strings.Clone(wire.Clip(name, maxShownKey)) }
