package projection

import (
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A budget is how much work is left to take on: rows to touch, and their bytes.
type budget struct{ weight, bytes int }

func (b *budget) spent() bool { return b.weight <= 0 || b.bytes <= 0 }

// advanceJobs finishes the jobs that are complete, and queues one page of keys for the others. It does
// nothing until the last page is in Valkey, so a fresh change waits behind one page at most. It begins
// with the nth job, so that all of them advance.
func (ed *edit) advanceJobs(n int) error {
	if err := ed.beginSweep(); err != nil {
		return err
	}
	jobs, err := runningJobs(ed.tx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(jobs, func(j *job) bool { return !queueIsPast(ed.tx, j.Awaits) }) {
		return nil
	}
	page := new(ed.engine.page)
	for i := range jobs {
		j := jobs[(n+i)%len(jobs)]
		progressed := j.Processed != j.Walked
		j.Processed, j.Total = j.Walked, max(j.Total, j.Walked)
		switch {
		case j.AtEnd && j.Strays == nil:
			err = ed.finishJob(j)
		case !j.AtEnd && !page.spent():
			err = ed.walk(j, page)
		case progressed:
			err = ed.saveJob(j)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type keyedRecord struct {
	key string
	record
	// wanted are the entries that the definition in force gives it.
	wanted []entry
}

// walk takes a job over its next page.
func (ed *edit) walk(j *job, page *budget) error {
	// The page is read first, since changing a bucket upsets its cursors.
	var rows []keyedRecord
	var doc document
	d, visit := ed.byName[j.id()], ed.reindexRows
	if j.Kind == wire.JobDrop {
		visit = ed.deleteRows
	}
	for key, stored := range ed.rows().scan(j.Table, j.After) {
		if page.spent() {
			break
		}
		row := keyedRecord{key: key, record: stored}
		if j.Kind != wire.JobDrop && !row.damaged {
			row.wanted = d.entries(&doc, row.data)
		}
		rows = append(rows, row)
		page.weight, page.bytes = page.weight-1-max(len(row.entries), len(row.wanted)), page.bytes-len(row.data)
	}
	dirty, err := visit(d, j.Table, rows)
	if err != nil {
		return err
	}
	if err := ed.enqueue(d, dirty); err != nil {
		return err
	}
	if j.Kind == wire.JobDrop {
		if err := ed.purge(j.Table, page); err != nil {
			return err
		}
	}
	if len(rows) > 0 {
		j.After = strings.Clone(rows[len(rows)-1].key)
	}
	j.Walked, j.AtEnd, j.Awaits = j.Walked+len(rows), !page.spent(), store.BucketOf(ed.tx, queueBucket).Sequence()
	return ed.saveJob(j)
}

func (ed *edit) reindexRows(d *dictionary, table ordinal, rows []keyedRecord) (dirty dirtyKeys, err error) {
	records, newestLink := ed.rows(), d.newestLink()
	for _, row := range rows {
		dirty.add(row.serial, row.key, ed.reindex(d, row.segment, row.key, row.entries, row.wanted))
		if row.damaged || row.newestLink == newestLink && slices.Equal(row.entries, row.wanted) {
			continue
		}
		row.newestLink, row.entries = newestLink, row.wanted
		if err := records.putBody(table, row.record); err != nil {
			return dirty, err
		}
	}
	return dirty, nil
}

// deleteRows leaves the bodies to purge, which takes them in their own order.
func (ed *edit) deleteRows(d *dictionary, table ordinal, rows []keyedRecord) (dirty dirtyKeys, err error) {
	keys := store.BucketOf(ed.tx, keysBucket)
	for _, row := range rows {
		dirty.add(row.serial, row.key, ed.reindex(d, row.segment, row.key, row.entries, nil))
		if err := keys.Delete(table.key(row.key)); err != nil {
			return dirty, err
		}
	}
	return dirty, nil
}

// purge spends what is left of a page on the rest of a dropped table.
func (ed *edit) purge(table ordinal, page *budget) error {
	for _, name := range tableBuckets {
		err := deleteRange(store.BucketOf(ed.tx, name), table.prefix(), func(_ string, raw []byte) bool {
			if page.spent() {
				return false
			}
			page.weight, page.bytes = page.weight-1, page.bytes-len(raw)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}
