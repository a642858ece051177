package textfold

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/unicode/norm"
)

func folded(text string) string { return string(Append(nil, []byte(text))) }

func TestSpellingsOfOneWordFoldAlike(t *testing.T) {
	for want, spellings := range map[string][]string{
		"café":     {"CAFÉ", "cafe\u0301", "CAFE\u0301"},
		"istanbul": {"İSTANBUL", "I\u0307STANBUL", "ıstanbul", "ＩＳＴＡＮＢＵＬ"},
		"strasse":  {"Straße", "STRAẞE"},
		"οδόσ":     {"ΟΔΌΣ", "οδο\u0301ς"},
		"việt":     {"VIE\u0302\u0323T", "VIẸ\u0302T"},
		"한글":       {norm.NFD.String("한글")},
		"ガス":       {"ｶﾞｽ", "カ\u3099ス"},
		"office 🚀": {"oﬃce\u00a0🚀"},
	} {
		for _, spelling := range append(spellings, want) {
			assert.Equal(t, want, folded(spelling), "%+q", spelling)
		}
	}
	assert.NotContains(t, folded("cafe\u0301"), "cafe")
}

// The quick paths, the escapes and the pieces are all held against the definition.
func TestEveryWayGivesTheDefinedForm(t *testing.T) {
	parts := []string{
		"@AZ[`az{", "PLAIN TEXT", "e", "I", "İ", "\\", `"`, "\n", "\x00", "<", "\u0301", "\u0307", "\u0323", "\u0338",
		"Ж", "Й", "ß", "ς", "ﬃ", "\u1112", "\u1161", "\u11ab", "하", "ｶ", "ﾞ", "🚀", "𐐀", "𠀋", "Å",
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		var joined []byte
		for range random.IntN(12) {
			joined = append(joined, parts[random.IntN(len(parts))]...)
		}
		text := string(joined)
		want := string(appendCluster(nil, []byte(text)))
		for _, form := range []string{text, norm.NFC.String(text), norm.NFD.String(text), norm.NFKC.String(text)} {
			require.Equal(t, want, folded(form), "%+q", form)
		}
		var escaped, pieces []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			escaped = fmt.Appendf(escaped, `\u%04X`, unit)
		}
		for len(escaped) > 0 {
			pieces, escaped = AppendJSON(pieces, escaped, 1+random.IntN(30))
		}
		require.Equal(t, want, string(pieces), "%+q", text)
	}
}

func BenchmarkAppendJSON(b *testing.B) {
	for name, text := range map[string]string{"ascii": `{"Order":42,"note":"card declined"}`, "cyrillic": `{"имя":"Заказ отклонён"}`} {
		b.Run(name, func(b *testing.B) {
			raw := bytes.Repeat([]byte(text), 500)
			b.SetBytes(int64(len(raw)))
			dst := Append(nil, raw)
			for b.Loop() {
				dst, _ = AppendJSON(dst[:0], raw, len(raw))
			}
		})
	}
}
