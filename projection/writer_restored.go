package projection

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

// What rollCallKey holds while a worker asks, and once another has answered.
const (
	rollCallAsked    = "anyone?"
	rollCallAnswered = "here"
	rollCallTime     = 6 * checkEvery
)

// settleFormer decides whether a store that came from another deployment makes this its successor, which gets
// its keys, or a copy beside it, such as a test system made from a backup. Silence does not show that the other is
// gone for good. So a successor must also have been started to adopt, or in the other's own folder.
func (w *writer) settleFormer(ctx context.Context) error {
	id, former := w.config.Deployment.Deployment()
	if former == "" {
		return nil
	}
	owner, claims, err := w.findOwner(ctx, former)
	if err == nil && owner != id {
		err = w.succeedIfEntitled(ctx, owner, claims)
	}
	if err == nil {
		w.config.Deployment.ForgetFormer()
	}
	return err
}

// findOwner returns a deployment and its marks or, if it has none, those of its last successor. So a backup can be
// restored twice.
func (w *writer) findOwner(ctx context.Context, deployment string) (owner string, claims []claim, err error) {
	for next := []string{deployment}; err == nil && len(claims) == 0 && next[0] != ""; {
		owner = next[0]
		claims, err = w.listedClaims(ctx, owner)
		if err == nil {
			err = w.readMarks(ctx, claims)
		}
		claims = slices.DeleteFunc(claims, func(c claim) bool { return decodeMark(c.held).Deployment != owner })
		if err == nil {
			next, err = w.getAll(ctx, successorKey(owner))
		}
	}
	return owner, claims, err
}

func (w *writer) succeedIfEntitled(ctx context.Context, former string, claims []claim) error {
	adopts := w.config.Deployment.Adopts()
	if len(claims) == 0 {
		if adopts {
			return w.noteSuccession(ctx, former)
		}
		return nil
	}
	if !adopts && decodeMark(claims[0].held).Location != w.config.Deployment.Location() {
		w.config.Log.Warn().Msg("dict.db comes from another deployment on this Valkey; without --adopt that one keeps its keys")
		return nil
	}
	answered, err := w.askForOriginal(ctx, rollCallKey(former))
	if err != nil {
		return err
	}
	if answered {
		w.config.Log.Warn().Msg("dict.db comes from a deployment that still runs on this Valkey, and so keeps its keys")
		return nil
	}
	if err := w.noteSuccession(ctx, former); err != nil {
		return err
	}
	names, swaps := make([]string, len(claims)), make([]swap, len(claims))
	for i, c := range claims {
		names[i], swaps[i] = claimName(c.id), swap{markKey(c.id), c.held, w.newMark().encode()}
	}
	if err := w.moveMarks(ctx, names, swaps); err != nil {
		return err
	}
	if _, err := w.removeOnEachShard(ctx, counterKey(former)); err != nil {
		return err
	}
	_, err = w.call(ctx, func(b valkey.Builder) valkey.Completed { return b.Del().Key(claimsKey(former)).Build() })
	return err
}

func (w *writer) noteSuccession(ctx context.Context, former string) error {
	key := successorKey(former)
	held, err := w.getAll(ctx, key)
	if err != nil {
		return err
	}
	return w.swapAll(ctx, swap{key, held[0], w.deployment()})
}

func (w *writer) askForOriginal(ctx context.Context, key string) (answered bool, err error) {
	if err := w.swapAll(ctx, swap{key, rollCallAnswered, ""}, swap{key, "", rollCallAsked}); err != nil {
		return false, err
	}
	for until := time.Now().Add(rollCallTime); !answered && time.Now().Before(until); {
		if err := retry.Pause(ctx, checkEvery/5); err != nil {
			return false, err
		}
		held, err := w.getAll(ctx, key)
		if err != nil {
			return false, err
		}
		answered = held[0] == rollCallAnswered
	}
	return answered, w.swapAll(ctx, swap{key, rollCallAsked, ""}, swap{key, rollCallAnswered, ""})
}

func (w *writer) answerRollCall(ctx context.Context) error {
	key := rollCallKey(w.deployment())
	held, err := w.getAll(ctx, key)
	if err != nil || held[0] != rollCallAsked {
		return err
	}
	return w.swapAll(ctx, swap{key, rollCallAsked, rollCallAnswered})
}

// listedClaims returns the dictionaries that Valkey lists as marked by a deployment.
func (w *writer) listedClaims(ctx context.Context, deployment string) (claims []claim, err error) {
	var page valkey.ScanEntry
	for more := true; more; more = page.Cursor != 0 {
		result, err := w.call(ctx, func(b valkey.Builder) valkey.Completed {
			return b.Sscan().Key(claimsKey(deployment)).Cursor(page.Cursor).Count(scanKeys).Build()
		})
		if err == nil {
			page, err = result.AsScanEntry()
		}
		if err != nil {
			return nil, err
		}
		for _, name := range page.Elements {
			if bundle, dictionary, _ := strings.Cut(name, ":"); wire.IsName(bundle) && wire.IsName(dictionary) {
				claims = append(claims, claim{id: wire.DictionaryID{Bundle: bundle, Dictionary: dictionary}})
			}
		}
	}
	return claims, nil
}

// findLeftovers starts a repair of each dictionary that Valkey has as ours and the store does not project.
// It was made after the store's backup, or dropped after Valkey's.
func (w *writer) findLeftovers(ctx context.Context) error {
	claims, err := w.listedClaims(ctx, w.deployment())
	if err != nil {
		return err
	}
	err = w.view(func(s snapshot) error {
		jobs, err := runningJobs(s.tx)
		needing := s.needingMarks(jobs)
		claims = slices.DeleteFunc(claims, func(c claim) bool { return needing[c.id] })
		return err
	})
	if err != nil {
		return err
	}
	if err := w.readMarks(ctx, claims); err != nil {
		return err
	}
	var ours, others []wire.DictionaryID
	for _, c := range claims {
		if w.isOurs(c) {
			ours = append(ours, c.id)
			w.config.Log.Warn().Stringer("dictionary", c.id).Msg("removing a dictionary from Valkey that the store does not project")
		} else {
			others = append(others, c.id)
		}
	}
	if len(others) > 0 {
		err = w.release(ctx, others)
	}
	if err == nil && len(ours) > 0 {
		err = w.update(func(ed *edit) error {
			for _, id := range ours {
				if _, err := ed.clearLeftovers(id); err != nil {
					return err
				}
			}
			return nil
		})
	}
	w.leftoversFound = err == nil
	return err
}
