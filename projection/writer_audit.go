package projection

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	// A slice of the audit compares about this many keys and set members. A round trip counts for at least tripWeight.
	slowSlice, urgentSlice, tripWeight = 1024, 16 << 10, 128
	// slowRest is how many times its own length the writer rests after a slow slice. That keeps the
	// audit under a fiftieth of a core, the worker's and Valkey's time together.
	slowRest = 200
	// longestRest bounds that, since a slice that waited for a busy machine has not used it.
	longestRest = 5 * time.Second
	// passRest comes before each slow pass.
	passRest = 15 * time.Second
	// auditQueue is the longest queue beside which the audit goes on.
	auditQueue = 10_000
)

// A pass compares every record of the dictionaries that the deployment owns with Valkey, and queues those
// that differ. A slow one is always under way or due. An urgent one follows a sign of loss, and does not rest.
type pass struct {
	urgent bool
	// fits is set if Valkey has room for all that the last pass found missing.
	fits  bool
	began time.Time
	// dictionary is the stateKey of the one being compared, and after is the last record of it that was.
	dictionary, after string

	mended   int
	shortage shortage
}

// A drift is a record that Valkey does not hold as it should.
type drift struct {
	id     wire.DictionaryID
	key    string
	serial serial
	// stale is set if readers get a wrong value, which is mended with or without room.
	stale bool
	// bytes is about what Valkey needs for the parts that are missing.
	bytes int64
}

// audit takes the next slice if one is due, and reports whether it left work to do at once.
func (w *writer) audit(ctx context.Context) (busy bool, err error) {
	began := time.Now()
	w.startUrgentPass()
	if w.shardCounters == nil || began.Before(w.auditAt) {
		return false, nil
	}
	if w.pass == nil && !began.Before(w.passAt) {
		// A mark may be lost like any other key.
		w.pass, w.marksRead = &pass{began: began}, false
	}
	var drifts []drift
	var ready, ended bool
	var next pass
	err = w.view(func(s snapshot) error {
		// A job's keys differ until it has come to them.
		job, _ := store.BucketOf(s.tx, jobsBucket).Cursor().First()
		if ready = job == nil && store.Counter(s.tx, countQueued) <= auditQueue; !ready {
			return nil
		}
		if w.pass != nil {
			next = *w.pass
			if drifts, ended, err = w.compareSlice(ctx, s, &next); err != nil {
				return err
			}
		}
		return w.auditStrays(ctx, s)
	})
	if err != nil || !ready {
		return false, err
	}
	if w.pass != nil {
		if err := w.mendDrifts(ctx, &next, drifts); err != nil {
			return false, err
		}
		w.pass = &next
	}
	if ended {
		w.endPass()
	}
	switch {
	case w.pass != nil && w.pass.urgent:
		return true, nil
	case w.pass == nil && w.auditedStrays == nil:
		w.auditAt = w.passAt
	default:
		w.auditAt = time.Now().Add(min(time.Since(began)*slowRest, longestRest))
	}
	return len(drifts) > 0, nil
}

// audited reports whether Valkey should hold a dictionary just as the store renders it.
func (w *writer) audited(d *dictionary) bool {
	return w.owned[d.id] && d.projected() && !d.BackfillNeeded
}

func (w *writer) compareSlice(ctx context.Context, s snapshot, p *pass) (drifts []drift, ended bool, err error) {
	weight := slowSlice
	if p.urgent {
		weight = urgentSlice
	}
	queued, relabelling := s.queuedKeys(), store.Counter(s.tx, countCascades) > 0
	at, _ := slices.BinarySearchFunc(s.all, p.dictionary, func(d *dictionary, key string) int {
		return strings.Compare(stateKey(d.id), key)
	})
	for _, d := range s.all[at:] {
		if stateKey(d.id) != p.dictionary {
			p.dictionary, p.after = stateKey(d.id), ""
		}
		if !w.audited(d) {
			continue
		}
		for r := s.newRenderer(d, d.locales()); ; {
			if weight <= 0 {
				return drifts, false, nil
			}
			expected, records, last := r.expect(p.after, &wire.Findings{})
			if records == 0 {
				break
			}
			err := w.compare(ctx, expected, func(x expectation, how difference) {
				if how == notASet || how == stale && relabelling || queued[d.id][x.record] {
					return
				}
				if n := len(drifts) - 1; n < 0 || drifts[n].key != x.record || drifts[n].id != d.id {
					drifts = append(drifts, drift{id: d.id, key: x.record, serial: x.serial})
				}
				drifts[len(drifts)-1].add(x, how)
			})
			if err != nil {
				return nil, false, err
			}
			p.after, weight = last, weight-max(tripWeight, len(expected))
		}
	}
	return drifts, true, nil
}

// add counts generously what Valkey needs beside the bytes themselves.
func (d *drift) add(x expectation, how difference) {
	switch {
	case how == stale:
		d.stale = true
	case x.member:
		d.bytes += int64(len(x.value)) + 48
	default:
		d.bytes += int64(len(x.key)+len(x.value))*9/8 + 64
	}
}

// queuedKeys are on their way to Valkey, and so no drift.
func (s snapshot) queuedKeys() map[wire.DictionaryID]map[string]bool {
	queued := map[wire.DictionaryID]map[string]bool{}
	for _, raw := range scan(store.BucketOf(s.tx, queueBucket), nil, "") {
		item := decodeQueueItem(raw)
		if queued[item.id] == nil {
			queued[item.id] = map[string]bool{}
		}
		for dirty := range item.all() {
			queued[item.id][dirty.key] = true
		}
	}
	return queued
}

// mendDrifts queues the records for which Valkey has room, and counts the others.
func (w *writer) mendDrifts(ctx context.Context, p *pass, drifts []drift) error {
	if len(drifts) == 0 {
		return nil
	}
	memory, err := w.readMemory(ctx)
	if err != nil {
		return err
	}
	needed := int64(ampleRoom)
	for _, d := range drifts {
		needed += d.bytes
	}
	dirty, mended := map[wire.DictionaryID]dirtyKeys{}, 0
	for _, d := range drifts {
		if d.stale || p.fits || memory.Room >= needed {
			keys := dirty[d.id]
			keys.add(d.serial, d.key, nil)
			dirty[d.id], mended = keys, mended+1
		} else {
			p.shortage.add(d)
		}
	}
	if mended == 0 {
		return nil
	}
	p.mended += mended
	w.metrics.mended.Add(float64(mended))
	return w.update(func(ed *edit) (err error) {
		for id, keys := range dirty {
			err = errors.Join(err, ed.enqueue(ed.byName[id], keys))
		}
		return err
	})
}

// auditStrays takes the search for strays a little further. It has a cursor of its own, since it reads
// all of Valkey's keys and may take far longer than a pass.
func (w *writer) auditStrays(ctx context.Context, s snapshot) error {
	if w.auditedStrays == nil || w.pass != nil && w.pass.urgent {
		return nil
	}
	among := slices.DeleteFunc(slices.Clone(s.all), func(d *dictionary) bool { return !w.audited(d) })
	var strays []stray
	cursor := *w.auditedStrays
	err := w.searchStrays(ctx, s, among, &cursor, time.Now().Add(2*time.Millisecond), func(found stray) {
		strays = append(strays, found)
	})
	if err != nil {
		return err
	}
	results, err := valkeyconn.CallEach(ctx, w.config.Valkey, strays, func(b valkey.Builder, found stray) valkey.Completed {
		if found.inSet != nil {
			return b.Srem().Key(found.key).Member(found.member).Build()
		}
		return b.Del().Key(found.key).Build()
	})
	if err := errors.Join(err, valkeyconn.FirstError(results)); err != nil {
		return err
	}
	if len(strays) > 0 {
		w.metrics.mended.Add(float64(len(strays)))
		w.config.Log.Warn().Int("strays", len(strays)).Msg("removed keys and set members that Valkey should not hold")
	}
	w.auditedStrays = &cursor
	if cursor.done() {
		w.auditedStrays = nil
	}
	return nil
}
