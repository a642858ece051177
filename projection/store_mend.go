package projection

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// mendRows is how many rows one transaction of a repair takes on.
const mendRows = 10_000

// describeRow names what a row belongs to, or returns "".
func describeRow(tx *bolt.Tx, bucket, key []byte) string {
	isOneOf := func(names ...[]byte) bool {
		return slices.ContainsFunc(names, func(name []byte) bool { return bytes.Equal(name, bucket) })
	}
	if isOneOf(dictionariesBucket, stateCopiesBucket) {
		return "a copy of the definition of " + strings.Replace(string(key), " ", "/", 1)
	}
	c, err := readCatalog(tx, &catalog{})
	if err != nil || !isOneOf(tableBuckets...) {
		return ""
	}
	at := slices.IndexFunc(c.all, func(d *dictionary) bool { return bytes.HasPrefix(key, d.Table.prefix()) })
	if at < 0 {
		return ""
	}
	d := c.all[at]
	switch {
	case isOneOf(keysBucket):
		return d.describeRecord(string(key[ordinalSize:]))
	case isOneOf(tombstonesBucket):
		return "the deleted " + d.describeRecord(string(key[ordinalSize:]))
	case isOneOf(historiesBucket, changesBucket, changeIDsBucket, revisionsBucket):
		return "the history of " + d.id.String()
	case !isOneOf(bodiesBucket):
		return "the totals of " + d.id.String()
	}
	for recordKey, body := range scanWith(store.BucketOf(tx, keysBucket).TolerantCursor(), d.Table.prefix(), "") {
		if bytes.Equal(body, key) {
			return d.describeRecord(recordKey)
		}
	}
	return "a record of " + d.id.String()
}

func (d *dictionary) describeRecord(key string) string {
	return fmt.Sprintf("record %q of %s", key, d.id)
}

// A mender makes a store whole from which any rows may be missing. It trusts only the definitions, the
// records and the history. All else is worked out again, and the writer then repairs Valkey.
type mender struct {
	*Engine
	lost func(what string)
}

func mend(db *store.DB, lost func(what string)) error {
	m := mender{New(Config{Store: db}), lost}
	if err := db.Update(mendStates); err != nil {
		return err
	}
	var all []*dictionary
	err := m.view(func(s snapshot) error {
		all = s.all
		return nil
	})
	if err != nil {
		return err
	}
	if err := errors.Join(m.clearUnowned(), m.clearDerived()); err != nil {
		return err
	}
	for _, d := range all {
		if d.dropped() {
			continue
		}
		if err := m.mendTable(d); err != nil {
			return fmt.Errorf("%s: %w", d.id, err)
		}
	}
	return m.update(func(ed *edit) error { return errors.Join(ed.rewriteAll(), ed.repairAll()) })
}

// mendStates gives each dictionary both copies of its state, if it still has one. It also makes sure that
// no ordinal in use is given out again.
func mendStates(tx *bolt.Tx) error {
	tallies := store.BucketOf(tx, talliesBucket)
	highest := ordinal(tallies.Sequence())
	for _, name := range [][]byte{dictionariesBucket, stateCopiesBucket} {
		states, err := readAll[state](store.BucketOf(tx, name), "", noLimit)
		if err != nil {
			return err
		}
		for _, s := range states {
			highest = max(highest, s.Table, s.newestLink())
			for _, l := range s.Lookups {
				highest = max(highest, l.Index)
			}
			if err := saveState(tx, s); err != nil {
				return err
			}
		}
	}
	return tallies.SetSequence(uint64(highest))
}

// rewriteAll has every record indexed and rendered anew.
func (ed *edit) rewriteAll() error {
	for _, d := range ed.all {
		if err := ed.rewriteUnlessEmpty(d); err != nil {
			return err
		}
	}
	return nil
}

// clear deletes the rows under a prefix.
func (m mender) clear(bucket, prefix []byte) (err error) {
	for rows := mendRows; rows == mendRows && err == nil; {
		rows = 0
		err = m.config.Store.Update(func(tx *bolt.Tx) error {
			return deleteRange(store.BucketOf(tx, bucket), prefix, func(string, []byte) bool {
				wanted := rows < mendRows
				rows += int(oneIf(wanted))
				return wanted
			})
		})
	}
	return err
}

// clearUnowned removes the tables whose dictionary was dropped, or has lost its definition.
func (m mender) clearUnowned() error {
	unowned := map[ordinal]bool{}
	err := m.view(func(s snapshot) error {
		for _, name := range tableBuckets {
			for _, table := range tablesIn(s.tx, name) {
				unowned[table] = true
			}
		}
		for _, d := range s.all {
			delete(unowned, d.Table)
		}
		jobs, err := runningJobs(s.tx)
		for table := range unowned {
			if !slices.ContainsFunc(jobs, func(j *job) bool { return j.Table == table && j.Kind == wire.JobDrop }) {
				m.lost(fmt.Sprintf("a dictionary without a definition, with %d records", s.countTable(table).records))
			}
		}
		return err
	})
	for table := range unowned {
		for _, name := range tableBuckets {
			err = errors.Join(err, m.clear(name, table.prefix()))
		}
	}
	return err
}

func (m mender) clearDerived() error {
	for _, name := range [][]byte{
		indexBucket, sizesBucket, missesBucket, unrenderedBucket, talliesBucket, queueBucket, cascadesBucket,
		cascadeAgesBucket, jobsBucket, parkedBucket,
	} {
		if err := m.clear(name, nil); err != nil {
			return err
		}
	}
	return m.config.Store.Update(func(tx *bolt.Tx) error {
		return errors.Join(
			store.SetCounter(tx, countQueued, 0), store.SetCounter(tx, countCascades, 0), store.SetCounter(tx, countParked, 0),
		)
	})
}

// A tableSurvey is what the sound records of a table have shown so far.
type tableSurvey struct {
	after   string
	serials map[serial]bool
	// created is the highest serial, and latest the newest change that a record names.
	created serial
	latest  int64
}

func (m mender) mendTable(d *dictionary) error {
	found := tableSurvey{serials: map[serial]bool{}}
	for more := true; more; {
		err := m.update(func(ed *edit) (err error) {
			more, err = m.mendRecords(ed, d, &found)
			return err
		})
		if err != nil {
			return err
		}
	}
	return m.update(func(ed *edit) error {
		if err := m.deleteKeyless(ed, d, found.serials); err != nil {
			return err
		}
		counted := ed.countTable(d.Table)
		counted.created = int64(found.created)
		return errors.Join(addTally(ed.tx, d.Table, counted), m.mendHistory(ed, d, found.latest))
	})
}

// mendRecords indexes the next page of records, and removes the keys that have lost their body.
func (m mender) mendRecords(ed *edit, d *dictionary, found *tableSurvey) (more bool, err error) {
	records, seen := ed.rows(), 0
	var bodiless []string
	for key, r := range records.scan(d.Table, found.after) {
		if seen >= mendRows {
			more = true
			break
		}
		seen += 1 + len(r.entries)
		found.after = strings.Clone(key)
		if r.damaged {
			bodiless = append(bodiless, found.after)
			continue
		}
		found.serials[r.serial] = true
		found.created, found.latest = max(found.created, r.serial), max(found.latest, r.revision.Change)
		ed.reindex(d, r.segment, key, nil, r.entries)
	}
	for _, key := range bodiless {
		m.lost(d.describeRecord(key))
		r := records.get(d.Table, key, nil)
		err = errors.Join(err, records.replace(d.Table, key, r, record{}, false))
	}
	return more, err
}

// deleteKeyless removes the bodies that no key leads to.
func (m mender) deleteKeyless(ed *edit, d *dictionary, keyed map[serial]bool) (err error) {
	bodies := store.BucketOf(ed.tx, bodiesBucket)
	var keyless []serial
	for rest, raw := range scan(bodies, d.Table.prefix(), "") {
		if n := serial(binary.BigEndian.Uint64([]byte(rest))); !keyed[n] {
			keyless = append(keyless, n)
			m.lost(fmt.Sprintf("the key of a record of %s: %s", d.id, wire.Clip(decodeRecord(raw, nil).data, 200)))
		}
	}
	for _, n := range keyless {
		err = errors.Join(err, bodies.Delete(d.Table.serialKey(n)))
	}
	return err
}

// mendHistory keeps the changes that are newer than every incomplete one.
func (m mender) mendHistory(ed *edit, d *dictionary, named int64) error {
	h := ed.history(d)
	h.latest = max(h.latest, named)
	for rest := range scan(h.revisions, d.Table.prefix(), "") {
		h.latest = max(h.latest, decodeRevision(rest, nil).id.Change)
	}
	broken := ed.newestBrokenChange(h)
	if broken > h.forgotten {
		m.lost(fmt.Sprintf("the history of %s, but for its latest %d changes", d.id, h.latest-broken))
		h.forgotten, h.since = broken, time.Now().UnixNano()
		if broken < h.latest {
			h.since = h.change(broken + 1).Time.UnixNano()
		}
	}
	err := deleteRange(h.changes, d.Table.prefix(), func(number string, _ []byte) bool {
		return int64(binary.BigEndian.Uint64([]byte(number))) <= h.forgotten
	})
	h.bytes = ed.sum(changesBucket, d.Table.prefix(), func(raw []byte) int64 { return decodeChange(0, raw).bytes })
	return errors.Join(err, ed.saveHistory(d.Table, h.historyState))
}
