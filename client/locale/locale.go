// Package locale spells locales and says which one serves for which. The worker and the dictionary
// reader both use it, so that they agree.
package locale

import (
	"slices"
	"strings"

	"golang.org/x/text/language"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Canonical spells a locale as Valkey keys do: pt_br is pt-BR. Its error is a bad_request.
func Canonical(name string) (string, error) {
	tag, err := language.Deprecated.Parse(name)
	if err != nil {
		return "", wire.Errorf(wire.BadRequest, "locale %q is not a BCP 47 language tag such as en or pt-BR", name)
	}
	return tag.String(), nil
}

// standIns serve a language in a script once its own parents have nothing. People write Chinese
// under a region when they mean a script, and Norwegian under either code.
var standIns = map[string][]string{
	"zh-Hant": {"zh-TW", "zh-Hant-TW", "zh-HK", "zh-Hant-HK", "zh-MO", "zh-Hant-MO"},
	"zh-Hans": {"zh-CN", "zh-Hans-CN", "zh-SG", "zh-Hans-SG"},
	"nb-Latn": {"no", "no-NO"},
	"nn-Latn": {"no", "no-NO"},
	"no-Latn": {"nb", "nb-NO"},
}

// Chain lists the locales whose text serves for a canonical locale, best first: the locale itself,
// its parents by CLDR, its stand-ins, and the default locale. Only the last may be in another script.
func Chain(locale, defaultLocale string) []string {
	chain := []string{locale}
	add := func(locales ...string) {
		for _, l := range locales {
			if !slices.Contains(chain, l) {
				chain = append(chain, l)
			}
		}
	}
	tag, _ := language.Deprecated.Parse(locale)
	// Variants and extensions go one by one, as in de-CH-1996.
	plain := withoutVariants(tag)
	for name := locale; strings.HasPrefix(name, plain+"-"); {
		name = name[:strings.LastIndexByte(name, '-')]
		add(name)
	}
	base, _ := tag.Base()
	script, _ := tag.Script()
	for step := language.Raw.Make(plain); !step.IsRoot(); step = step.Parent() {
		add(spellings(step, script)...)
	}
	add(standIns[base.String()+"-"+script.String()]...)
	add(defaultLocale)
	return chain
}

func withoutVariants(tag language.Tag) string {
	base, script, region := tag.Raw()
	plain, _ := language.Raw.Compose(base, script, region)
	return plain.String()
}

// spellings returns the tag's language and region with this script, and without it if it is implied
// there: zh-Hant-TW and zh-TW are one locale, but zh-Hant and zh are not.
func spellings(tag language.Tag, script language.Script) (names []string) {
	base, _, region := tag.Raw()
	short, _ := language.Raw.Compose(base, region)
	if implied, _ := short.Script(); implied == script {
		names = append(names, short.String())
	}
	long, _ := language.Raw.Compose(base, script, region)
	return append(names, long.String())
}
