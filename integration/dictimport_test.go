package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

func TestAnImportErasesNothingThatOthersWriteMeanwhile(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.Start(t)}
	for name, mode := range map[string]dictfile.Mode{"merge": dictfile.Merge, "guarded": dictfile.Guarded} {
		p.Define(`"name":"` + name + `","locales":["de","fr"],"schema":{"properties":{"name":{"x-localized":true}}}`)
		// The bytes that a query gives must be those that are stored, whatever JSON might escape.
		p.Change(name, rig.DictPut("A", `{"name":{"de":"a"}}`), rig.DictPut("B", "{ \"name\":{\"de\":\"<\u2028&\\u00e9\"}}"))
		dictionary := rig.Surely(p.Client.Dictionary(p.Ctx(), wire.DictionaryID{Bundle: "space", Dictionary: name}))
		options := dictfile.ImportOptions{Mode: mode, Timeout: testenv.Patience}
		// The row without a key fails when the others have been read, and before they are sent.
		options.Failed = func(f dictfile.RowFailure) {
			if f.Key == "" {
				p.Change(name, rig.DictPut("A", `{"name":{"de":"a","fr":"à"}}`))
			}
		}
		report, err := dictfile.Import(p.Ctx(), p.Client, dictionary, strings.NewReader("key,name.de\nA,ä\nB,b\nC,c\n,d\n"), options)
		require.NoError(t, err)
		require.Equal(t, []int{2, 2, 0}, []int{report.Changed, report.FailedCount, report.Unconfirmed}, name)
		require.ErrorContains(t, report.Failed[1], `line 2, key "A": someone changed the record`)
		require.Contains(t, p.MustCLI("dict", "get", name, "A"), "à")
	}
}
