package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestSamplesAndImportsInABrowser(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddDurable("pay", "pay.*", wire.Durability{When: "data.total > 100"})
	tab := openTab(r, startBrowser(t), "/firings?trigger=pay")
	tab.keys("#sample summary", enter)
	tab.keys("#body", `{"total":101}`)
	fired := rig.Send(r, wire.FireTrigger, wire.FireRequest{ID: "pay"}).Firing
	tab.shows("#firings", fired.ID)
	tab.submit("#firings .cover", enter)
	tab.back()
	tab.is(element("#body")+".value", `{"total":101}`)
	tab.submit("#judge", enter)
	tab.shows("#verdict", "It would fire")

	r.DefineForConsole("craft", `{}`, "ISS", `{"port":"A"}`)
	tab.visit("/dictionary/import" + craftParameters)
	choose := func(content string) {
		tab.run(`const chosen = new DataTransfer(); chosen.items.add(new File([` + content + `], "craft.csv"));
			byId("file").files = chosen.files; byId("file").dispatchEvent(new Event("input", {bubbles: true}))`)
	}
	choose(`"x".repeat(9e6)`)
	tab.holds(element("#file") + `.validationMessage.includes("may have 8,000,000")`)
	choose(`"key,port,note\nISS,B,draft\n"`)
	tab.submit("#send", enter)
	tab.shows("#differences", `"B"`, "draft")
	tab.keys("#reason", "moved")
	tab.keys("#reading summary", enter)
	tab.keys("#option-skip-column", "note")
	tab.holds(`!byId("form").checkValidity()`)
	tab.submit("#again", enter)
	tab.hides("#differences", "draft")
	tab.submit("#import", enter)
	tab.shows("#outcome", "The file is imported")
	require.Equal(t, "moved", latestChange(r, "craft").Reason)
	tab.back()
	tab.shows("#outcome", "The file is imported")
}
