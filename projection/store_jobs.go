package projection

import (
	"errors"
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// keptJobs is how many finished jobs the status shows.
	keptJobs = 100
	noLimit  = -1
)

// A job walks a table with a cursor and puts a page of keys at a time on the queue.
type job struct {
	wire.Job
	Number uint64
	Table  ordinal
	// After is the last key that was queued, and Walked is how many were.
	After  string
	Walked int
	AtEnd  bool
	// Awaits is the queue item that must be in Valkey before the job goes on.
	Awaits uint64
	// Outdated means that the definition has gained something since the walk began.
	Outdated bool
	// Strays is set until a sweep has searched Valkey for a repair, which it does beside the walk.
	Strays *sweepTicket
}

func (j *job) id() wire.DictionaryID {
	return wire.DictionaryID{Bundle: j.Bundle, Dictionary: j.Dictionary}
}

func runningJobs(tx *bolt.Tx) ([]*job, error) {
	return readAll[*job](store.BucketOf(tx, jobsBucket), "", noLimit)
}

// runningPass returns the job, other than a drop, that is walking a dictionary, or nil.
func (ed *edit) runningPass(id wire.DictionaryID) (*job, error) {
	jobs, err := runningJobs(ed.tx)
	at := slices.IndexFunc(jobs, func(j *job) bool { return j.id() == id && j.Kind != wire.JobDrop })
	if at >= 0 {
		return jobs[at], nil
	}
	return nil, err
}

func (ed *edit) newJob(d *dictionary, kind string) (*job, error) {
	number, err := store.BucketOf(ed.tx, jobsBucket).NextSequence()
	return &job{Number: number, Table: d.Table, Job: wire.Job{
		ID: strconv.FormatUint(number, 10), Kind: kind, Bundle: d.id.Bundle, Dictionary: d.id.Dictionary,
		State: wire.Running, Total: int(readTally(ed.tx, d.Table).records), StartedAt: ed.now.UTC(),
	}}, err
}

// startPass has every record of d indexed and written anew. A pass that is running starts over.
func (ed *edit) startPass(d *dictionary, kind string) (*wire.Job, error) {
	running, err := ed.runningPass(d.id)
	if err != nil {
		return nil, err
	}
	return ed.startPassOver(running, d, kind)
}

// repairAll starts a repair of every dictionary that is in Valkey, and not foreign.
func (ed *edit) repairAll() error {
	jobs, jobsErr := runningJobs(ed.tx)
	foreigners, err := ed.foreigners()
	if err := errors.Join(jobsErr, err); err != nil {
		return err
	}
	running := map[wire.DictionaryID]*job{}
	for _, j := range jobs {
		if j.Kind != wire.JobDrop {
			running[j.id()] = j
		}
	}
	for _, d := range ed.all {
		if _, isForeign := foreigners[d.id]; isForeign || !d.inValkey() && running[d.id] == nil {
			continue
		}
		if _, err := ed.startPassOver(running[d.id], d, wire.JobRepair); err != nil {
			return err
		}
	}
	return nil
}

// startPassOver is startPass with the running pass, or nil, at hand.
func (ed *edit) startPassOver(j *job, d *dictionary, kind string) (_ *wire.Job, err error) {
	if j == nil {
		if j, err = ed.newJob(d, kind); err != nil {
			return nil, err
		}
	}
	j.Table, j.After, j.Walked, j.Processed, j.AtEnd, j.Outdated = d.Table, "", 0, 0, false, false
	j.Total = int(readTally(ed.tx, d.Table).records)
	if kind == wire.JobRepair {
		latest, err := ed.sweep()
		if err != nil {
			return nil, err
		}
		j.Kind, j.Strays = kind, &sweepTicket{latest.Number + 1}
	}
	return &j.Job, ed.saveJob(j)
}

// outdatePass keeps a running pass from counting as the backfill that d now needs.
func (ed *edit) outdatePass(d *dictionary) error {
	j, err := ed.runningPass(d.id)
	if j == nil {
		return err
	}
	j.Outdated = true
	return ed.saveJob(j)
}

func (ed *edit) startDrop(d *dictionary) (*wire.Job, error) {
	j, err := ed.newJob(d, wire.JobDrop)
	if err != nil {
		return nil, err
	}
	pass, err := ed.runningPass(d.id)
	if pass != nil {
		j.Strays = pass.Strays
		err = ed.endJob(pass, wire.JobCancelled)
	}
	if err != nil {
		return nil, err
	}
	return &j.Job, ed.saveJob(j)
}

func (ed *edit) saveJob(j *job) error {
	ed.announce(j.Job)
	return store.PutJSON(store.BucketOf(ed.tx, jobsBucket), store.Uint64Key(j.Number), j)
}

func (ed *edit) announce(j wire.Job) {
	if e := ed.engine; e.caughtUp() {
		ed.tx.OnCommit(func() { e.config.Announce(j) })
	}
}

func (ed *edit) endJob(j *job, state string) error {
	j.State, j.FinishedAt = state, new(ed.now.UTC())
	ed.announce(j.Job)
	finished := store.BucketOf(ed.tx, finishedBucket)
	n, err := finished.NextSequence()
	if err != nil {
		return err
	}
	if err := store.PutJSON(finished, store.Uint64Key(n), j.Job); err != nil {
		return err
	}
	if err := finished.Delete(store.Uint64Key(n - keptJobs)); err != nil {
		return err
	}
	return store.BucketOf(ed.tx, jobsBucket).Delete(store.Uint64Key(j.Number))
}

// finishJob ends a job whose every key is in Valkey, and clears the dictionary's need for a
// backfill and its retired locales where the job has dealt with them.
func (ed *edit) finishJob(j *job) error {
	j.Total = j.Processed
	if err := ed.endJob(j, wire.Done); err != nil {
		return err
	}
	d := ed.byName[j.id()]
	next := d.state
	if j.Kind != wire.JobDrop && !j.Outdated {
		next.BackfillNeeded = false
	}
	if len(next.RetiredLocales) > 0 {
		others, err := runningJobs(ed.tx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(others, func(other *job) bool { return other.id() == d.id }) {
			next.RetiredLocales = nil
		}
	}
	if next.BackfillNeeded == d.BackfillNeeded && len(next.RetiredLocales) == len(d.RetiredLocales) {
		return nil
	}
	return ed.save(next)
}
