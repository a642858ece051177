package projection

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestANewDefinitionReportsWhatItBreaks(t *testing.T) {
	t.Parallel()
	const name, to = `"name":{"x-localized":true}`, `"to":{"x-references":"d","x-resolve-label":true}`
	const base = `"schema":{"properties":{` + name + `,` + to + `}`
	for fields, want := range map[string][]string{
		base + `},"locales":["de"]`:                                         nil,
		base + `,"required":["code"]}`:                                      {"b: ", "code"},
		base + `},"labelField":"code"`:                                      {`b: it has no text in the new label field "code"`},
		`"schema":{"properties":{"title":{"x-localized":true},` + to + `}}`: {`a: field "name" is no longer localized`},
		`"schema":{"properties":{` + name + `}}`:                            {`a: field "to" is no longer in the schema`},
		`"schema":{"properties":{` + name + `,"to":{}}}`:                    nil,
	} {
		h := openHarness(t, nil)
		h.define(`"name":"d",` + base + `}`)
		h.change("d", put("a", `{"code":"A","name":{"en":"one"},"to":"b"}`), put("b", `{"name":"plain"}`))
		var next wire.Definition
		require.NoError(t, wire.Decode([]byte(`{"bundle":"b","name":"d",`+fields+`}`), &next))
		foreseen := h.misfits(&next)
		require.Equal(t, foreseen, h.define(`"name":"d",`+fields).MisfitList, fields)
		require.Equal(t, min(len(want), 1), foreseen.MisfitCount, fields)
		for _, part := range want {
			require.Contains(t, foreseen.Misfits[0].Key+": "+foreseen.Misfits[0].Reason, part)
		}
	}
}

// misfits takes one step for each record.
func (h *harness) misfits(next *wire.Definition) (all wire.MisfitList) {
	h.misfitStepTime = 0
	for after := ""; ; {
		step, err := h.Misfits(ctx, wire.MisfitsRequest{Bundle: "b", Dictionary: "d", Definition: next, After: after})
		require.NoError(h.t, err)
		all.Add(step.MisfitList)
		if after = step.NextAfter; after == "" {
			return all
		}
	}
}

func TestAKnownMisfitIsListedButDoesNotCountAgainstTheNextDefinition(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	h.change("d", put("a", `{}`), put("b", `{"code":1}`))
	require.Equal(t, 1, h.define(`"name":"d","schema":{"required":["code"]}`).MisfitCount)
	outcome := h.define(`"name":"d","labelField":"nme","schema":{"required":["code"],"properties":{"name":{}}}`)
	require.Zero(t, outcome.MisfitCount)
	require.Equal(t, `labelField "nme" is not one of the schema's properties: name`, outcome.Warning)
	require.Equal(t, "a", h.misfits(nil).Misfits[0].Key)
}

func TestARecordWithTooManyTextsIsParked(t *testing.T) {
	h := withDependants(t, 0)
	h.define(`"name":"from","projection":true,"locales":["en","de","fr","es"],"schema":{"properties":{"tags":{"items":{"x-localized":true}}}}`)
	h.change("from", put("huge", fmt.Sprintf(`{"tags":[%s1]}`, strings.Repeat("1,", maxTexts/4))))
	h.settle()
	require.Equal(t, tooManyTexts, h.status().Parked[0].Reason)
	h.change("from", remove("huge"))
	h.settle()
	require.Zero(t, h.status().Dirty)
}

func TestARecordWithTooManyLabelsIsParkedUntilTheyShrink(t *testing.T) {
	h := withDependants(t, 2)
	h.change("target", put("1", `{"name":"`+strings.Repeat("x", 50_000)+`"}`))
	h.change("from", put("huge", fmt.Sprintf(`{"to":[%s1]}`, strings.Repeat("1,", 40_000))))
	h.settle()
	require.Empty(t, h.get("dict:b:from:en:huge"))
	require.Contains(t, h.get("dict:b:from:en:k01"), "xxx")
	status := h.status()
	require.Equal(t, 1, status.ParkedCount)
	require.Equal(t, "huge", status.Parked[0].Key)
	require.Equal(t, `its labels come to more than 4 MiB at field "to"`, status.Parked[0].Reason)
	require.Equal(t, 1, h.verify("from").Parked.Count)
	shown, err := h.Record(ctx, wire.RecordRequest{Bundle: "b", Dictionary: "from", Key: "huge", Locale: "en"})
	require.NoError(t, err)
	require.Equal(t, status.Parked[0].Reason, shown.Parked)

	h.change("target", put("1", `{"name":"short"}`))
	h.settle()
	require.Zero(t, h.status().Dirty)
	require.Equal(t, 40_003, h.countWith("short"))
	require.True(t, new(h.verify("from")).Clean())
}
