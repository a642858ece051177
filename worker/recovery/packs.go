package recovery

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// A foundPack is a pack in Valkey. It is announced whole or not at all, and to one partition.
type foundPack struct {
	cachedKey
	entries int
	runs    []string
	// needed is set if the pack is to be announced.
	needed bool
	// newer are the packs that rewrite some of its entries.
	newer map[*foundPack]bool
}

// A lastWrite is the entry that a key is left with once all the packs have taken effect.
type lastWrite struct {
	pack   *foundPack
	closed bool
}

// choosePacks returns, oldest first, the packs with an entry that no store has. The newer packs that rewrite
// their entries come with them, or an older value would be left standing.
func (r *recovery) choosePacks(ctx context.Context) ([]*foundPack, error) {
	packs := slices.SortedFunc(maps.Values(r.packs), func(a, b *foundPack) int {
		return cmp.Or(a.written.Compare(b.written), cmp.Compare(a.name, b.name))
	})
	// A hash stands for each key, so that no pack stays in memory.
	last, seed := map[uint64]lastWrite{}, maphash.MakeSeed()
	for i, p := range slices.Backward(packs) {
		entries, err := r.readPack(ctx, p)
		if err != nil {
			return nil, err
		}
		var lasting []cachedKey
		for _, e := range slices.Backward(entries) {
			hash, closed := maphash.String(seed, e.name), e.Flags&runlog.Closed != 0
			later, rewritten := last[hash]
			if rewritten && (later.closed || !closed) {
				p.newer[later.pack] = true
				continue
			}
			last[hash], lasting = lastWrite{p, closed}, append(lasting, e)
		}
		p.needed, err = r.isNeeded(ctx, p, lasting)
		if err != nil {
			return nil, err
		}
		r.Progress("Reading packs", len(packs)-i, len(packs))
	}
	for _, p := range packs {
		for newer := range p.newer {
			newer.needed = newer.needed || p.needed
		}
		if !p.needed {
			r.result.Stored += p.entries
		}
	}
	return slices.DeleteFunc(packs, func(p *foundPack) bool { return !p.needed }), nil
}

// readPack returns the usable entries of a pack, and counts the others.
func (r *recovery) readPack(ctx context.Context, p *foundPack) (entries []cachedKey, err error) {
	raw, err := valkeyconn.Call(ctx, r.valkey, r.valkey.B().Get().Key(p.name).Build())[0].ToString()
	if valkey.IsValkeyNil(err) {
		return nil, nil // a worker has stored it meanwhile
	}
	if err != nil {
		return nil, fmt.Errorf("read from valkey: %w", err)
	}
	runs := map[string]bool{}
	for line := range wire.PackLines(raw) {
		key, valid := wire.ParseKey(line.Key)
		e := cachedKey{Value: runlog.Value{Key: key, Raw: line.Entry}, name: line.Key}
		if !valid || !e.Parse() {
			r.result.Unusable++
			continue
		}
		if !runs[key.ExecutionID] {
			runs[key.ExecutionID], p.runs = true, append(p.runs, strings.Clone(key.ExecutionID))
		}
		r.link(e)
		entries = append(entries, e)
	}
	p.entries, p.newer = len(entries), map[*foundPack]bool{}
	return entries, nil
}

// isNeeded reports whether no store has one of these entries of a pack. One that stayed in Valkey for a refused
// line has taken effect, whatever has become of its entries since.
func (r *recovery) isNeeded(ctx context.Context, p *foundPack, entries []cachedKey) (bool, error) {
	kept, err := r.storedAmong(ctx, []cachedKey{{name: p.name}})
	if err != nil || len(kept) > 0 {
		return false, err
	}
	for len(entries) > 0 {
		n := r.fitRequest(entries)
		stored, err := r.storedAmong(ctx, entries[:n])
		if err != nil || len(stored) < n {
			return true, err
		}
		entries = entries[n:]
	}
	return false, nil
}

// joinPackedRuns keeps the runs of each pack in one partition, as the runtime that wrote it did. It comes after
// all links are known, so that each tree's root is a real one.
func (r *recovery) joinPackedRuns() {
	for _, p := range r.packs {
		for _, id := range p.runs {
			r.trees.join(p.runs[0], id)
		}
	}
}
