package locale

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhichTextALocaleGets(t *testing.T) {
	for held, wants := range map[string]map[string]string{
		"zh zh-Hant sr no": {
			"zh-TW": "zh-Hant", "zh-HK": "zh-Hant", "zh-MO": "zh-Hant", "zh-Hant-CN": "zh-Hant", "zh-CN": "zh", "zh-Hans": "zh",
			"zh-Hans-TW": "zh", "sr-Latn": "en", "sr-Latn-RS": "en", "sr-ME": "en", "sr-RS": "sr", "sr-Cyrl": "sr",
			"nb": "no", "nb-NO": "no", "nn": "no",
		},
		"zh-Hans zh-Hant": {"zh-CN": "zh-Hans", "zh": "zh-Hans", "zh-SG": "zh-Hans", "zh-TW": "zh-Hant"},
		"zh-CN zh-TW":     {"zh": "zh-CN", "zh-Hans": "zh-CN", "zh-Hant": "zh-TW", "zh-HK": "zh-TW", "zh-Hant-TW": "zh-TW"},
		"zh-HK":           {"zh-TW": "zh-HK", "zh-Hant": "zh-HK", "zh": "en", "zh-CN": "en"},
		"zh-HK zh-Hant":   {"zh-MO": "zh-HK", "zh-TW": "zh-Hant"},
		"zh":              {"zh-TW": "en", "zh-Hant": "en", "zh-HK": "en"},
		"nb sr-Latn":      {"no": "nb", "no-NO": "nb", "sr": "en", "sr-ME": "sr-Latn", "sr-Latn-RS": "sr-Latn"},
		"es es-419":       {"es-MX": "es-419", "es-ES": "es", "es-419": "es-419"},
		"es pt pt-PT":     {"es-MX": "es", "pt-AO": "pt-PT", "pt-BR": "pt"},
		"pt-BR en-001":    {"pt": "en", "en-GB": "en-001", "en-US": "en", "en-DE": "en-001"},
		"de de-CH uz":     {"de-CH-1996": "de-CH", "de-AT-u-co-phonebk": "de", "de-x-kids": "de", "uz-Arab": "en", "uz-Latn": "uz"},
		"tlh qaa":         {"tlh-US": "tlh", "qaa-DE": "qaa", "und": "en", "x-own": "en"},
	} {
		for asked, want := range wants {
			chain := Chain(asked, "en")
			first := slices.IndexFunc(chain, func(l string) bool { return l == "en" || slices.Contains(strings.Fields(held), l) })
			require.Equal(t, want, chain[first], "%s, of %s, by %v", asked, held, chain)
			require.NotContains(t, chain, "", asked)
		}
	}
}
