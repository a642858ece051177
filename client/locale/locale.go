// Package locale spells locales and says which one serves for which. The worker and the dictionary
// reader both use it, so that they agree.
package locale

import (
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

// Chain lists the locales whose text serves for a canonical locale, best first: the locale itself,
// its parents, and the default locale.
func Chain(locale, defaultLocale string) []string {
	chain := []string{locale}
	for cut := strings.LastIndexByte(locale, '-'); cut > 0; cut = strings.LastIndexByte(locale, '-') {
		locale = locale[:cut]
		chain = append(chain, locale)
	}
	return append(chain, defaultLocale)
}
