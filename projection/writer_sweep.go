package projection

import (
	"context"
	"encoding/json"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// sweepTime is how much of a batch the sweep may take.
const sweepTime = 50 * time.Millisecond

var sweepKey = []byte("sweep")

// A sweep is one search of Valkey for the strays of all the repairs that waited when it began.
type sweep struct {
	Number uint64
	// Cursor is nil once the sweep is over.
	Cursor *strayCursor
}

// A sweepTicket is a repair's place in a sweep: any with at least this number serves it.
type sweepTicket struct{ Sweep uint64 }

func (s sweep) serves(j *job) bool { return j.Strays != nil && j.Strays.Sweep <= s.Number }

func (s snapshot) sweep() (current sweep, err error) {
	if raw := store.BucketOf(s.tx, writerBucket).Get(sweepKey); raw != nil {
		err = json.Unmarshal(raw, &current)
	}
	return current, err
}

// beginSweep starts a sweep if none is under way and a repair waits for one.
func (ed *edit) beginSweep() error {
	current, err := ed.sweep()
	if err != nil || current.Cursor != nil {
		return err
	}
	jobs, err := runningJobs(ed.tx)
	for _, j := range jobs {
		if j.Strays != nil {
			current = sweep{max(current.Number, j.Strays.Sweep), &strayCursor{}}
		}
	}
	if err != nil || current.Cursor == nil {
		return err
	}
	return store.PutJSON(store.BucketOf(ed.tx, writerBucket), sweepKey, current)
}

// A sweepStep is how far one batch has taken the sweep.
type sweepStep struct {
	sweep
	removed map[wire.DictionaryID]int
}

// removeStrays removes strays as part of a batch. A record that arrives meanwhile is written in a
// later batch, so it is safe from this one.
func (b *writeBatch) removeStrays(ctx context.Context, jobs []*job) error {
	current, err := b.sweep()
	if err != nil || current.Cursor == nil {
		return err
	}
	var among []*dictionary
	for _, j := range jobs {
		if current.serves(j) && b.writer.owned[j.id()] {
			among = append(among, b.byName[j.id()])
		}
	}
	b.swept = &sweepStep{current, map[wire.DictionaryID]int{}}
	return b.writer.searchStrays(ctx, b.snapshot, among, current.Cursor, time.Now().Add(sweepTime), func(s stray) {
		b.swept.removed[s.of.id]++
		if s.inSet == nil {
			b.out.remove(s.key)
		} else {
			b.out.changeSet(*s.inSet, s.member, false)
		}
	})
}

func (ed *edit) saveSweep(step *sweepStep) error {
	if step == nil {
		return nil
	}
	if step.Cursor.done() {
		step.Cursor = nil
	}
	jobs, err := runningJobs(ed.tx)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		if !step.serves(j) || step.Cursor != nil && step.removed[j.id()] == 0 {
			continue
		}
		j.Removed += step.removed[j.id()]
		if step.Cursor == nil {
			j.Strays = nil
		}
		if err := ed.saveJob(j); err != nil {
			return err
		}
	}
	return store.PutJSON(store.BucketOf(ed.tx, writerBucket), sweepKey, step.sweep)
}
