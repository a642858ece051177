package projection

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A dirtyKey is a record that Valkey must catch up with. It carries the record's serial and the
// references that it no longer has, because the changed or deleted record cannot tell those.
type dirtyKey struct {
	key      string
	serial   serial
	released []entry
}

type dirtyKeys struct {
	count   int
	encoded []byte
}

func (d *dirtyKeys) add(n serial, key string, released []entry) {
	d.count++
	d.encoded = appendNumbers(appendText(d.encoded, key), int64(n), int64(len(released)))
	for _, e := range released {
		d.encoded = appendText(appendText(d.encoded, e.target), e.value)
	}
}

func (d dirtyKeys) all() iter.Seq[dirtyKey] {
	return func(yield func(dirtyKey) bool) {
		var k dirtyKey
		for in := reader(d.encoded); len(in) > 0; {
			k = dirtyKey{in.text(), serial(in.number()), k.released[:0]}
			for range in.length() {
				k.released = append(k.released, entry{target: in.text(), value: in.text()})
			}
			if !yield(k) {
				return
			}
		}
	}
}

// A queueItem names a dictionary rather than a table. If the dictionary is dropped and defined again
// while the item waits, the writer writes the new records.
type queueItem struct {
	since int64
	id    wire.DictionaryID
	dirtyKeys
}

func (ed *edit) enqueue(d *dictionary, dirty dirtyKeys) error {
	if dirty.count == 0 || !d.inValkey() {
		return nil
	}
	queue := store.BucketOf(ed.tx, queueBucket)
	sequence, err := queue.NextSequence()
	if err != nil {
		return err
	}
	head := appendText(appendText(appendNumbers(nil, ed.now.UnixNano(), int64(dirty.count)), d.id.Bundle), d.id.Dictionary)
	if err := queue.Put(store.Uint64Key(sequence), append(head, dirty.encoded...)); err != nil {
		return err
	}
	return store.Count(ed.tx, countQueued, dirty.count)
}

func decodeQueueItem(raw []byte) (item queueItem) {
	in := reader(raw)
	item.since, item.count = in.number(), int(in.number())
	item.id = wire.DictionaryID{Bundle: in.text(), Dictionary: in.text()}
	item.encoded = in
	return item
}

func (ed *edit) dequeue(sequences []uint64, keys int) error {
	for _, sequence := range sequences {
		if err := store.BucketOf(ed.tx, queueBucket).Delete(store.Uint64Key(sequence)); err != nil {
			return err
		}
	}
	return store.Count(ed.tx, countQueued, -keys)
}

// queueIsPast reports whether every item up to this sequence number is in Valkey.
func queueIsPast(tx *bolt.Tx, sequence uint64) bool {
	first, _ := store.BucketOf(tx, queueBucket).Cursor().First()
	return first == nil || binary.BigEndian.Uint64(first) > sequence
}

// A cascade is a pass over the dependants of one value. A relabel during the pass does not start it
// over, which might starve its end: one more pass follows, however many relabels came.
type cascade struct {
	// since is when it began to wait.
	since int64
	// latest is the time of its latest relabel. It rises with each one, even if the clock does not.
	latest int64
	// included is the latest relabel that this pass includes. A newer one forces another pass.
	included int64
	// after is the last dependant that this pass has written.
	after indexPosition
}

func (c cascade) encode() []byte {
	return append(appendNumbers(nil, c.since, c.latest, c.included), c.after...)
}

func decodeCascade(raw []byte) cascade {
	in := reader(raw)
	c := cascade{since: in.number(), latest: in.number(), included: in.number()}
	c.after = indexPosition(in)
	return c
}

func (ed *edit) startCascades(prefixes [][]byte) error {
	slices.SortFunc(prefixes, bytes.Compare)
	bucket, now, started := store.BucketOf(ed.tx, cascadesBucket), ed.now.UnixNano(), 0
	for _, prefix := range slices.CompactFunc(prefixes, bytes.Equal) {
		c := cascade{since: now}
		if raw := bucket.Get(prefix); raw != nil {
			c = decodeCascade(raw)
		} else {
			started++
		}
		c.latest = max(now, c.latest+1)
		if err := bucket.Put(prefix, c.encode()); err != nil {
			return err
		}
	}
	return ed.countCascades(now, started)
}

// A cascadeStep is how far one batch has taken a cascade.
type cascadeStep struct {
	prefix   string
	included int64
	after    indexPosition
	finished bool
}

func (ed *edit) advanceCascades(steps []cascadeStep) error {
	slices.SortFunc(steps, func(a, b cascadeStep) int { return strings.Compare(a.prefix, b.prefix) })
	bucket, waiting := store.BucketOf(ed.tx, cascadesBucket), map[int64]int{}
	for _, step := range steps {
		key := []byte(step.prefix)
		c := decodeCascade(bucket.Get(key))
		c.included, c.after = step.included, step.after
		waiting[c.since]--
		if step.finished && c.latest == c.included {
			if err := bucket.Delete(key); err != nil {
				return err
			}
			continue
		}
		if step.finished {
			c.since, c.after = c.included, ""
		}
		waiting[c.since]++
		if err := bucket.Put(key, c.encode()); err != nil {
			return err
		}
	}
	for since, delta := range waiting {
		if err := ed.countCascades(since, delta); err != nil {
			return err
		}
	}
	return nil
}

// countCascades keeps the number of cascades by age, so that the lag is known without reading them.
func (ed *edit) countCascades(since int64, delta int) error {
	if delta == 0 {
		return nil
	}
	if err := store.Count(ed.tx, countCascades, delta); err != nil {
		return err
	}
	ages, key := store.BucketOf(ed.tx, cascadeAgesBucket), store.Uint64Key(uint64(since))
	in := reader(ages.Get(key))
	if n := in.number() + int64(delta); n > 0 {
		return ages.Put(key, appendNumbers(nil, n))
	}
	return ages.Delete(key)
}
