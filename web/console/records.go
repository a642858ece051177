package console

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

const (
	maxColumns   = 8
	maxCellBytes = 120
)

// A recordsView is a page of records as a reader in one locale gets them.
type recordsView struct {
	Locale, Search string
	// Partial says that the search ran out of time, and ExactURL opens the record whose key it is.
	Partial     bool
	ExactURL    string
	Locales     []tabLink
	Columns     []string
	MoreColumns bool
	Rows        []recordRow
	Pager       pager
	// Chosen is the record that is shown whole.
	Chosen *wire.Record
	// Absent is the key that was chosen, if no record has it.
	Absent              string
	ValkeyKey, CloseURL string
}

type recordRow struct {
	Key, URL string
	Cells    []cell
}

type cell struct {
	Value, Label string
	// Unlabelled marks a reference that asks for a label and has none, alone or in an array.
	Unlabelled bool
}

func (c *Console) records(r *request, schema *dictschema.Schema, paging wire.Paging) (*recordsView, error) {
	d := schema.Definition
	v := &recordsView{Locale: cmp.Or(r.get("locale"), d.DefaultLocale), CloseURL: r.with("key", "")}
	v.Search = strings.TrimSpace(cmp.Or(r.get("q"), r.get("prefix")))
	for _, locale := range d.Locales {
		v.Locales = append(v.Locales, tabLink{Text: locale, URL: r.with("locale", locale), Current: locale == v.Locale})
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListRecords,
		wire.ListRecordsRequest{Paging: paging, Bundle: d.Bundle, Dictionary: d.Name, Search: v.Search, Locale: v.Locale})
	if err != nil {
		return nil, err
	}
	v.Pager = newPager(r, paging.Offset, len(list.Items), *paging.Limit, list.TotalCount, "key")
	v.tabulate(list.Items, schema)
	v.Partial = list.Partial
	if v.Search != "" && (list.TotalCount > 1 || list.Partial) {
		if _, err := query.Ask(r.ctx, c.Table, wire.GetRecord, wire.RecordRequest{Bundle: d.Bundle, Dictionary: d.Name, Key: v.Search}); err == nil {
			v.ExactURL = r.with("key", v.Search) + "#record"
		}
	}
	if key := r.get("key"); key != "" {
		record, err := query.Ask(r.ctx, c.Table, wire.GetRecord, wire.RecordRequest{Bundle: d.Bundle, Dictionary: d.Name, Key: key, Locale: v.Locale})
		if wire.HasCode(err, wire.NotFound) {
			v.Absent = key
			return v, nil
		}
		v.Chosen = &record
		if d.Projection && record.Rendered != nil && slices.Contains(d.Locales, v.Locale) {
			v.ValkeyKey = wire.RecordKey(d.Bundle, d.Name, v.Locale, key)
		}
		return v, err
	}
	return v, nil
}

// tabulate makes a column of each field, in the order in which the records have them.
func (v *recordsView) tabulate(records []wire.Record, schema *dictschema.Schema) {
	fields := make([]gjson.Result, len(records))
	for i, record := range records {
		if fields[i] = gjson.ParseBytes(record.Rendered); record.Rendered == nil {
			fields[i] = gjson.ParseBytes(record.Data)
		}
		fields[i].ForEach(func(name, _ gjson.Result) bool {
			v.addColumn(name.Str)
			return true
		})
	}
	for i, record := range records {
		row := recordRow{Key: record.Key, URL: v.CloseURL + "&key=" + url.QueryEscape(record.Key) + "#record"}
		values := fields[i].Map()
		labels := values[wire.FieldResolved].Map()
		for _, column := range v.Columns {
			row.Cells = append(row.Cells, newCell(column, values[column], labels, schema.References))
		}
		v.Rows = append(v.Rows, row)
	}
}

func (v *recordsView) addColumn(name string) {
	switch {
	case name == wire.FieldBusinessKey || name == wire.FieldResolved || slices.Contains(v.Columns, name):
	case len(v.Columns) == maxColumns:
		v.MoreColumns = true
	default:
		v.Columns = append(v.Columns, name)
	}
}

// newCell shows a field with the labels of the references in it or below it.
func newCell(column string, value gjson.Result, labels map[string]gjson.Result, references []*dictschema.Reference) cell {
	c := cell{Value: wire.Clip(cellText(value), maxCellBytes)}
	var found []string
	for _, ref := range references {
		if !ref.ResolveLabel || ref.Steps[0] != column {
			continue
		}
		if label, ok := labels[ref.Path]; ok {
			found = append(found, cellText(label))
			c.Unlabelled = c.Unlabelled || slices.ContainsFunc(label.Array(), isNull)
		} else if len(ref.Steps) == 1 && c.Value != "" {
			c.Unlabelled = true
		}
	}
	c.Label = wire.Clip(strings.Join(found, ", "), maxCellBytes)
	return c
}

func isNull(value gjson.Result) bool { return value.Type == gjson.Null }

func cellText(value gjson.Result) string {
	switch {
	case value.Type == gjson.String || value.Type == gjson.Null:
		return value.Str
	case value.IsArray():
		var items []string
		value.ForEach(func(_, item gjson.Result) bool {
			if isNull(item) {
				item.Str = "–"
			}
			items = append(items, cmp.Or(item.Str, item.Raw))
			return len(items) < maxCellBytes
		})
		return strings.Join(items, ", ")
	}
	return value.Raw
}
