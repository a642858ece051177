package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// Each browser has its own way to restore a form after Back, so these run in two.
func TestBackInChromium(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	browseBack(t, func(r *rig.Rig, path string) *anyTab { return openTab(r, browser, path).anyTab })
}

func TestBackInFirefox(t *testing.T) {
	t.Parallel()
	browseBack(t, startFirefox(t).open)
}

func browseBack(t *testing.T, open tabOpener) {
	r := rig.Start(t)
	commitOrders(r)
	r.DefineForConsole("craft", `{"properties":{"type":{"x-references":"craft"}}}`, "ISS", `{"type":"OP"}`)
	tab := open(r, "/")
	for name, scenario := range map[string]func(*rig.Rig, *anyTab){
		"filters show what is applied":    backToFilters,
		"a label box shows what is saved": backToALabelBox,
		"a tree stays as it was left":     backToATree,
		"a form undoes no other edit":     backToASavedForm,
		"a form keeps what was typed":     backToADraft,
	} {
		t.Run(name, func(t *testing.T) {
			own := *r
			own.T, tab.t = t, t
			scenario(&own, tab)
		})
	}
}

func backToFilters(_ *rig.Rig, tab *anyTab) {
	tab.visit("/runs")
	tab.submit("#roots", " ")
	tab.hides("#list", "ship.js")
	tab.submit("#search", "order 41"+enter)
	tab.submit("#workflow", "s")
	tab.holds(`location.search.includes("workflow=ship.js")`)
	const controls = `[search.value, workflow.value, roots.checked]`
	tab.back()
	tab.is(controls, "order 41,,true")
	tab.back()
	tab.is(controls, ",,true")
	tab.back()
	tab.shows("#list", "ship.js")
	tab.is(controls, ",,false")
}

func backToALabelBox(_ *rig.Rig, tab *anyTab) {
	tab.visit("/dictionary?bundle=space&name=craft")
	tab.submit("#resolve-type", " ")
	tab.submit("#resolve-type", " ")
	for range 2 {
		tab.back()
		tab.is(element("#resolve-type")+".checked", "false")
	}
}

func backToATree(_ *rig.Rig, tab *anyTab) {
	tab.visit("/runs/bad")
	tab.keys("#critical", " ")
	tab.keys("#nodes summary", enter)
	tab.submit("#compare", enter)
	tab.back()
	tab.shows("#nodes", "9007199254740993")
	tab.hides("#nodes", "quote")
}

func backToASavedForm(r *rig.Rig, tab *anyTab) {
	r.AddTrigger("saved", "a")
	tab.visit("/trigger?id=saved")
	tab.submit("[name=name]", "Mine"+enter)
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "saved", Name: new("Theirs"), Topic: new("theirs")})
	tab.back()
	tab.is(element("[name=name]")+".value", "Theirs")
	tab.submit("#script", "mine.js"+enter)
	awaitTrigger(r, "saved", "Theirs theirs mine.js")
}

func backToADraft(r *rig.Rig, tab *anyTab) {
	r.AddTrigger("draft", "a")
	tab.visit("/trigger?id=draft")
	tab.keys("[name=topic]", "mine")
	tab.submit(".crumbs a", enter)
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "draft", Name: new("Theirs"), Topic: new("theirs")})
	tab.back()
	tab.is(`["name", "topic"].map(name => document.querySelector("[name=" + name + "]").value)`, "Theirs,mine")
	tab.submit("#save", enter)
	tab.shows("#clashes", "theirs", "mine")
	require.Equal(r.T, "theirs", storedTrigger(r, "draft").Topic)
}
