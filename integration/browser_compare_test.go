package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestCompareInABrowser(t *testing.T) {
	t.Parallel()
	r, browser := rig.Start(t), startBrowser(t)
	const start = 1788000000000
	pad := strings.Repeat("x", 9000)
	entries := []rig.Entry{
		rig.RunEntry("good", `{"workflow":"w.js","status":"done","startedAt":1,"region":"eu"}`),
		rig.RunEntry("bad", `{"workflow":"w.js","status":"failed","startedAt":2,"region":"us"}`),
		timedNode("bad", 1000, "added", wire.Failed, start, 0, 1, `,"error":"no van"`),
	}
	pairs := [][2]string{
		{`"result":{"billing":{"ok":true},"shipping":{"ok":false}}`, `"result":{"billing":{"ok":false},"shipping":{"ok":false}}`},
		{`"result":{"a":{"n":1},"b":{"n":2}}`, `"result":{"a":{"n":2},"b":{"n":1}}`},
		{`"result":{"a":1,"b":2}`, `"result":{"b":2,"a":1}`},
		{`"input":{"pad":"` + pad + `","to":"Oslo"}`, `"input":{"pad":"` + pad + `","to":"Bergen"}`},
		{`"result":"` + pad + `yes"`, `"result":"` + pad + `no"`},
		{`"duration":"short"`, `"duration":"long"`},
	}
	for len(pairs) < 250 {
		pairs = append(pairs, [2]string{`"result":1`, `"result":2`})
	}
	for i, pair := range pairs {
		entries = append(entries,
			timedNode("good", i+1, fmt.Sprint("step", i), wire.Done, start, 0, 1, ","+pair[0]),
			timedNode("bad", i+1, fmt.Sprint("step", i), wire.Done, start, 0, 1, ","+pair[1]))
	}
	r.Commit(entries...)

	tab := openTab(r, browser, "/compare?run=bad")
	changesIn := func(selector string) string {
		return `[...` + element(selector) + `.querySelectorAll(".changes td")].map(td => td.textContent.replace(/x+/, "x")).join(" ")`
	}
	tab.is(changesIn("#params"), `region "eu" "us"`)
	for i, want := range []string{
		"result.billing.ok true false", "result.a.n 1 2 result.b.n 2 1", "",
		`input.to "Oslo" "Bergen"`, `result …xyes" …xno"`, `duration "short" "long"`,
	} {
		tab.is(changesIn(fmt.Sprintf("#diff li:nth-child(%d)", i+1)), want)
	}
	tab.shows("#diff li:nth-child(3)", "same")

	tab.leave(func() { tab.press("f") })
	tab.shows(".cause", "added", "no van")
	tab.inSight(".cause")
	isRed := `(([r, g]) => r > 1.5 * g)(getComputedStyle(%s).color.match(/\d+/g))`
	tab.holds(fmt.Sprintf(isRed, element(".cause .message")))
	tab.holds(fmt.Sprintf(isRed, element(".cause .verdict")))

	tab.visit("/compare?run=bad&changes=1&offset=900")
	tab.shows("#diff", "past the end")
}
