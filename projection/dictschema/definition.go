// Package dictschema compiles a dictionary's definition and checks records against it. The worker,
// the importer and the console share it, so that they agree on what a definition means.
package dictschema

import (
	"cmp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
)

// A Schema is a compiled definition. It never changes, and is safe for concurrent use.
type Schema struct {
	// Definition has its defaults filled in and its locales in canonical spelling.
	Definition wire.Definition
	// Root describes a record.
	Root *Field
	// References are in the order of their paths.
	References []*Reference

	validator *jsonschema.Schema
	budget    *budget
}

// Compile checks a definition. Its error is a *wire.Error that names the fault.
func Compile(def wire.Definition) (*Schema, error) {
	if err := CheckName("bundle", def.Bundle); err != nil {
		return nil, err
	}
	if err := CheckName("name", def.Name); err != nil {
		return nil, err
	}
	if err := settleLocales(&def); err != nil {
		return nil, err
	}
	if err := checkSource(def.Source); err != nil {
		return nil, err
	}
	def.LabelField = cmp.Or(def.LabelField, wire.DefaultLabelField)
	def.Fallback = new(def.Fallback == nil || *def.Fallback)
	s := &Schema{Definition: def}
	if err := s.compileSchema(); err != nil {
		return nil, err
	}
	return s, nil
}

// CheckName returns a bad_request, naming the field, unless name suits a bundle or a dictionary.
func CheckName(field, name string) error {
	if !wire.IsName(name) || len(name) > wire.MaxDictNameBytes {
		return wire.Errorf(wire.BadRequest, "%s must be 1 to %d characters of A-Za-z0-9_-, not %q", field, wire.MaxDictNameBytes, name)
	}
	return nil
}

func settleLocales(def *wire.Definition) (err error) {
	if len(def.Locales) > wire.MaxLocales {
		return wire.Errorf(wire.TooLarge, "locales has %d entries and may have %d", len(def.Locales), wire.MaxLocales)
	}
	declared := def.Locales
	if len(declared) == 0 && def.DefaultLocale != "" {
		declared = []string{def.DefaultLocale}
	}
	if len(declared) == 0 {
		if def.Projection {
			return wire.Errorf(wire.BadRequest, `a projected dictionary needs locales, such as ["en"]`)
		}
		return nil
	}
	def.Locales = nil
	for _, spelt := range declared {
		tag, err := locale.Canonical(spelt)
		if err != nil {
			return err
		}
		if !slices.Contains(def.Locales, tag) {
			def.Locales = append(def.Locales, tag)
		}
	}
	def.DefaultLocale, err = locale.Canonical(cmp.Or(def.DefaultLocale, declared[0]))
	return err
}

// SplitLocale takes a column's name such as name_ru or name_pt_br apart, if it ends in one of these
// canonical locales. The longest ending wins.
func SplitLocale(column string, locales []string) (field, tag string, ok bool) {
	for i, c := range column {
		if i == 0 || !strings.ContainsRune("_-. ", c) {
			continue
		}
		tag, err := locale.Canonical(column[i+1:])
		if err == nil && slices.Contains(locales, tag) {
			return column[:i], tag, true
		}
	}
	return "", "", false
}
