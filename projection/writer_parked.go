package projection

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// parkedPerCheck is how many parked sets are looked at in one go.
const parkedPerCheck = 256

// A parkedSet is a set that a dictionary cannot add to, because another program has put something
// else under its key. That is not ours to remove.
type parkedSet struct {
	wire.ParkedKey
	Target, Value string
}

func (p parkedSet) id() wire.DictionaryID {
	return wire.DictionaryID{Bundle: p.Bundle, Dictionary: p.Dictionary}
}

func (p parkedSet) storeKey() []byte {
	digest := sha256.Sum256([]byte(p.Dictionary + " " + p.ValkeyKey))
	return digest[:]
}

func (ed *edit) park(sets []parkedSet) error {
	bucket := store.BucketOf(ed.tx, parkedBucket)
	for _, p := range sets {
		if bucket.Get(p.storeKey()) != nil {
			continue
		}
		if err := store.PutJSON(bucket, p.storeKey(), p); err != nil {
			return err
		}
		if err := store.Count(ed.tx, countParked, 1); err != nil {
			return err
		}
	}
	return nil
}

func (ed *edit) unpark(sets []parkedSet) error {
	for _, p := range sets {
		if err := store.BucketOf(ed.tx, parkedBucket).Delete(p.storeKey()); err != nil {
			return err
		}
	}
	return store.Count(ed.tx, countParked, -len(sets))
}

// wanted reports whether any record still belongs in a parked set.
func (s snapshot) wanted(p parkedSet) bool {
	d := s.byName[p.id()]
	if p.Target == "" {
		return d.projected() && readTally(s.tx, d.Table).records > 0
	}
	for i, index := range d.Links {
		if d.schema.References[i].Dictionary == p.Target && hasDependants(store.BucketOf(s.tx, indexBucket).KeyCursor(), index.valuePrefix(p.Value)) {
			return true
		}
	}
	return false
}

// retryParked forgets the sets that are no longer wanted, and has those that are free again filled.
func (w *writer) retryParked(ctx context.Context) error {
	var parked, unwanted, free []parkedSet
	err := w.view(func(s snapshot) (err error) {
		parked, err = readAll[parkedSet](store.BucketOf(s.tx, parkedBucket), w.lastParked, parkedPerCheck)
		unwanted = slices.DeleteFunc(slices.Clone(parked), s.wanted)
		return err
	})
	w.lastParked = ""
	if err != nil || len(parked) == 0 {
		return err
	}
	if len(parked) == parkedPerCheck {
		w.lastParked = string(parked[len(parked)-1].storeKey())
	}
	results, err := valkeyconn.CallEach(ctx, w.config.Valkey, parked, func(b valkey.Builder, p parkedSet) valkey.Completed {
		return b.Scard().Key(p.ValkeyKey).Build()
	})
	for i, result := range results {
		if result.Error() == nil && !slices.Contains(unwanted, parked[i]) {
			free = append(free, parked[i])
		}
	}
	if err != nil || len(unwanted)+len(free) == 0 {
		return err
	}
	return w.update(func(ed *edit) error {
		for _, p := range free {
			if err := ed.rewriteUnlessEmpty(ed.byName[p.id()]); err != nil {
				return err
			}
		}
		// If a record has come to need one of these sets meanwhile, it is on the queue and parks the set again.
		return ed.unpark(slices.Concat(unwanted, free))
	})
}
