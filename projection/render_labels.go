package projection

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// chains lists, for each of these locales, the locales that d tries in order for a value of source.
func (d *dictionary) chains(locales []string, source *dictionary) [][]string {
	chains := make([][]string, len(locales))
	for i, tag := range locales {
		chains[i] = []string{tag}
		if *d.Definition.Fallback {
			chains[i] = locale.Chain(tag, source.Definition.DefaultLocale)
		}
	}
	return chains
}

// labelOf returns the JSON of a record's label in all its locales.
func (d *dictionary) labelOf(data string) string {
	return cmp.Or(memberOf(data, d.Definition.LabelField), "null")
}

// localeNames remembers the canonical spelling of the names in localized values. A name that is no
// locale has "".
type localeNames map[string]string

func (names localeNames) canonical(name string) string {
	tag, known := names[name]
	if !known {
		tag, _ = locale.Canonical(name)
		names[name] = tag
	}
	return tag
}

// appendPicks appends the JSON that each chain takes from a localized value, or "" if it finds none.
func (names localeNames) appendPicks(picks []string, value string, chains [][]string) []string {
	type choice struct{ locale, value string }
	if !strings.HasPrefix(value, "{") {
		if isBlank(value) {
			value = ""
		}
		for range chains {
			picks = append(picks, value)
		}
		return picks
	}
	choices := make([]choice, 0, 8)
	gjson.Parse(value).ForEach(func(name, value gjson.Result) bool {
		if locale := names.canonical(name.Str); locale != "" && !isBlank(value.Raw) {
			choices = append(choices, choice{locale, value.Raw})
		}
		return true
	})
	for _, chain := range chains {
		pick := ""
		for _, locale := range chain {
			if at := slices.IndexFunc(choices, func(c choice) bool { return c.locale == locale }); at >= 0 {
				pick = choices[at].value
				break
			}
		}
		picks = append(picks, pick)
	}
	return picks
}

func isBlank(json string) bool { return json == "null" || json == `""` }

// A label is what a value resolves to.
type label struct {
	// texts has JSON for each locale, or "". bytes is the length of the longest.
	texts []string
	bytes int
	// miss is the reason why some or all locales have no text, and lacking the first of those if others have.
	miss, lacking string
	// damaged means that the target exists, but cannot be read.
	damaged bool
}

func newLabel(texts, locales []string) label {
	l := label{texts: texts}
	for _, text := range texts {
		l.bytes = max(l.bytes, len(text))
	}
	if l.bytes == 0 {
		l.miss = wire.MissNoLabel
	} else if at := slices.Index(texts, ""); at >= 0 {
		l.miss, l.lacking = wire.MissUntranslated, locales[at]
	}
	return l
}

// maxRemembered bounds a resolver's memory when few records share a target.
const maxRemembered = 4096

// A resolver finds the labels of one link. It lives no longer than its snapshot, so what it
// remembers cannot go stale.
type resolver struct {
	link
	// name is the reference's path as a JSON name, colon included.
	name   string
	target *dictionary
	chains [][]string
	known  map[string]label
	// resolved and missed count values.
	resolved, missed int
}

func (r *renderer) newResolver(l link) *resolver {
	res := &resolver{link: l, name: string(wire.AppendJSONString(nil, l.Path)) + ":", known: map[string]label{}}
	if target := r.byName[l.from.sibling(l.Dictionary)]; target != nil && !target.dropped() {
		res.target, res.chains = target, l.from.chains(r.locales, target)
	}
	return res
}

func (r *renderer) resolve(res *resolver, value string) label {
	found, known := res.known[value]
	if !known {
		if len(res.known) == maxRemembered {
			clear(res.known)
		}
		found = r.findLabel(res, value)
		res.known[value] = found
	}
	if found.bytes > 0 {
		res.resolved++
	} else {
		res.missed++
	}
	return found
}

func (r *renderer) findLabel(res *resolver, value string) label {
	switch {
	case res.target == nil:
		return label{miss: wire.MissAbsent}
	case res.target.hiddenFrom(res.from):
		return label{miss: wire.MissScope}
	}
	key := value
	if res.TargetField != "" {
		key = ""
		prefix := res.target.lookupOn(res.TargetField).valuePrefix(value)
		for match := range scanWith(store.BucketOf(r.tx, indexBucket).KeyCursor(), prefix, "") {
			if key != "" {
				return label{miss: wire.MissAmbiguous}
			}
			key = match
		}
	}
	target := r.records.get(res.target.Table, key, nil)
	switch {
	case target.damaged:
		return label{damaged: true}
	case !target.exists():
		return label{miss: wire.MissAbsent}
	}
	return newLabel(r.names.appendPicks(nil, res.target.labelOf(target.data), res.chains), r.locales)
}
