package projection

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// Check returns the first disagreement between the records of dict.db and its indexes and counters.
func Check(tx *bolt.Tx) error {
	c, err := readCatalog(tx, &catalog{})
	if err != nil {
		return err
	}
	jobs, err := runningJobs(tx)
	if err != nil {
		return err
	}
	s := snapshot{tx, c}
	tables := map[ordinal]bool{}
	for _, j := range jobs {
		tables[j.Table] = true
	}
	for _, d := range c.all {
		if !d.dropped() {
			walking := tables[d.Table]
			if err := s.checkTable(d, !walking && !d.BackfillNeeded); err != nil {
				return fmt.Errorf("%s: %w", d.id, err)
			}
			tables[d.Table] = true
		}
	}
	return cmp.Or(s.checkOwners(tables), s.checkIndex(), s.checkQueues())
}

// checkTable compares a table with its tally and, if it is settled, each record's entries with its data.
func (s snapshot) checkTable(d *dictionary, settled bool) error {
	stored := readTally(s.tx, d.Table)
	counted, bodies := tally{created: stored.created}, int64(0)
	var doc document
	for key, raw := range s.rows().scan(d.Table, "") {
		counted.records++
		switch r := decodeRecord(raw, nil); {
		case !gjson.Valid(r.data):
			return fmt.Errorf("record %q is not JSON", key)
		case r.serial > serial(stored.created):
			return fmt.Errorf("record %q has a serial that is not given out yet", key)
		case settled && !slices.Equal(r.entries, d.entries(&doc, r.data)):
			return fmt.Errorf("record %q is indexed under other values than it holds", key)
		}
	}
	for range scan(s.tx.Bucket(bodiesBucket), d.Table.prefix(), "") {
		bodies++
	}
	if bodies != counted.records {
		return fmt.Errorf("there are %d keys but %d bodies", counted.records, bodies)
	}
	for _, raw := range scan(s.tx.Bucket(sizesBucket), d.Table.prefix(), "") {
		in := reader(raw)
		counted.bytes += in.number()
	}
	for _, raw := range scan(s.tx.Bucket(missesBucket), d.Table.prefix(), "") {
		counted.misses += countMisses(raw)
	}
	if stored != counted {
		return fmt.Errorf("the totals are %+v but the rows add up to %+v", stored, counted)
	}
	return nil
}

// checkOwners finds rows of a table that no dictionary has and no job is removing.
func (s snapshot) checkOwners(tables map[ordinal]bool) error {
	for _, name := range [][]byte{keysBucket, bodiesBucket, tombstonesBucket, sizesBucket, missesBucket, talliesBucket} {
		c := s.tx.Bucket(name).Cursor()
		for k, _ := c.First(); k != nil; {
			table := ordinal(binary.BigEndian.Uint32(k))
			if !tables[table] {
				return fmt.Errorf("%s has rows of table %d, which belongs to no dictionary", name, table)
			}
			k, _ = c.Seek((table + 1).prefix())
		}
	}
	return nil
}

func (s snapshot) checkIndex() error {
	index, bodies, listed := s.tx.Bucket(indexBucket).Cursor(), s.tx.Bucket(bodiesBucket).Cursor(), 0
	for key, at := range scan(s.tx.Bucket(keysBucket), nil, "") {
		r := decodeRecord(find(bodies, at), nil)
		for _, e := range r.entries {
			want := e.indexKey(r.segment, key[ordinalSize:])
			if k, _ := index.Seek(want); text(k) != text(want) {
				return fmt.Errorf("the index lacks record %q under %q", key[ordinalSize:], e.value)
			}
			listed++
		}
	}
	if held := s.tx.Bucket(indexBucket).Stats().KeyN; held != listed {
		return fmt.Errorf("the index has %d entries but the records list %d", held, listed)
	}
	return nil
}

func (s snapshot) checkQueues() error {
	queued, aged := 0, 0
	for _, raw := range scan(s.tx.Bucket(queueBucket), nil, "") {
		queued += decodeQueueItem(raw).count
	}
	for _, raw := range scan(s.tx.Bucket(cascadeAgesBucket), nil, "") {
		in := reader(raw)
		aged += int(in.number())
	}
	agree := func(counter string, rows int) error {
		if stored := store.Counter(s.tx, counter); stored != uint64(rows) {
			return fmt.Errorf("the counter %s is %d but the rows add up to %d", counter, stored, rows)
		}
		return nil
	}
	return cmp.Or(agree(countQueued, queued), agree(countCascades, aged),
		agree(countCascades, s.tx.Bucket(cascadesBucket).Stats().KeyN), agree(countParked, s.tx.Bucket(parkedBucket).Stats().KeyN))
}
