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

// callRoll finds out whether a store that came with its deployment's id is that deployment's successor
// or a copy beside it, such as a test system made from a backup. A copy takes a new id.
func (w *writer) callRoll(ctx context.Context) error {
	id, inherited := w.config.Deployment.Deployment()
	if !inherited {
		return nil
	}
	listed, err := w.listedClaims(ctx)
	if err != nil {
		return err
	}
	answered := false
	if len(listed) > 0 {
		if answered, err = w.askForOriginal(ctx, rollCallKey(id)); err != nil {
			return err
		}
	}
	if answered {
		w.config.Log.Warn().Msg("dict.db is a copy of that of a deployment which runs on the same Valkey; this is now another")
		w.config.Deployment.RenameDeployment()
	} else {
		w.config.Deployment.KeepDeployment()
	}
	return nil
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

// listedClaims returns the dictionaries that Valkey lists as marked by this deployment.
func (w *writer) listedClaims(ctx context.Context) (claims []claim, err error) {
	var page valkey.ScanEntry
	for more := true; more; more = page.Cursor != 0 {
		result, err := w.call(ctx, func(b valkey.Builder) valkey.Completed {
			return b.Sscan().Key(claimsKey(w.deployment())).Cursor(page.Cursor).Count(scanKeys).Build()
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
	claims, err := w.listedClaims(ctx)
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
