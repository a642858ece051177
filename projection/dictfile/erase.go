package dictfile

import (
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// An EraseRefusal is a table that lacks the columns for values of a stored record, and would erase
// them. It names the first such record. Its code is conflict.
type EraseRefusal struct {
	Line int
	Key  string
	// Fields are dotted paths, such as name.en.
	Fields []string
}

func (r *EraseRefusal) Error() string {
	return fmt.Sprintf("nothing was changed: the table has no column for %s, which line %d would erase from record %s; "+
		"pass --merge to keep what the file lacks, or --replace to erase it", listOf(r.Fields), r.Line, quote(r.Key))
}

func (r *EraseRefusal) Unwrap() error { return wire.Errorf(wire.Conflict, "%s", r.Error()) }

// erasedBy lists the values of a stored record that no column stands for. Without a row's data, it
// lists those that some row might erase.
func (l *layout) erasedBy(rowData, stored []byte) []string {
	return l.appendErased(nil, l.root, gjson.ParseBytes(rowData), gjson.ParseBytes(stored))
}

func (l *layout) appendErased(erased []string, n *node, fresh, stored gjson.Result) []string {
	// A plain cell of a localized field stands for one locale. Any other cell stands for the whole value.
	hasWholeCell := slices.ContainsFunc(n.columns, func(i int) bool { return l.columns[i].isJSON || !n.localized })
	givesLocalesAsJSON := len(n.columns) > 0 && len(n.children) == 0 && l.locale < 0 && fresh.IsObject()
	if hasWholeCell || givesLocalesAsJSON || isBlank(stored.Raw) {
		return erased
	}
	bareCellGives := func(tag string) bool { return len(n.columns) > 0 && slices.Contains(l.bareLocales, tag) }
	if !stored.IsObject() {
		tag := l.fields.Definition.DefaultLocale
		if n.localized && (n.byName[tag] != nil || bareCellGives(tag)) {
			return erased
		}
		return append(erased, n.path)
	}
	for member, value := range stored.ForEach {
		name := member.Str
		if n.localized && n.byName[name] == nil {
			name = l.fields.canonicalLocale(name)
		}
		var given gjson.Result
		if fresh.Exists() {
			given = fresh.Get(gjson.Escape(name))
		}
		if child := n.byName[name]; child != nil {
			erased = l.appendErased(erased, child, given, value)
		} else if !isBlank(value.Raw) && !given.Exists() && !bareCellGives(name) {
			erased = append(erased, n.pathOf(name))
		}
	}
	return erased
}
