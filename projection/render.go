package projection

import (
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A renderer renders one dictionary's records in one snapshot. It parses a record once, into
// pieces, and splices those together for each locale.
type renderer struct {
	snapshot
	d         *dictionary
	locales   []string
	chains    [][]string
	names     localeNames
	records   *rows
	resolvers []*resolver

	// The rest describes the record that was loaded last.
	doc    document
	spare  []entry
	key    string
	pieces []piece
	picks  []string
	uses   []use
	labels []label
	misses []wire.Miss
	// parked says why the record cannot be rendered, or is empty.
	parked string
}

// A piece is JSON that is the same in every locale, or a name and a value that differs.
type piece struct {
	text string
	// picks is the position in renderer.picks of the value's first locale, or plain if it is not localized.
	picks int
}

const plain = -1

// maxTexts bounds the memory for one record: its localized values, or its labels, times the locales.
const (
	maxTexts     = 1_000_000
	tooManyTexts = "its localized values or labels, counted for each locale, are more than a million"
)

// A use is one reference of the record, whose labels are labels[from:to].
type use struct {
	name     string
	many     bool
	from, to int
}

func (s snapshot) newRenderer(d *dictionary, locales []string) *renderer {
	r := &renderer{
		snapshot: s, d: d, locales: locales, chains: d.chains(locales, d),
		names: localeNames{}, records: s.rows(),
	}
	for i, ref := range d.schema.References {
		if l := (link{Reference: ref, from: d}); ref.ResolveLabel {
			if d.projected() {
				l.index = d.Links[i]
			}
			r.resolvers = append(r.resolvers, r.newResolver(l))
		}
	}
	return r
}

// read returns a record, valid until the next call.
func (r *renderer) read(key string) record {
	found := r.records.get(r.d.Table, key, r.spare)
	r.spare = found.entries
	return found
}

// load prepares a record for appendRecord, with every label that the definition asks for, unless
// it sets r.parked.
func (r *renderer) load(key string, stored record) {
	if stored.damaged {
		r.parked = damagedReason
		return
	}
	r.split(key, stored.data)
	r.resolveAll(r.d.newestLink())
}

func (r *renderer) split(key, data string) {
	r.key, r.pieces, r.picks, r.parked = key, r.pieces[:0], r.picks[:0], ""
	r.doc.parse(data)
	// Neighbours that need no change stay one piece.
	start, end := 0, 0
	endRun := func() {
		if end > 0 {
			r.pieces = append(r.pieces, piece{data[start:end], plain})
		}
		end = 0
	}
	for _, m := range r.doc.members {
		switch field := r.d.schema.Root.Properties[m.name]; {
		case m.name == wire.FieldBusinessKey || m.name == wire.FieldResolved:
			endRun()
		case holdsLocalized(field):
			endRun()
			r.splitValue(data[m.start:m.end], m.value, field)
		case end == 0:
			start, end = m.start, m.end
		default:
			end = m.end
		}
	}
	endRun()
}

func holdsLocalized(f *dictschema.Field) bool { return f != nil && f.HoldsLocalized }

// splitValue adds the pieces of one value. whole is `"name":value` in an object, and the value in an array.
func (r *renderer) splitValue(whole, value string, field *dictschema.Field) {
	name := whole[:len(whole)-len(value)]
	switch {
	case !holdsLocalized(field):
		r.pieces = append(r.pieces, piece{whole, plain})
	case field.Localized && len(r.picks) >= maxTexts:
		r.parked = tooManyTexts
	case field.Localized:
		r.pieces = append(r.pieces, piece{name, len(r.picks)})
		r.picks = r.names.appendPicks(r.picks, value, r.chains)
	case value[0] == '{':
		r.pieces = append(r.pieces, piece{whole[:len(name)+1], plain})
		eachMember(value, func(m member) { r.splitValue(value[m.start:m.end], m.value, field.Properties[m.name]) })
		r.pieces = append(r.pieces, piece{"}", plain})
	case value[0] == '[':
		r.pieces = append(r.pieces, piece{whole[:len(name)+1], plain})
		gjson.Parse(value).ForEach(func(_, item gjson.Result) bool {
			r.splitValue(item.Raw, item.Raw, field.Items)
			return true
		})
		r.pieces = append(r.pieces, piece{"]", plain})
	default:
		r.pieces = append(r.pieces, piece{whole, plain})
	}
}

// resolveAll finds the record's labels. It leaves out links that are newer than newestLink: no cascade
// would find the record through them, so such a label could go stale.
//
// It parks a record whose labels are too large, or would come from a damaged record.
func (r *renderer) resolveAll(newestLink ordinal) {
	r.uses, r.labels, r.misses = r.uses[:0], r.labels[:0], r.misses[:0]
	labelBytes := 0
	for _, res := range r.resolvers {
		if res.index > newestLink {
			continue
		}
		values, many := r.doc.referred(res.Reference)
		r.uses = append(r.uses, use{res.name, many, len(r.labels), len(r.labels) + len(values)})
		for _, value := range values {
			var found label
			if value != "" {
				found = r.resolve(res, value)
			}
			// A miss is stored with its path.
			labelBytes += found.bytes + len(res.Path)*int(oneIf(found.miss != ""))
			switch {
			case len(r.labels)*len(r.locales) >= maxTexts:
				r.parked = tooManyTexts
				return
			case found.damaged:
				r.parked = fmt.Sprintf("the label of %q comes from a damaged record of %s", wire.Clip(value, 100), res.target.id)
				return
			case labelBytes > wire.MaxLabelBytes:
				r.parked = fmt.Sprintf("its labels come to more than %d MiB at field %q", wire.MaxLabelBytes>>20, res.Path)
				return
			case found.miss != "":
				r.misses = append(r.misses, wire.Miss{Field: res.Path, Value: value, Reason: found.miss, Locale: found.lacking})
			}
			r.labels = append(r.labels, found)
		}
	}
}

// appendRecord appends the loaded record in the nth locale.
func (r *renderer) appendRecord(b []byte, n int) []byte {
	b = wire.AppendJSONString(append(b, `{"`+wire.FieldBusinessKey+`":`...), r.key)
	for _, p := range r.pieces {
		switch {
		case p.picks == plain && (p.text == "}" || p.text == "]"):
			b = append(b, p.text...)
		case p.picks == plain:
			b = append(separate(b), p.text...)
		case r.picks[p.picks+n] != "":
			b = append(append(separate(b), p.text...), r.picks[p.picks+n]...)
		case p.text == "":
			// An array's element cannot be left out without moving the others.
			b = append(separate(b), "null"...)
		}
	}
	return append(r.appendResolved(b, n), '}')
}

func (r *renderer) appendResolved(b []byte, n int) []byte {
	without := len(b)
	b = append(b, `,"`+wire.FieldResolved+`":{`...)
	empty := len(b)
	for _, u := range r.uses {
		if !u.many {
			if text := r.labels[u.from].in(n, ""); text != "" {
				b = append(append(separate(b), u.name...), text...)
			}
			continue
		}
		b = append(append(separate(b), u.name...), '[')
		for _, l := range r.labels[u.from:u.to] {
			b = append(separate(b), l.in(n, "null")...)
		}
		b = append(b, ']')
	}
	if len(b) == empty {
		return b[:without]
	}
	return append(b, '}')
}

func (l label) in(locale int, otherwise string) string {
	if l.texts == nil || l.texts[locale] == "" {
		return otherwise
	}
	return l.texts[locale]
}

// separate adds a comma unless an object or array has just opened.
func separate(b []byte) []byte {
	if last := b[len(b)-1]; last == '{' || last == '[' {
		return b
	}
	return append(b, ',')
}
