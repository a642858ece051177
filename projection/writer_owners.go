package projection

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// handOverPause lets a former owner look at its counter, and stop, before its keys are rewritten.
const handOverPause = 2 * checkEvery

// errUnclaimed means that a dictionary was projected after the writer last looked at the marks.
var errUnclaimed = errors.New("a dictionary's owner is not known yet")

// A claim is one dictionary whose owner is being settled.
type claim struct {
	id wire.DictionaryID
	// known is what the store has of a foreign owner, if isForeign.
	known     foreign
	isForeign bool
	// held is the mark in Valkey, or "".
	held string
}

// settleOwners leaves each dictionary that needs a mark either owned or foreign, and lets go of the others.
func (w *writer) settleOwners(ctx context.Context) error {
	var claims []claim
	var released, forgotten []wire.DictionaryID
	err := w.view(func(s snapshot) error {
		jobs, jobsErr := runningJobs(s.tx)
		foreigners, err := s.foreigners()
		needing := s.needingMarks(jobs)
		for id := range needing {
			known, isForeign := foreigners[id]
			if !w.marksRead || known.TakeOver || !isForeign && !w.owned[id] {
				claims = append(claims, claim{id: id, known: known, isForeign: isForeign})
			}
		}
		// What is still on the queue may have set members to remove.
		if store.Counter(s.tx, countQueued) == 0 {
			needed := func(id wire.DictionaryID) bool { return needing[id] }
			released = slices.DeleteFunc(slices.Collect(maps.Keys(w.owned)), needed)
			forgotten = slices.DeleteFunc(slices.Collect(maps.Keys(foreigners)), needed)
		}
		return errors.Join(jobsErr, err)
	})
	if err == nil && len(claims) > 0 {
		err = w.claim(ctx, claims)
	}
	if err == nil && len(released) > 0 {
		err = w.release(ctx, released)
	}
	if err == nil && len(forgotten) > 0 {
		err = w.update(func(ed *edit) (err error) {
			for _, id := range forgotten {
				err = errors.Join(err, ed.forgetForeign(id))
			}
			return err
		})
	}
	w.marksRead = w.marksRead || err == nil
	return err
}

func (w *writer) readMarks(ctx context.Context, claims []claim) error {
	keys := make([]string, len(claims))
	for i, c := range claims {
		keys[i] = markKey(c.id)
	}
	held, err := w.getAll(ctx, keys...)
	for i := range held {
		claims[i].held = held[i]
	}
	return err
}

func (w *writer) isOurs(c claim) bool {
	return c.held != "" && decodeMark(c.held).Deployment == w.deployment()
}

func (w *writer) newMark() ownerMark {
	return ownerMark{w.deployment(), w.config.Deployment.Location(), time.Now().UnixMilli()}
}

// wantedMark returns what a claim's mark should be, and false if it is not ours to set.
func (w *writer) wantedMark(c claim) (ownerMark, bool) {
	wanted := w.newMark()
	switch {
	case w.isOurs(c):
		wanted.Since = decodeMark(c.held).Since
		return wanted, true
	case c.held == "":
		return wanted, !c.isForeign || c.known.TakeOver
	default:
		return wanted, c.known.TakeOver && c.known.Owner.sameClaim(decodeMark(c.held))
	}
}

// listScript adds to a set even at maxmemory, in the way of swapScript.
const listScript = `redis.call('SREM', KEYS[1], ARGV[1])
return redis.call('SADD', KEYS[1], ARGV[1])`

func (w *writer) claim(ctx context.Context, claims []claim) error {
	if err := w.readMarks(ctx, claims); err != nil {
		return err
	}
	var names []string
	var swaps []swap
	for _, c := range claims {
		wanted, may := w.wantedMark(c)
		if may {
			names = append(names, claimName(c.id))
		}
		if may && wanted.encode() != c.held {
			swaps = append(swaps, swap{markKey(c.id), c.held, wanted.encode()})
		}
	}
	if err := w.moveMarks(ctx, names, swaps); err != nil {
		return err
	}
	if len(swaps) > 0 {
		if err := w.readMarks(ctx, claims); err != nil {
			return err
		}
	}
	if err := w.alertFormerOwners(ctx, claims); err != nil {
		return err
	}
	return w.recordOwners(claims)
}

// moveMarks lists dictionaries as ours and then swaps marks. In that order no crash leaves a mark that cannot be found.
func (w *writer) moveMarks(ctx context.Context, names []string, swaps []swap) error {
	listed, err := valkeyconn.CallEach(ctx, w.config.Valkey, names, func(b valkey.Builder, name string) valkey.Completed {
		return b.Eval().Script(listScript).Numkeys(1).Key(claimsKey(w.deployment())).Arg(name).Build()
	})
	if err := errors.Join(err, valkeyconn.FirstError(listed)); err != nil {
		return err
	}
	return w.swapAll(ctx, swaps...)
}

// alertFormerOwners removes their write counters, upon which they read their marks again.
func (w *writer) alertFormerOwners(ctx context.Context, claims []claim) error {
	formers := map[string]bool{}
	for _, c := range claims {
		if c.isForeign && w.isOurs(c) && c.known.Owner.Deployment != w.deployment() {
			formers[c.known.Owner.Deployment] = true
		}
	}
	if len(formers) == 0 {
		return nil
	}
	for former := range formers {
		if _, err := w.removeOnEachShard(ctx, counterKey(former)); err != nil {
			return err
		}
	}
	return retry.Pause(ctx, handOverPause)
}

// recordOwners stores which dictionaries are foreign, and has those repaired that no longer are.
func (w *writer) recordOwners(claims []claim) error {
	var gained []wire.DictionaryID
	var lost []foreign
	for _, c := range claims {
		delete(w.owned, c.id)
		switch current := (foreign{ID: c.id, Owner: decodeMark(c.held)}); {
		case w.isOurs(c) && c.isForeign:
			gained = append(gained, c.id)
		case !w.isOurs(c) && c.held != "" && current != c.known:
			lost = append(lost, current)
			w.config.Log.Warn().Stringer("dictionary", c.id).Msg("not writing to Valkey: " + current.reason())
		}
	}
	if len(gained)+len(lost) > 0 {
		err := w.update(func(ed *edit) (err error) {
			for _, f := range lost {
				err = errors.Join(err, ed.saveForeign(f))
			}
			for _, id := range gained {
				_, startErr := ed.startPass(ed.byName[id], wire.JobRepair)
				err = errors.Join(err, startErr, ed.forgetForeign(id))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	for _, c := range claims {
		if w.isOurs(c) {
			w.owned[c.id] = true
		}
	}
	return nil
}

// release removes our marks from dictionaries of which nothing is left in Valkey.
func (w *writer) release(ctx context.Context, ids []wire.DictionaryID) error {
	claims, names := make([]claim, len(ids)), make([]string, len(ids))
	for i, id := range ids {
		claims[i].id, names[i] = id, claimName(id)
	}
	if err := w.readMarks(ctx, claims); err != nil {
		return err
	}
	var swaps []swap
	for _, c := range claims {
		if w.isOurs(c) {
			swaps = append(swaps, swap{markKey(c.id), c.held, ""})
		}
	}
	if err := w.swapAll(ctx, swaps...); err != nil {
		return err
	}
	_, err := w.call(ctx, func(b valkey.Builder) valkey.Completed {
		return b.Srem().Key(claimsKey(w.deployment())).Member(names...).Build()
	})
	if err != nil {
		return err
	}
	for _, id := range ids {
		delete(w.owned, id)
	}
	return nil
}
