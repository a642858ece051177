package console

import (
	"bytes"
	"encoding/json"
	"html"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

var colouring = regexp.MustCompile(`</?[biu]>`)

func TestFormattedJSONIsIndentedAndOtherwiseUntouched(t *testing.T) {
	for _, raw := range []string{
		`9007199254740993`, `-1.10E+400`, `"</pre><b>&amp;"`, `"ends in \\"`, `"\"{,:]"`, `"a\u0000b"`, `null`, `[]`, `{ }`,
		` {"a" : [1, [ ], {}, {"b":null}], "a":"twice", "":[[true]]}`, "[1,\n\t2\r\n]",
	} {
		var want bytes.Buffer
		require.NoError(t, json.Indent(&want, []byte(raw), "", "  "))
		text := colouring.ReplaceAllString(string(formatSource([]byte(raw))), "")
		require.NotContains(t, text, "<")
		require.Equal(t, want.String(), html.UnescapeString(text))
	}
}

func TestStringsAreShownAsTheirText(t *testing.T) {
	shown := colouring.ReplaceAllString(string(formatJSON([]byte(`"\u0418\ud83d\ude00\r\n\"a\" \u202e\u001b<"`))), "")
	require.Equal(t, "\"И😀\n\"a\" \\u202e\\u001b<\"", html.UnescapeString(shown))
}

func TestAnErrorKeepsBothItsEnds(t *testing.T) {
	python := "Traceback:\n" + strings.Repeat("  File x\n", 100) + "KeyError: 'id'\n"
	require.Equal(t, []string{"Traceback:", "KeyError: 'id'"}, errorGist(python))
	require.Equal(t, []string{"TypeError: x"}, errorGist("TypeError: x\n    at f (a.js:1)"))
	folded := foldError(python)
	require.True(t, strings.HasSuffix(folded.Tail, "KeyError: 'id'"))
	require.Equal(t, python, folded.Head+"\n"+folded.Middle+"\n"+folded.Tail+"\n")
}

func TestSharesAreNotRoundedToAllOrNothing(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 2.0 / 5000: "<0.1%", 4998.0 / 5000: ">99.9%", 1: "100%"} {
		require.Equal(t, want, percent(share))
	}
	quietDay := column{Tally: wire.Tally{Total: 38, Done: 37, Failed: 1}}
	quietDay.draw(5000)
	require.Equal(t, []string{"6.00%", "1.50%"}, []string{quietDay.AllTop, quietDay.FailedTop})
	require.Equal(t, sparkline{2, "M0.5 100v-14M1.5 100v-100", "M0.5 100v-4"}, newSparkline([]int{38, 5000}, []int{1, 0}))
}

func TestNoFormLetsABrowserRestoreItsControls(t *testing.T) {
	pages, _ := fs.Glob(assets, "templates/pages/*.html")
	for _, file := range append(pages, "templates/layout.html", "templates/parts.html") {
		text, _ := assets.ReadFile(file)
		for _, form := range regexp.MustCompile(`<form[^>]*>`).FindAllString(string(text), -1) {
			require.Regexp(t, `autocomplete="off"|action="/signin"`, form, file)
		}
	}
}

func TestFormattedJSONIsBounded(t *testing.T) {
	for _, raw := range []string{strings.Repeat("[", 1<<20) + strings.Repeat("]", 1<<20), `"` + strings.Repeat("é", 4<<20) + `"`} {
		formatted := string(formatJSON([]byte(raw)))
		require.Less(t, len(formatted), maxFormatted+1000)
		require.Contains(t, formatted, "cut short")
	}
}

func TestAnAnnotationIsSetWhereItsPointerLeads(t *testing.T) {
	for _, c := range []struct{ pointer, before, after string }{
		{"", `{"z":1,"a":1.0}`, `{"z":1,"a":1.0,"x":true}`},
		{"/a~1b/~01", `{"a/b":{"~1":{"x":false,"y":1}},"x":0}`, `{"a/b":{"~1":{"x":true,"y":1}},"x":0}`},
		{"/allOf/1/0", `{"allOf":[{"0":{}},{"0":{}}]}`, `{"allOf":[{"0":{}},{"0":{"x":true}}]}`},
	} {
		require.Equal(t, c.after, withMember(gjson.Parse(c.before), append(dictschema.PointerSteps(c.pointer), "x"), "true"))
	}
}

func TestLiveViewsShareRenderingsAndKeepToTheirBudget(t *testing.T) {
	// Tabs poll every second for a minute, while changes never stop and a rendering takes 5 ms.
	const cost = 5 * time.Millisecond
	watch := func(tabs, pages int) (renderings map[string]int) {
		renderings = map[string]int{}
		synctest.Test(t, func(t *testing.T) {
			l := liveViews{views: map[liveKey]*liveView{}}
			for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Second) {
				for tab := range tabs {
					l.changes.Add(1)
					raw := httptest.NewRequest(http.MethodGet, "/"+strconv.Itoa(tab%pages), nil)
					l.serve(httptest.NewRecorder(), &request{Request: raw, ctx: t.Context(), now: time.Now()}, func(r *request) rendering {
						renderings[r.URL.Path]++
						time.Sleep(cost)
						return rendering{status: http.StatusOK}
					})
				}
			}
		})
		return renderings
	}
	require.Equal(t, map[string]int{"/0": 60}, watch(100, 1))
	different := watch(100, 100)
	require.Len(t, different, 100)
	for page, n := range different {
		require.Equal(t, 3, n, "%s: 100 pages of 5 ms, at one part in 40, are each due every 20 s", page)
	}
}

func TestALiveViewRecoversFromARenderingThatWaited(t *testing.T) {
	now := time.Now()
	v := liveView{renderedAt: now, cost: 25 * time.Second}
	require.False(t, v.due(now.Add(29*time.Second), 1, 10))
	require.True(t, v.due(now.Add(30*time.Second), 1, 10))
}

func TestAMissInAnArrayOfKeysIsMarked(t *testing.T) {
	references := []*dictschema.Reference{{Path: "to", Steps: []string{"to"}, ResolveLabel: true}}
	for labels, want := range map[string]cell{
		`{"to":["Japan",null]}`:    {Value: "JP, SU", Label: "Japan, –", Unlabelled: true},
		`{"to":["Japan","Union"]}`: {Value: "JP, SU", Label: "Japan, Union"},
	} {
		require.Equal(t, want, newCell("to", gjson.Parse(`["JP","SU"]`), gjson.Parse(labels).Map(), references))
	}
}

func TestEveryPageParses(t *testing.T) {
	pages := pageTemplates()
	require.Contains(t, pages, "run")
	for name, parse := range pages {
		require.NotPanics(t, func() { parse() }, name)
	}
}
