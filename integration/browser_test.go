package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// TestBrowser gives each scenario a worker and a tab of its own, in one browser.
func TestBrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	t.Run("find a failure", func(t *testing.T) { browseToAFailure(browser, t) })
	t.Run("watch a live run", func(t *testing.T) { browseALiveRun(browser, t) })
	t.Run("sign in and disable a trigger", func(t *testing.T) { browseTriggers(browser, t) })
	t.Run("tick a label and backfill", func(t *testing.T) { browseDictionaries(browser, t) })
	t.Run("hostile text stays text", func(t *testing.T) { browseHostileText(browser, t) })
	t.Run("many tabs stay live", func(t *testing.T) { browseInManyTabs(browser, t) })
}

func browseToAFailure(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	commitOrders(r)
	tab := openTab(r, browser, "/")
	tab.press("/")
	tab.load(chromedp.KeyEvent("order 42" + kb.Enter))
	tab.holds(`location.search === "?q=order+42"`)
	tab.load(clickOn("#run-bad .cover"))
	tab.shows("#failure", "ship › buy-label", "carrier said 503")

	tab.do(clickOn(".folder"))
	tab.hides("#nodes", "buy-label")
	tab.press("f")
	tab.shows("#nodes", "buy-label", `"parcel": "P-7"`, "quote")
	tab.holds(`document.activeElement.closest(".cause") !== null`)

	tab.do(clickOn("#critical"))
	tab.hides("#nodes", "quote")
	tab.hides("#nodes", "9007199254740993")
	tab.do(clickOn("#nodes summary"))
	tab.shows("#nodes", "buy-label", "9007199254740993")

	tab.load(clickOn("#compare"))
	tab.shows("#diff", "1 changed, 3 added, 1 gone")
}

func browseALiveRun(browser context.Context, t *testing.T) {
	r, start := rig.Start(t), time.Now().UnixMilli()
	r.Commit(
		rig.RunEntry("live", fmt.Sprintf(`{"workflow":"w.js","status":"running","startedAt":%d}`, start)),
		timedNode("live", 1, "fetch", wire.Done, start, 0, 5, `,"result":{"blob":"`+strings.Repeat("x ", 5000)+`","last":12345678901234567890}`),
		timedNode("live", 2, "crunch", wire.Running, start, 5, 0, ""),
	)
	tab := openTab(r, browser, "/runs/live")
	tab.shows("#now", "Now in crunch")
	tab.holds(`!document.body.textContent.includes("12345678901234567890")`)
	tab.do(clickOn("#nodes summary"), clickOn("[data-load]"))
	tab.shows("#nodes", `"last": 12345678901234567890`)

	r.Commit(timedNode("live", 2, "crunch", wire.Done, start, 5, 9, ""), timedNode("live", 3, "store", wire.Running, start, 9, 0, ""))
	tab.shows("#now", "Now in store")
	r.Commit(
		timedNode("live", 3, "store", wire.Failed, start, 9, 12, `,"error":"disk on fire"`),
		rig.RunEntry("live", fmt.Sprintf(`{"workflow":"w.js","status":"failed","startedAt":%d,"endedAt":%d}`, start, start+12)),
	)
	tab.shows("#failure", "disk on fire")
	tab.hides("main", "Now in")
	tab.shows("#nodes", `"last": 12345678901234567890`) // What was unfolded and loaded has stayed.

	r.Stop()
	tab.shows("#live", "Offline")
}

func browseTriggers(browser context.Context, t *testing.T) {
	r := rig.New(t, "--token", "full", "--read-token", "view")
	r.Env = []string{`WORKFLOWS=[{"name":"Invoice","script":"wf-invoice.js"}]`}
	r.Start()
	active := func(n int) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if items := rig.Ask(r, wire.ActiveTriggers, wire.Empty{}).Items; len(items) != n {
				return fmt.Errorf("active: %v", items)
			}
			return nil
		})
	}
	tab := openTab(r, browser, "/triggers/new")
	tab.load(typeInto("[name=token]", "full"+kb.Enter))
	tab.do(typeInto("#form [name=name]", "Paid orders"), typeInto("#form [name=topic]", "order.paid.>"), clickOn("[data-script]"))
	tab.load(clickOn("#save"))
	tab.shows("#list", "Paid orders", "wf-invoice.js")
	active(1)
	tab.load(typeInto("#topic", "order.paid.eu"+kb.Enter))
	tab.shows("#matches", "fires")

	tab.load(clickOn(".switch"))
	active(0)
	tab.shows("#matches", "matches, but is off")
	tab.shows("#history", "was updated by console")
	tab.holds(`document.activeElement.matches(".switch[aria-checked=false]") && document.cookie === ""`)

	tab.load(clickOn("[action='/signout'] button"))
	tab.load(typeInto("[name=token]", "view"+kb.Enter))
	tab.visit("/triggers")
	tab.holds(`document.querySelector(".switch").disabled && !document.querySelector("#new")`)
}

func browseDictionaries(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	r.DefineForConsole("types", `{"properties":{"name":{"x-localized":true}}}`, "OP", `{"name":{"en":"Operational","ru":"Действующий"}}`)
	r.DefineForConsole("craft", `{"properties":{"type":{"x-references":"types"},"mass":{"maximum":9007199254740993}}}`,
		"ISS", `{"type":"OP"}`, "MIR", `{"type":"GONE"}`)
	r.AwaitPage("/dictionaries", "Valkey is up to date")
	inValkey := func() string {
		value, err := r.KV.Do(r.Ctx(), r.KV.B().Get().Key("dict:space:craft:ru:ISS").Build()).ToString()
		require.NoError(t, err)
		return value
	}

	tab := openTab(r, browser, "/dictionaries")
	tab.load(clickOn("#list .cover"))
	tab.load(clickOn("#resolve-type"))
	tab.shows("#needed", "A backfill is needed")
	require.NotContains(t, inValkey(), "Действующий")
	require.Equal(t, `{"properties":{"type":{"x-references":"types","x-resolve-label":true},"mass":{"maximum":9007199254740993}}}`,
		string(rig.Ask(r, wire.ListDictionaries, wire.ListDictionariesRequest{Dictionary: "craft"}).Items[0].Schema))

	tab.load(clickOn("#backfill"))
	tab.shows("#jobs", "done", "2 of 2")
	tab.holds(`document.querySelector("#jobs progress").position === 1`)
	tab.hides("main", "A backfill is needed")
	require.Contains(t, inValkey(), `"_resolved":{"type":"Действующий"}`)

	tab.shows("#contents", "Operational")
	tab.load(clickOn("#locales a:last-child"))
	tab.shows("#contents", "Действующий", "no label")
	tab.load(clickOn("#misses"))
	tab.shows("#contents", "MIR", "GONE", "No record has this value")
}

func browseHostileText(browser context.Context, t *testing.T) {
	const hostile = `"'></pre></title><img id=planted src=x><script>alert(1)</script>{{.}}`
	raw, _ := wire.Encode(hostile)
	fill := strings.NewReplacer("@", string(raw)).Replace
	r := rig.New(t)
	r.Env = []string{fill(`WORKFLOWS=[{"name":@,"script":@,"brief":@,"description":@,"parameters":{@:@}}]`)}
	r.Start()
	r.Commit(
		rig.RunEntry(hostile, fill(`{"workflow":@,"status":"failed","error":@,"startedAt":9,"endedAt":99,"params":{@:@},"labels":{@:@,"trigger":@},"parentExecutionId":"javascript:alert(1)","parentNode":@}`)),
		rig.NodeEntry(hostile, 1, fill(`{"node":@,"state":"failed","error":@,"input":{@:[@]},"result":[@,"`+strings.Repeat("x", 5000)+`"],"childExecutionId":@,@:1}`)),
		rig.NodeEntry(hostile, 2, fill(`{"node":"n","state":@}`)),
		rig.RunEntry("good", fill(`{"workflow":@,"status":"done","startedAt":1,"endedAt":2}`)),
		rig.NodeEntry("good", 1, fill(`{"node":@,"state":"done"}`)),
	)
	r.Announce(hostile)
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{
		ID: "t", Name: hostile, Topic: "<img.b", Script: hostile, Params: json.RawMessage(fill(`{@:"</textarea><img id=planted>"}`)),
		Attribution: wire.Attribution{Actor: hostile, Reason: hostile},
	})
	r.DefineForConsole("d", fill(`{"description":@,"properties":{"to":{"x-references":"d","x-resolve-label":true}}}`), hostile, fill(`{"name":@,"to":@,@:[@]}`))

	added := hostilePages(r, hostile)

	escaped, tab := url.QueryEscape(hostile), openTab(r, browser, "/")
	for _, path := range append(added,
		"/", "/rejects", "/runs", "/runs?q="+escaped, "/run?id="+escaped, "/compare?run="+escaped, "/runs/x"+url.PathEscape(strings.ReplaceAll(hostile, `"`, "")),
		"/payload?field=result&key="+url.QueryEscape(wire.Key{ExecutionID: hostile, Seq: 1}.String()),
		"/triggers?topic="+escaped, "/trigger?id=t", "/triggers/history",
		"/dictionary?bundle=space&name=d&key="+escaped, "/dictionary?bundle=space&name=d&tab=schema",
	) {
		tab.visit(path)
		tab.holds(fmt.Sprintf(`%q && document.body.textContent.includes("<img id=planted src=x><script>alert(1)</script>")`, path))
		tab.holds(fmt.Sprintf(`%q && !document.querySelector("#planted, body script, a[href^=javascript]")`, path))
		for _, width := range []int64{380, 1280} {
			tab.do(chromedp.EmulateViewport(width, 800))
			tab.holds(fmt.Sprintf(`%q && innerWidth === %d && document.documentElement.scrollWidth <= innerWidth`, path, width))
		}
	}
}

func browseInManyTabs(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	var tabs []*browserTab
	for range 8 { // A browser opens six connections to one server.
		tabs = append(tabs, openTab(r, browser, "/runs"))
	}
	commitOrders(r)
	for _, tab := range tabs {
		_, err := chromedp.Call(tab.patience(), page.BringToFront, struct{}{})
		require.NoError(t, err)
		tab.shows("#runs", "order.js")
	}
}
