package projection

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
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
	stored, records := readTally(s.tx, d.Table), int64(0)
	var doc document
	for key, r := range s.rows().scan(d.Table, "") {
		records++
		switch {
		case r.damaged || !gjson.Valid(r.data):
			return fmt.Errorf("record %q is damaged", key)
		case r.serial > serial(stored.created):
			return fmt.Errorf("record %q has a serial that is not given out yet", key)
		case settled && !slices.Equal(r.entries, d.entries(&doc, r.data)):
			return fmt.Errorf("record %q is indexed under other values than it holds", key)
		}
	}
	if bodies := s.sum(bodiesBucket, d.Table.prefix(), one); bodies != records {
		return fmt.Errorf("there are %d keys but %d bodies", records, bodies)
	}
	counted := s.countTable(d.Table)
	counted.created = stored.created
	if stored != counted {
		return fmt.Errorf("the totals are %+v but the rows add up to %+v", stored, counted)
	}
	h := s.history(d)
	if broken := s.newestBrokenChange(h); broken > h.forgotten {
		return fmt.Errorf("change %d of the history is incomplete", broken)
	}
	return nil
}

// sum adds up what the rows under a prefix count for.
func (s snapshot) sum(bucket, prefix []byte, worth func(raw []byte) int64) (total int64) {
	for _, raw := range scan(store.BucketOf(s.tx, bucket), prefix, "") {
		total += worth(raw)
	}
	return total
}

func one([]byte) int64 { return 1 }

func firstNumber(raw []byte) int64 { return new(reader(raw)).number() }

// countTable works out a table's tally from its rows, all but how many records were ever created.
func (s snapshot) countTable(table ordinal) tally {
	return tally{
		records: s.sum(keysBucket, table.prefix(), one),
		misses:  s.sum(missesBucket, table.prefix(), countMisses),
		bytes:   s.sum(sizesBucket, table.prefix(), firstNumber),
		parked:  s.sum(unrenderedBucket, table.prefix(), one),
		deleted: s.sum(tombstonesBucket, table.prefix(), func(raw []byte) int64 {
			return oneIf(new(reader(raw)).stub().version != nil)
		}),
	}
}

// newestBrokenChange returns the number of the newest change that lacks a row, or else of the
// newest that is forgotten.
func (s snapshot) newestBrokenChange(h *history) int64 {
	for number := h.latest; number > h.forgotten; number-- {
		c := h.change(number)
		revisions := s.sum(revisionsBucket, h.d.Table.changeKey(number), one)
		if c.ID == "" || h.numberOf(c.ID) < number || revisions != c.revisions {
			return number
		}
	}
	return h.forgotten
}

// checkOwners finds rows of a table that no dictionary has and no job is removing.
func (s snapshot) checkOwners(owned map[ordinal]bool) error {
	for _, name := range tableBuckets {
		for _, table := range tablesIn(s.tx, name) {
			if !owned[table] {
				return fmt.Errorf("%s has rows of table %d, which belongs to no dictionary", name, table)
			}
		}
	}
	return nil
}

// tablesIn lists the tables that have rows in one of the tableBuckets.
func tablesIn(tx *bolt.Tx, bucket []byte) (tables []ordinal) {
	c := store.BucketOf(tx, bucket).KeyCursor()
	for k, _ := c.First(); len(k) >= ordinalSize; {
		table := ordinal(binary.BigEndian.Uint32(k))
		tables = append(tables, table)
		if table == math.MaxUint32 {
			break
		}
		k, _ = c.Seek((table + 1).prefix())
	}
	return tables
}

func (s snapshot) checkIndex() error {
	index, records, listed := newFinder(s.tx, indexBucket), s.rows(), 0
	for key, at := range scan(records.keys.Bucket, nil, "") {
		r := records.body(at, nil)
		for _, e := range r.entries {
			if !index.has(e.indexKey(r.segment, key[ordinalSize:])) {
				return fmt.Errorf("the index lacks record %q under %q", key[ordinalSize:], e.value)
			}
			listed++
		}
	}
	if held := index.Len(); held != listed {
		return fmt.Errorf("the index has %d entries but the records list %d", held, listed)
	}
	return nil
}

func (s snapshot) checkQueues() error {
	queued, aged := 0, 0
	for _, raw := range scan(store.BucketOf(s.tx, queueBucket), nil, "") {
		queued += decodeQueueItem(raw).count
	}
	for _, raw := range scan(store.BucketOf(s.tx, cascadeAgesBucket), nil, "") {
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
		agree(countCascades, store.BucketOf(s.tx, cascadesBucket).Len()), agree(countParked, store.BucketOf(s.tx, parkedBucket).Len()))
}
