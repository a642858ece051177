package integration

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestLivePagesInABrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	t.Run("a loaded field stays itself", func(t *testing.T) { watchALoadedField(browser, t) })
	t.Run("rows keep their place", func(t *testing.T) { watchRowsArrive(browser, t) })
	t.Run("follow", func(t *testing.T) { followALongRun(browser, t) })
	t.Run("the header tells the truth", func(t *testing.T) { watchAWorkerFreeze(browser, t) })
}

// refreshNow makes the worker drop its shared rendering, so that the page's next turn gets a new one.
// Calling refresh here could overtake a turn under way, whose older page would then be shown last.
func (tab *anyTab) refreshNow() {
	tab.t.Helper()
	tab.run("fetch(document.body.dataset.refresh)")
}

func openRun(id string, start int64) rig.Entry {
	return rig.RunEntry(id, fmt.Sprintf(`{"workflow":"w.js","status":"running","startedAt":%d}`, start))
}

func watchALoadedField(browser context.Context, t *testing.T) {
	r, start := rig.Start(t), time.Now().UnixMilli()
	input := func(end string) string { return `,"input":"` + strings.Repeat("long\\n", 1500) + end + `"` }
	r.Commit(openRun("live", start), timedNode("live", 1, "crunch", wire.Running, start, 0, 0, input("first")))
	tab := openTab(r, browser, "/runs/live")
	tab.do(clickOn("#critical"), clickOn("#nodes summary"), clickOn("[data-load]"))
	tab.shows("#nodes", "long\nfirst")
	tab.run(`window.shown = document.querySelector("[data-loaded]"); shown.scrollTop = 500
		getSelection().selectAllChildren(document.querySelector("#nodes .name span"))`)

	r.Commit(
		timedNode("live", 1, "crunch", wire.Failed, start, 0, 5, `,"error":"boom","result":"the result"`+input("later")),
		rig.RunEntry("live", fmt.Sprintf(`{"workflow":"w.js","status":"failed","startedAt":%d,"endedAt":%d}`, start, start+5)),
	)
	tab.refreshNow()
	tab.shows("#nodes", "the result", "long\nlater")
	tab.is(`[...document.querySelectorAll("#nodes h4")].map(h => h.textContent)`, "result,input")
	tab.is(`[shown.isConnected, shown.scrollTop, getSelection(), critical.checked]`, "true,500,crunch,true")
}

func watchRowsArrive(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	r.Announce("dag:log:first:exec")
	tab := openTab(r, browser, "/rejects")
	tab.keys("#rejects summary", enter)
	r.Announce("dag:log:second:exec")
	tab.refreshNow()
	tab.is(`[...document.querySelectorAll("#rejects details")].map(d => d.open)`, "false,true")
	tab.holds(`document.activeElement.parentElement.innerText.includes("dag:log:first:exec")`)

	r.DefineForConsole("craft", `{}`, "ISS", `{"name":"Station"}`, "MIR", `{"name":"Mir"}`)
	tab.visit("/dictionary?bundle=space&name=craft&key=ISS")
	tab.run(`document.querySelector("[data-key=MIR] a").focus()`)
	rig.Send(r, wire.ChangeRecords, wire.RecordChanges{Bundle: "space", Dictionary: "craft", Changes: []wire.Change{
		{Key: "ISS", Delete: true}, {Key: "A", Data: []byte(`{}`)}, {Key: "B", Data: []byte(`{"name":"Buran"}`)},
	}})
	tab.refreshNow()
	tab.shows("#contents", "Buran", "There is no record ISS")
	tab.is(`[document.activeElement.textContent, byId("live").textContent]`, "MIR,Live")
}

func followALongRun(browser context.Context, t *testing.T) {
	r, start := rig.Start(t), time.Now().UnixMilli()
	steps := func(from, to int) {
		var entries []rig.Entry
		for seq := from; seq <= to; seq++ {
			entries = append(entries, timedNode("child", seq, fmt.Sprint("step-", seq, "."), wire.Done, start, int64(seq), int64(seq+1), ""))
		}
		r.Commit(entries...)
	}
	// The only node that is ever seen open is the first row of the tree.
	r.Commit(openRun("long", start), timedNode("long", 1, "all", wire.Running, start, 0, 0, `,"childExecutionId":"child"`), openRun("child", start))
	steps(1, 90)
	tab := openTab(r, browser, "/runs/long")
	tab.do(clickOn("#critical"))
	tab.submit("#follow", enter)
	tab.shows(".followed", "step-90.")
	tab.inSight(".followed")

	steps(91, 160)
	tab.refreshNow()
	tab.shows(".followed", "step-160.")
	tab.inSight(".followed")
	tab.keys(".followed summary", enter)
	steps(161, 190)
	tab.refreshNow()
	tab.shows(".followed", "step-190.")
	tab.inSight(".followed")
	tab.shows("#nodes", "step-100.", "Node 160 of child")
}

func watchAWorkerFreeze(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	tab := openTab(r, browser, "/")
	badgeFilter := "getComputedStyle(" + element("#health .badge") + ").filter"
	tab.is(badgeFilter, "none")
	r.Worker.Signal(syscall.SIGSTOP)
	tab.shows("#live", "No answer")
	tab.shows("#outdated", "The worker does not answer. What you see is from")
	tab.is(badgeFilter, "grayscale(1)")

	tab.do(clickOn("#live"))
	r.Worker.Signal(syscall.SIGCONT)
	tab.is(badgeFilter, "none") // The refresh that was under way has ended.
	tab.shows("#live", "Paused")
	tab.do(clickOn("#live"))
	r.Stop()
	tab.shows("#live", "Offline")
	tab.is(badgeFilter, "grayscale(1)")
}
