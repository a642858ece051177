package projection

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A model holds dictionaries as plain maps and recomputes everything from them, sharing no code with
// the engine.
type model map[string]*modelDictionary

type modelDictionary struct {
	projection, fallback     bool
	locales                  []string
	defaultLocale            string
	labelField, scope        string
	localizedName, localNote bool
	references               map[string]modelReference

	records  map[string]map[string]any
	versions map[string]int
}

type modelReference struct {
	dictionary, field string
	label             bool
}

// modelPaths are where a record may refer: a field, an array, a nested field and one in an array of objects.
var modelPaths = []string{"one", "many", "in.one", "rows.one"}

func (d *modelDictionary) definition(name string) string {
	type object = map[string]any
	at := map[string]object{}
	for _, path := range modelPaths {
		at[path] = object{}
		if ref, ok := d.references[path]; ok {
			at[path] = object{"x-references": strings.TrimSuffix(ref.dictionary+"."+ref.field, "."), "x-resolve-label": ref.label}
		}
	}
	raw, _ := json.Marshal(object{
		"name": name, "projection": d.projection, "fallback": d.fallback, "locales": d.locales, "defaultLocale": d.defaultLocale,
		"labelField": d.labelField, "scope": d.scope, "schema": object{"properties": object{
			"name": object{"x-localized": d.localizedName},
			"one":  at["one"],
			"many": object{"items": at["many"]},
			"in":   object{"properties": object{"one": at["in.one"], "note": object{"x-localized": d.localNote}}},
			"rows": object{"items": object{"properties": object{"one": at["rows.one"]}}},
		}},
	})
	return string(raw[1 : len(raw)-1])
}

func (d *modelDictionary) pick(value any, locale string, holder *modelDictionary) any {
	byLocale, localized := value.(map[string]any)
	if !localized {
		byLocale = map[string]any{locale: value}
	}
	order := []string{locale}
	if d.fallback {
		order = append(order, strings.Split(locale, "-")[0], holder.defaultLocale)
	}
	for _, wanted := range order {
		for name, v := range byLocale {
			if strings.EqualFold(strings.ReplaceAll(name, "_", "-"), wanted) && v != nil && v != "" {
				return v
			}
		}
	}
	return nil
}

func spell(v any) string {
	if v == nil {
		return ""
	}
	return fmt.Sprint(v)
}

func referredAt(record map[string]any, path string) (values []string, many bool) {
	head, tail, nested := strings.Cut(path, ".")
	items, many := record[head].([]any)
	if !many {
		items = []any{record[head]}
	}
	for _, item := range items {
		if nested {
			object, _ := item.(map[string]any)
			item = object[tail]
		}
		values = append(values, spell(item))
	}
	return values, many
}

func (m model) target(from *modelDictionary, ref modelReference, value string) (record map[string]any, miss string) {
	target := m[ref.dictionary]
	if target == nil {
		return nil, "undefined"
	}
	if target.scope != "" && target.scope != from.scope {
		return nil, "scope"
	}
	miss = "absent"
	for key, candidate := range target.records {
		if ref.field == "" && key == value || ref.field != "" && spell(candidate[ref.field]) == value {
			if record != nil {
				return nil, "ambiguous"
			}
			record, miss = candidate, ""
		}
	}
	return record, miss
}

func (m model) miss(from *modelDictionary, ref modelReference, value string) (reason, locale string) {
	record, reason := m.target(from, ref, value)
	if reason != "" {
		return reason, ""
	}
	target := m[ref.dictionary]
	lacking := slices.DeleteFunc(slices.Clone(from.locales), func(locale string) bool {
		return from.pick(record[target.labelField], locale, target) != nil
	})
	switch len(lacking) {
	case 0:
		return "", ""
	case len(from.locales):
		return "no_label", ""
	}
	return "untranslated", lacking[0]
}

func (m model) render(d *modelDictionary, key, locale string) map[string]any {
	out := maps.Clone(d.records[key])
	out["businessKey"] = key
	localize := func(object map[string]any, field string) {
		if object[field] = d.pick(object[field], locale, d); object[field] == nil {
			delete(object, field)
		}
	}
	if d.localizedName {
		localize(out, "name")
	}
	if in, ok := out["in"].(map[string]any); ok && d.localNote {
		in = maps.Clone(in)
		localize(in, "note")
		out["in"] = in
	}
	resolved := map[string]any{}
	for path, ref := range d.references {
		values, many := referredAt(d.records[key], path)
		labels := make([]any, len(values))
		for i, value := range values {
			if record, _ := m.target(d, ref, value); record != nil && value != "" {
				labels[i] = d.pick(record[m[ref.dictionary].labelField], locale, m[ref.dictionary])
			}
		}
		if ref.label && many {
			resolved[path] = labels
		} else if ref.label && labels[0] != nil {
			resolved[path] = labels[0]
		}
	}
	if len(resolved) > 0 {
		out["_resolved"] = resolved
	}
	return out
}

// recompute returns what Valkey must hold, and each dictionary's misses.
func (m model) recompute() (contents map[string]any, misses map[string][]wire.Miss) {
	contents, misses = map[string]any{}, map[string][]wire.Miss{}
	join := func(key, member string) {
		members, _ := contents[key].([]string)
		contents[key] = slices.Compact(slices.Sorted(slices.Values(append(members, member))))
	}
	for name, d := range m {
		for key, record := range d.records {
			if !d.projection {
				break
			}
			join("dictidx:b:"+name, key)
			for _, locale := range d.locales {
				contents["dict:b:"+name+":"+locale+":"+key] = m.render(d, key, locale)
			}
			for path, ref := range d.references {
				values, _ := referredAt(record, path)
				for _, value := range slices.DeleteFunc(values, func(v string) bool { return v == "" }) {
					join("fk:b:"+ref.dictionary+":"+value, name+":"+key)
					if reason, locale := m.miss(d, ref, value); reason != "" && ref.label {
						misses[name] = append(misses[name], wire.Miss{Key: key, Field: path, Value: value, Reason: reason, Locale: locale})
					}
				}
			}
		}
	}
	return contents, misses
}
