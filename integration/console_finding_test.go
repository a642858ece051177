package integration

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func closedRun(id, status string, start int64, more string) rig.Entry {
	return rig.RunEntry(id, fmt.Sprintf(`{"workflow":"w.js","status":%q,"startedAt":%d,"endedAt":%d%s}`, status, start, start+1, more))
}

func TestConsoleFindsRunsAsPeopleNameThem(t *testing.T) {
	t.Parallel()
	r, now := rig.Start(t), time.Now().UnixMilli()
	entries := []rig.Entry{
		closedRun("labelled", wire.Failed, now-900, `,"labels":{"order":"42"},"error":"timeout"`),
		closedRun("mention", wire.Done, now-800, `,"params":{"order":42}`),
		closedRun("jane", wire.Done, now-700, `,"labels":{"Customer":"Jane Doe"}`),
		closedRun("params", wire.Done, now-600, `,"params":{"order":55}`),
		closedRun("camel", wire.Done, now-500, `,"params":{"orderId":56}`),
		closedRun("buried", wire.Done, now-400, `,"labels":{"batch":"7"}`),
	}
	for i := range 60 {
		entries = append(entries, closedRun(fmt.Sprint("noise", i), wire.Done, now-int64(i), `,"params":{"batch":1,"size":7}`))
	}
	r.Commit(entries...)
	for search, want := range map[string][]string{
		"Order 42 failed": {"labelled"}, "failed order 42": {"labelled"}, "TIMEOUT order #42": {"labelled"}, "Failed": {"labelled"},
		"42 order": {"labelled", "mention"}, "customer Jane Doe": {"jane"}, "doe jane": {"jane"},
		"order 55": {"params"}, "order 56": {"camel"}, "imeou": nil,
	} {
		require.Equal(t, want, listedRuns(r, "/runs?q="+url.QueryEscape(search)), search)
	}
	require.Equal(t, "buried", listedRuns(r, "/runs?q=Batch+7")[0])
	require.Equal(t, []string{"labelled"}, listedRuns(r, linkIn(r, "/runs?q=imeou", `id="scan" class="button primary" href="([^"]*)"`)))
}

func linkIn(r *rig.Rig, path, pattern string) string {
	r.T.Helper()
	_, body := r.Get(path)
	match := regexp.MustCompile(pattern).FindStringSubmatch(body)
	require.NotNil(r.T, match, "%s has no %s", path, pattern)
	return html.UnescapeString(match[1])
}

func TestConsolePagesDoNotDriftAsRunsArrive(t *testing.T) {
	t.Parallel()
	r, start := rig.Start(t), time.Now().Add(-time.Minute).UnixMilli()
	commit := func(from, to int, start int64) {
		var entries []rig.Entry
		for i := from; i < to; i++ {
			entries = append(entries, closedRun(fmt.Sprint("r", i), wire.Done, start+int64(i), ""))
		}
		r.Commit(entries...)
	}
	const next, previous = `href="([^"]*)" rel="next"`, `href="([^"]*)" rel="prev"`
	commit(0, 120, start)
	second := linkIn(r, "/runs?since=1h", next)
	third := linkIn(r, second, next)
	fixed := r.Fetch(http.MethodGet, linkIn(r, "/runs?since=1h", `id="fixed" href="([^"]*)"`), "").Header.Get("Location")
	commit(120, 130, start+time.Hour.Milliseconds())
	for path, first := range map[string]string{second: "r69", third: "r19", linkIn(r, third, previous): "r69", fixed: "r119", "/runs": "r129"} {
		require.Equal(t, first, listedRuns(r, path)[0], path)
	}
	requireTexts(t, pageText(r, 400, "/runs?from=yesterday"), "The time from")
}

func TestConsoleShowsARunsOwnOutcome(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--token", "full", "--read-token", "view")
	trace := `"Traceback:\n` + strings.Repeat(`  File \"x.py\"\n`, 900) + `KeyError: id"`
	r.Commit(rig.RunEntry("a", `{"workflow":"w","status":"failed","startedAt":1788000000000,"error":`+trace+`,"params":{"password":"hunter2"}}`))
	get := func(token, path string) rig.HTTPReply {
		return r.Fetch(http.MethodGet, path, "", "Authorization", "Bearer "+token)
	}
	requireTexts(t, get("view", "/runs").Body, "KeyError: id")
	page := get("view", "/runs/a").Body
	requireTexts(t, page, "KeyError: id</div>", "<dt>Took<dd>–")
	require.NotContains(t, page, "Reveal")

	page = get("full", "/runs/a").Body
	require.NotContains(t, page, "hunter2")
	reveal := html.UnescapeString(regexp.MustCompile(`class="reveal" href="([^"]*)"`).FindStringSubmatch(page)[1])
	require.Contains(t, get("full", reveal).Body, "hunter2")
	require.Equal(t, http.StatusForbidden, get("view", reveal).Status)
}

func TestConsoleSaysWhatValkeyLacks(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.DefineForConsole("types", `{"properties":{"name":{"x-localized":true}}}`, "OP", `{"name":{"en":"Operational","ru":"Действующий"}}`, "X", `{}`)
	r.DefineForConsole("craft", `{"properties":{"type":{"x-references":"types"}}}`, "ISS", `{"type":"OP"}`)
	r.AwaitPage("/dictionaries", "Valkey is up to date")
	const craft, types = "/dictionary?bundle=space&name=craft", "/dictionary?bundle=space&name=types"
	for _, search := range []string{" op ", "ДЕЙСТВ"} {
		found := pageText(r, 200, types+"&q="+url.QueryEscape(search))
		require.Contains(t, found, "OP Operational")
		require.NotContains(t, found, " X ")
	}
	rest := rig.Ask(r, wire.ListRecords, wire.ListRecordsRequest{Bundle: "space", Dictionary: "types", Search: "operational", After: "OP"})
	require.Empty(t, rest.Items)
	requireTexts(t, pageText(r, 200, craft+"&key=ISS"), "dict:space:craft:en:ISS")
	requireTexts(t, pageText(r, 200, craft+"&tab=misses"), "No misses")

	postForm(r, "/dictionary/labels", "bundle=space&name=craft&field=type&resolve=on")
	r.AwaitPage(craft, "A backfill is needed")
	ticked := pageText(r, 200, craft+"&key=ISS") + pageText(r, 200, craft+"&tab=misses") + pageText(r, 200, "/")
	for _, untrue := range []string{"up to date", "dict:space:craft:en:ISS", "No misses"} {
		require.NotContains(t, ticked, untrue)
	}
}

func TestSmallScreensAndKeyboardInABrowser(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitOrders(r)
	locales := strings.Fields("en de fr es it pt nl sv da fi pl cs hu ro el tr ja ko")
	rig.Send(r, wire.DefineDictionary, wire.DefineRequest{Definition: wire.Definition{
		Bundle: "b", Name: "d", Locales: locales, DefaultLocale: "en", Schema: []byte(`{}`),
	}})
	changes := wire.RecordChanges{Bundle: "b", Dictionary: "d"}
	for i := range 120 {
		changes.Changes = append(changes.Changes, wire.Change{Key: fmt.Sprintf("k%03d", i), Data: []byte(`{"name":"n"}`)})
	}
	rig.Send(r, wire.ChangeRecords, changes)
	tab := openTab(r, startBrowser(t), "/runs")
	tab.do(chromedp.EmulateViewport(390, 500))
	tab.shows("#run-bad", "bad", "order=42")

	tab.visit("/dictionary?bundle=b&name=d")
	tab.holds(`[...document.querySelectorAll("#locales a")].every(a => a.getBoundingClientRect().right <= innerWidth)`)
	tab.submit("#locales a:last-child", enter)
	tab.inSight("#locales")
	tab.is("document.activeElement.textContent", "ko")
	tab.submit("[rel=next]", enter)
	tab.inSight("#contents")
	tab.is("document.activeElement.textContent", "k050")
	tab.press("/")
	tab.leave(func() { require.NoError(t, tab.sendKeys("K11"+enter)) })
	tab.inSight("#search")
	tab.shows("#contents", "k119")
	tab.visit("/dictionary?bundle=b&name=d&tab=misses")
	tab.shows("#contents", "Misses are not looked for")
}
