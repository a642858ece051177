package logread

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNeedleLooksInValuesOnly(t *testing.T) {
	entry := []byte(` {"seq":77,"node":"Settle:42","state":"failed","startedAt":1788000000009,"input":null,
		"wakeAt":1788000000010,"tenant":"shadowed","tenant":"Cafe\u0301 İSTANBUL",
		"error":"said \"No\" to C:\\new\u00c4","result":{"Customer":"\u041c\u041a\u0421 ΟΔΟΣ Straße \ud83d\ude80","n":9007199254740993}}`)
	for text, want := range map[string]bool{
		"sETTLE:4": true, `"no"`: true, `c:\newä`: true, "мкс": true, "οδος": true, "STRASSE": true, "🚀": true,
		"customer": true, "740993": true, "café istanbul": true, "tenant": false, "shadowed": false,
		"1788": false, "77": false, "result": false, "failed": false, "null": false, "u041c": false, "\n": false, `"settle`: false,
	} {
		assert.Equal(t, want, newNeedle(text).inEntry(entry, false), text)
	}
}

func TestNeedleIsFoundAcrossWindows(t *testing.T) {
	for padding := foldWindow - 40; padding < foldWindow; padding++ {
		entry := `{"result":"` + strings.Repeat("x", padding) + `N\u00c4DEL Ж` + strings.Repeat("y", 100) + `"}`
		require.True(t, newNeedle("nädel ж").inJSON([]byte(entry)), padding)
	}
}

// FuzzNeedle holds the search in JSON against a search in the decoded text.
func FuzzNeedle(f *testing.F) {
	f.Add("@AZ[`az{ @AZ[`az{ <Ж>\n\\]^", "z[`A")
	f.Add("@@@@@@@@[[[[[[[[", "`")
	f.Fuzz(func(t *testing.T, text, wanted string) {
		entry, err := json.Marshal(map[string]string{"result": text})
		require.NoError(t, err)
		if n := newNeedle(wanted); wanted != "" {
			require.Equal(t, n.inText([]byte(text)), n.inEntry(entry, false))
		}
	})
}
