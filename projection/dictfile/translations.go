package dictfile

import (
	"fmt"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// translations gathers the rows of a long table, such as code,locale,name, into a record for each key.
// A key's rows may lie anywhere, so the records stay in memory until the table ends.
type translations struct {
	fields  *shape
	records []row
	// byKey gives the index of a key's record.
	byKey map[string]int
	lines int
}

// add fails the whole record for one faulty row. The other rows alone would erase that row's locale.
func (t *translations) add(r row) {
	t.lines++
	i, known := t.byKey[r.Key]
	if !known || r.Key == "" {
		r.Key = strings.Clone(r.Key)
		t.byKey[r.Key] = len(t.records)
		t.records = append(t.records, r)
		return
	}
	record := &t.records[i]
	if record.fault != nil {
		return
	}
	if r.fault == nil {
		r.fault = t.join(record, r)
	}
	if r.fault != nil {
		record.line, record.fault = r.line, r.fault
	}
}

func (t *translations) join(record *row, r row) error {
	m := merger{fields: t.fields}
	record.Data = m.merge(record.Data, r.Data)
	if m.replaced != "" {
		return fmt.Errorf("it contradicts an earlier row of this key, which gives %s", wire.Clip(m.replaced, 80))
	}
	if r.Version != nil && (record.Version == nil || *r.Version > *record.Version) {
		record.Version = r.Version
	}
	return nil
}

func (t *translations) passOn(options ReadOptions, each func(row) error) error {
	if len(t.records) > 0 {
		options.notef("each row is one locale of a record: %d rows give %d records", t.lines, len(t.records))
	}
	for _, record := range t.records {
		if err := each(record); err != nil {
			return err
		}
	}
	return nil
}
