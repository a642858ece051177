package projection

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// fill is how full a page is left when it splits. Keys mostly come in order.
const fill = 0.9

// An edit is a write transaction. It holds index changes back until flush, since bbolt takes them
// far more quickly in order.
type edit struct {
	snapshot
	engine *Engine
	now    time.Time

	indexChanges []indexChange
	relabels     []relabel
	// revised counts the revisions that each dictionary has gained.
	revised map[wire.DictionaryID]int
}

type indexChange struct {
	key    []byte
	order  int32
	remove bool
}

// A relabel is a value whose label may have changed for the dependants of one link.
type relabel struct {
	link  link
	value string
	// before and after are set if the same record holds the label, and only its text differs.
	before, after string
}

func (e *Engine) edit(tx *bolt.Tx, fn func(*edit) error) error {
	c, err := e.loadCatalog(tx)
	if err != nil {
		return err
	}
	for _, name := range [][]byte{keysBucket, bodiesBucket, indexBucket, sizesBucket, missesBucket, queueBucket, revisionsBucket, changesBucket} {
		store.BucketOf(tx, name).SetFillPercent(fill)
	}
	ed := &edit{snapshot: snapshot{tx, c}, engine: e, now: time.Now(), revised: map[wire.DictionaryID]int{}}
	if err := fn(ed); err != nil {
		return err
	}
	for id, added := range ed.revised {
		if d := ed.byName[id]; !d.dropped() {
			if err := ed.sweepRevisions(d, minSweep+2*added); err != nil {
				return err
			}
		}
	}
	return ed.flush()
}

// save stores a dictionary's state and brings the edit's catalog up to date.
func (ed *edit) save(s state) (err error) {
	if err := ed.flush(); err != nil {
		return err
	}
	if err := saveState(ed.tx, s); err != nil {
		return err
	}
	ed.catalog, err = ed.engine.loadCatalog(ed.tx)
	return err
}

func (ed *edit) nextOrdinal() (ordinal, error) {
	n, err := store.BucketOf(ed.tx, talliesBucket).NextSequence()
	return ordinal(n), err
}

func compareEntries(a, b entry) int {
	if a.index != b.index {
		return cmp.Compare(a.index, b.index)
	}
	return strings.Compare(a.value, b.value)
}

// reindex moves a record from one sorted list of entries to another. It returns the references
// that the record has let go of.
func (ed *edit) reindex(d *dictionary, c segment, key string, before, after []entry) (released []entry) {
	change := func(from, notIn []entry, remove bool) {
		for _, e := range from {
			if _, kept := slices.BinarySearchFunc(notIn, e, compareEntries); kept {
				continue
			}
			ed.indexChanges = append(ed.indexChanges, indexChange{e.indexKey(c, key), int32(len(ed.indexChanges)), remove})
			if e.target == "" {
				ed.lookupChanged(d, e, "", "")
			} else if remove {
				released = append(released, e)
			}
		}
	}
	change(before, after, true)
	change(after, before, false)
	return released
}

// unindexDamaged takes a record out of its dictionary's indexes, and returns the references that it
// had. The record cannot list its own entries, so this reads those indexes whole.
func (ed *edit) unindexDamaged(d *dictionary, key string) (released []entry) {
	targets := map[ordinal]string{}
	for i, index := range d.Links {
		targets[index] = d.schema.References[i].Dictionary
	}
	for _, l := range d.Lookups {
		targets[l.Index] = ""
	}
	for index, target := range targets {
		for rest := range scanWith(store.BucketOf(ed.tx, indexBucket).KeyCursor(), index.prefix(), "") {
			value, owner := splitIndexKey(rest)
			if owner != key {
				continue
			}
			ed.indexChanges = append(ed.indexChanges, indexChange{index.key(rest), int32(len(ed.indexChanges)), true})
			if target == "" {
				ed.lookupChanged(d, entry{index: index, value: value}, "", "")
			} else if value != "" {
				released = append(released, entry{index, target, value})
			}
		}
	}
	return released
}

// lookupChanged notes a relabel for each link that finds d through this entry of a lookup.
func (ed *edit) lookupChanged(d *dictionary, e entry, before, after string) {
	for _, l := range ed.linksTo[d.id] {
		if l.TargetField != "" && d.lookupOn(l.TargetField) == e.index && !d.hiddenFrom(l.from) {
			ed.relabels = append(ed.relabels, relabel{l, e.value, before, after})
		}
	}
}

// recordChanged notes the relabels that follow when a record's data changes. Empty data is none.
func (ed *edit) recordChanged(d *dictionary, key string, before, after record) {
	links := ed.linksTo[d.id]
	if len(links) == 0 || before.dataOrUnknown() == after.data {
		return
	}
	var was, is string
	if before.data != "" && after.data != "" {
		was, is = d.labelOf(before.data), d.labelOf(after.data)
		if was == is {
			return
		}
		for _, e := range after.entries {
			if e.target == "" {
				ed.lookupChanged(d, e, was, is)
			}
		}
	}
	for _, l := range links {
		if l.TargetField == "" && !d.hiddenFrom(l.from) {
			ed.relabels = append(ed.relabels, relabel{l, key, was, is})
		}
	}
}

// flush writes the index, and then starts a cascade for each relabel that has dependants.
func (ed *edit) flush() error {
	slices.SortFunc(ed.indexChanges, func(a, b indexChange) int { return cmp.Or(bytes.Compare(a.key, b.key), int(a.order-b.order)) })
	index := store.BucketOf(ed.tx, indexBucket)
	for _, change := range ed.indexChanges {
		var err error
		if change.remove {
			err = index.Delete(change.key)
		} else {
			err = index.Put(change.key, []byte{})
		}
		if err != nil {
			return err
		}
	}
	var cascades [][]byte
	cursor, locales := index.KeyCursor(), localeNames{}
	for _, r := range ed.relabels {
		prefix := r.link.index.valuePrefix(r.value)
		if hasDependants(cursor, prefix) && ed.altersLabel(r, locales) {
			cascades = append(cascades, prefix)
		}
	}
	ed.indexChanges, ed.relabels = nil, nil
	return ed.startCascades(cascades)
}

// altersLabel reports whether a relabel alters what the referrer shows in any of its locales.
func (ed *edit) altersLabel(r relabel, names localeNames) bool {
	if r.before == "" {
		return true
	}
	from := r.link.from
	chains := from.chains(from.locales(), ed.byName[from.sibling(r.link.Dictionary)])
	return !slices.Equal(names.appendPicks(nil, r.before, chains), names.appendPicks(nil, r.after, chains))
}
