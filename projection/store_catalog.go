package projection

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A state is what is stored under a dictionary's name. It is kept after a drop, for the jobs that
// remove that name's keys from Valkey.
type state struct {
	Definition wire.Definition
	// Table holds the records. It is zero once the dictionary is dropped.
	Table ordinal
	// Links has the reverse index of each of the schema's references, while the dictionary is projected.
	Links []ordinal
	// Lookups index the fields by which others refer to this dictionary.
	Lookups []lookup
	// RetiredLocales may still have keys in Valkey, until the running jobs end.
	RetiredLocales []string
	BackfillNeeded bool
}

type lookup struct {
	Index ordinal
	Field string
}

// A dictionary is a state with its definition compiled. It never changes.
type dictionary struct {
	state
	id     wire.DictionaryID
	schema *dictschema.Schema
	stored []byte
}

func (s state) dropped() bool   { return s.Table == 0 }
func (s state) projected() bool { return s.Definition.Projection }

// inValkey reports whether the dictionary has keys there, or keys to be removed.
func (s state) inValkey() bool { return s.projected() || len(s.RetiredLocales) > 0 }

// locales are those that have keys in Valkey.
func (s state) locales() []string {
	if !s.projected() {
		return nil
	}
	return s.Definition.Locales
}

func (s state) lookupOn(field string) ordinal {
	for _, l := range s.Lookups {
		if l.Field == field {
			return l.Index
		}
	}
	return 0
}

func (s state) newestLink() ordinal {
	if len(s.Links) == 0 {
		return 0
	}
	return slices.Max(s.Links)
}

// hiddenFrom reports whether the dictionary's scope keeps its labels from a referrer.
func (s state) hiddenFrom(referrer *dictionary) bool {
	return s.Definition.Scope != "" && s.Definition.Scope != referrer.Definition.Scope
}

func (d *dictionary) sibling(name string) wire.DictionaryID {
	return wire.DictionaryID{Bundle: d.id.Bundle, Dictionary: name}
}

// A link is a reference that gets a label, and the index that finds its dependants.
type link struct {
	*dictschema.Reference
	index ordinal
	from  *dictionary
}

// A catalog is every dictionary at one moment.
type catalog struct {
	// token identifies this version of the catalog. It is random: a counter would give the number of
	// a transaction that was rolled back to the next one as well.
	token    uint64
	all      []*dictionary
	byName   map[wire.DictionaryID]*dictionary
	linksTo  map[wire.DictionaryID][]link
	linkWith map[ordinal]link
}

// live returns a dictionary that is defined, or a *wire.Error.
func (c *catalog) live(bundle, name string) (*dictionary, error) {
	id := wire.DictionaryID{Bundle: bundle, Dictionary: name}
	if d := c.byName[id]; d != nil && !d.dropped() {
		return d, nil
	}
	if err := dictschema.CheckName("bundle", bundle); err != nil {
		return nil, err
	}
	if err := dictschema.CheckName("dictionary", name); err != nil {
		return nil, err
	}
	return nil, wire.Errorf(wire.NotFound, "dictionary %s is not defined", id)
}

func (c *catalog) anyInValkey() bool {
	return slices.ContainsFunc(c.all, func(d *dictionary) bool { return d.inValkey() })
}

func (e *Engine) loadCatalog(tx *bolt.Tx) (*catalog, error) {
	c, err := readCatalog(tx, e.latest.Load())
	if err == nil {
		e.latest.Store(c)
	}
	return c, err
}

// readCatalog compiles only what differs from an earlier catalog.
func readCatalog(tx *bolt.Tx, earlier *catalog) (*catalog, error) {
	bucket := store.BucketOf(tx, dictionariesBucket)
	if bucket.Sequence() == earlier.token {
		return earlier, nil
	}
	c := &catalog{
		token:    bucket.Sequence(),
		byName:   map[wire.DictionaryID]*dictionary{},
		linksTo:  map[wire.DictionaryID][]link{},
		linkWith: map[ordinal]link{},
	}
	known := make(map[string]*dictionary, len(earlier.all))
	for _, d := range earlier.all {
		known[stateKey(d.id)] = d
	}
	for name, raw := range scanWith(bucket.TolerantCursor(), nil, "") {
		if raw == nil {
			raw = store.BucketOf(tx, stateCopiesBucket).Get([]byte(name))
		}
		d, err := readDictionary(raw, known[name])
		if err != nil {
			return nil, fmt.Errorf("the stored definition of %s: %v", name, err) //nolint:errorlint // not the caller's bad request
		}
		c.add(d)
	}
	return c, nil
}

// saveState stores a state twice, since without it none of the dictionary's records can be read.
func saveState(tx *bolt.Tx, s state) error {
	key, bucket := []byte(stateKey(s.Definition.ID())), store.BucketOf(tx, dictionariesBucket)
	return errors.Join(
		store.PutJSON(bucket, key, s),
		store.PutJSON(store.BucketOf(tx, stateCopiesBucket), key, s),
		// A bucket's sequence has 48 bits, and zero stands for an empty catalog.
		bucket.SetSequence(1+rand.Uint64N(1<<47)),
	)
}

// stateKey sorts by bundle and then by name.
func stateKey(id wire.DictionaryID) string { return id.Bundle + " " + id.Dictionary }

func (c *catalog) add(d *dictionary) {
	c.all, c.byName[d.id] = append(c.all, d), d
	for i, index := range d.Links {
		if ref := d.schema.References[i]; ref.ResolveLabel {
			l, target := link{ref, index, d}, d.sibling(ref.Dictionary)
			c.linksTo[target], c.linkWith[index] = append(c.linksTo[target], l), l
		}
	}
}

func readDictionary(raw []byte, earlier *dictionary) (d *dictionary, err error) {
	if earlier != nil && bytes.Equal(earlier.stored, raw) {
		return earlier, nil
	}
	d = &dictionary{stored: bytes.Clone(raw)}
	if err := json.Unmarshal(raw, &d.state); err != nil {
		return nil, err
	}
	d.id = d.Definition.ID()
	if earlier != nil && reflect.DeepEqual(earlier.Definition, d.Definition) {
		d.schema = earlier.schema
		return d, nil
	}
	d.schema, err = dictschema.Compile(d.Definition)
	return d, err
}
