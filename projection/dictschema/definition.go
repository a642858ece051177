// Package dictschema compiles a dictionary's definition and checks records against it. The worker,
// the importer and the console share it, so that they agree on what a definition means.
package dictschema

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"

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

// CheckKey returns a bad_request unless key suits a record.
func CheckKey(key string) error {
	if key == "" || len(key) > wire.MaxRecordKeyBytes {
		return wire.Errorf(wire.BadRequest, "a key must have 1 to %d bytes, not %d", wire.MaxRecordKeyBytes, len(key))
	}
	if !utf8.ValidString(key) {
		return wire.Errorf(wire.BadRequest, "the key is not valid UTF-8")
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
		locale, err := CanonicalLocale(spelt)
		if err != nil {
			return err
		}
		if !slices.Contains(def.Locales, locale) {
			def.Locales = append(def.Locales, locale)
		}
	}
	def.DefaultLocale, err = CanonicalLocale(cmp.Or(def.DefaultLocale, declared[0]))
	return err
}

// CanonicalLocale spells a locale as Valkey keys do: pt_br is pt-BR.
func CanonicalLocale(locale string) (string, error) {
	tag, err := language.Deprecated.Parse(locale)
	if err != nil {
		return "", wire.Errorf(wire.BadRequest, "locale %q is not a BCP 47 language tag such as en or pt-BR", locale)
	}
	return tag.String(), nil
}

// Lineage lists a canonical locale and then its parents: zh-Hant-TW, zh-Hant, zh.
func Lineage(locale string) []string {
	lineage := []string{locale}
	for cut := strings.LastIndexByte(locale, '-'); cut > 0; cut = strings.LastIndexByte(locale, '-') {
		locale = locale[:cut]
		lineage = append(lineage, locale)
	}
	return lineage
}
