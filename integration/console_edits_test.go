package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// An openForm is a trigger's form as a browser holds it.
type openForm struct {
	r      *rig.Rig
	fields url.Values
}

var formControl = regexp.MustCompile(`<input[^>]* name="([^"]*)"(?: value="([^"]*)"| checked)|<textarea[^>]* name="([^"]*)"[^>]*>([^<]*)`)

func readForm(r *rig.Rig, path string) openForm {
	_, page := r.Get(path)
	return formIn(r, page)
}

func formIn(r *rig.Rig, page string) openForm {
	_, page, _ = strings.Cut(page, `<form id="form"`)
	page, _, _ = strings.Cut(page, "</form>")
	form := openForm{r, url.Values{}}
	for _, control := range formControl.FindAllStringSubmatch(page, -1) {
		value := html.UnescapeString(control[2] + control[4])
		if strings.HasSuffix(control[0], " checked") {
			value = "on"
		}
		form.fields.Set(control[1]+control[3], value)
	}
	return form
}

// save sends the form with fields retyped, given as name, value, name, value.
func (f openForm) save(retyped ...string) rig.HTTPReply {
	return postForm(f.r, "/trigger", f.retyped(retyped...).Encode())
}

func (f openForm) retyped(retyped ...string) url.Values {
	fields := maps.Clone(f.fields)
	for i := 0; i < len(retyped); i += 2 {
		fields.Set(retyped[i], retyped[i+1])
	}
	return fields
}

func storedTrigger(r *rig.Rig, id string) wire.Trigger {
	for _, t := range r.StoredTriggers().Items {
		if t.ID == id {
			return t
		}
	}
	return wire.Trigger{}
}

// awaitTrigger waits for a trigger's name, topic and script.
func awaitTrigger(r *rig.Rig, id, want string) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if t := storedTrigger(r, id); t.Name+" "+t.Topic+" "+t.Script != want {
			return fmt.Errorf("%+v", t)
		}
		return nil
	})
}

func TestOfTwoSavesAtOnceBothStayOrOneIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddTrigger("t", "a")
	for i := range 10 {
		form, a, b := readForm(r, "/trigger?id=t"), fmt.Sprint("a", i), fmt.Sprint("b", i)
		var first, second rig.HTTPReply
		var saving sync.WaitGroup
		saving.Go(func() { first = form.save("name", a) })
		saving.Go(func() { second = form.save("name", b) })
		saving.Go(func() { form.save("topic", a) })
		saving.Go(func() { form.save("script", b) })
		saving.Wait()
		require.ElementsMatch(t, []int{http.StatusSeeOther, http.StatusConflict}, []int{first.Status, second.Status})
		winner := a
		if second.Status == http.StatusSeeOther {
			winner = b
		}
		awaitTrigger(r, "t", winner+" "+a+" "+b)
	}
}

func TestAnUpdateIsCheckedAgainstWhatItsAuthorSaw(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	create := wire.NewTrigger{ID: "t", Name: "T", Topic: "a", Script: "s", Params: json.RawMessage(`{"token":"old"}`)}
	seen := rig.Send(r, wire.CreateTrigger, create).Trigger
	seen.Params = json.RawMessage(`{"token":"[masked]"}`)
	update := func(u wire.TriggerUpdate) error {
		u.ID, u.IfSeen = "t", &seen
		_, err := client.Send(r.Ctx(), r.Client, wire.UpdateTrigger, u)
		return err
	}
	require.NoError(t, update(wire.TriggerUpdate{Name: new("A")}))
	require.NoError(t, update(wire.TriggerUpdate{Name: new("A"), Script: new("b")}))
	require.ErrorContains(t, update(wire.TriggerUpdate{Name: new("B")}), "the name of")
	require.NoError(t, update(wire.TriggerUpdate{Params: json.RawMessage(`{"token":"first"}`)}))
	require.ErrorContains(t, update(wire.TriggerUpdate{Params: json.RawMessage(`{"token":"second"}`)}), "the params of")
	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "t"})
	rig.Send(r, wire.CreateTrigger, create)
	require.ErrorContains(t, update(wire.TriggerUpdate{Name: new("C")}), "made again")
}

func TestAFormKeepsTheSecretThatItMasks(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "t", Name: "T", Topic: "a", Script: "s", Params: json.RawMessage(`{"n":1,"token":"real"}`)})
	form := readForm(r, "/trigger?id=t")
	require.NotContains(t, form.fields.Encode(), "real")
	require.Equal(t, http.StatusSeeOther, form.save("params", strings.Replace(form.fields.Get("params"), "1", "2", 1)).Status)
	r.AwaitPage("/trigger/params?id=t", "<u>2</u>")
	requireTexts(t, pageText(r, 200, "/trigger/params?id=t"), `"token": "real"`)
	copied := postForm(r, "/triggers/new", url.Values{"name": {"C"}, "topic": {"a"}, "script": {"s"}, "params": form.fields["params"]}.Encode())
	requireTexts(t, copied.Body, "Not saved", "give the real value")
}

func TestTwoPeopleEditTheParamsOfOneTrigger(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	params := func(a, b, c int) string { return fmt.Sprintf(`{"a":%d,"b":%d,"c":%d,"token":"[masked]"}`, a, b, c) }
	awaitParams := func(want string) {
		testenv.Eventually(t, func() error {
			if stored := string(storedTrigger(r, "t").Params); stored != want {
				return fmt.Errorf("the params are %s", stored)
			}
			return nil
		})
	}
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{
		ID: "t", Name: "T", Topic: "a", Script: "s", Params: json.RawMessage(`{"a":0,"b":0,"c":0,"token":"real"}`),
	})
	form := readForm(r, "/trigger?id=t")
	require.Equal(t, http.StatusSeeOther, form.save("params", params(1, 0, 0)).Status)
	require.Equal(t, http.StatusSeeOther, form.save("params", params(0, 2, 0)).Status)
	awaitParams(params(1, 2, 0))

	// Saving again after a conflict replaces only the parameter that both have changed.
	refused := form.save("params", params(3, 0, 3))
	require.Equal(t, http.StatusConflict, refused.Status)
	require.Equal(t, http.StatusSeeOther, formIn(r, refused.Body).save().Status)
	awaitParams(params(3, 2, 3))
	requireTexts(t, pageText(r, 200, "/trigger/params?id=t"), `"token": "real"`)
}

func TestHistoryShowsWhatWasMadeAndWhatDiffers(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	long := func(end string) json.RawMessage {
		return json.RawMessage(`{"text":"` + strings.Repeat("x", 400) + end + `"}`)
	}
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "t", Name: "Paid Orders", Topic: "first", Script: "s", Params: long("yes")})
	requireTexts(t, pageText(r, 200, "/triggers?q=orders+PAID"), "Paid Orders best effort first")
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "t", Topic: new("last"), Params: long("no")})
	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "t"})
	requireTexts(t, pageText(r, 200, "/triggers/history"), "topic first script s", "topic last script s", `xyes" → …`, `xno"`)
	requireTexts(t, pageText(r, 200, "/triggers/history?offset=50"), "past the end")
}

func TestAnAnnouncementOverHTTPIsOneMessageHoweverLongItWaits(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Valkey.Kill()
	require.Equal(t, http.StatusAccepted, r.PostAPI("commitLog", `{"keys":["dag:log:a:exec"]}`).Status)
	stream := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamLog))
	require.EqualValues(t, 1, stream.CachedInfo().State.LastSeq)
}

func TestEditsInABrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	t.Run("a conflict", func(t *testing.T) { editInConflict(browser, t) })
	t.Run("typing is kept", func(t *testing.T) { editWhileThingsHappen(browser, t) })
}

func editInConflict(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	r.AddTrigger("t", "a")
	tab := openTab(r, browser, "/trigger?id=t")
	tab.do(chromedp.EmulateViewport(390, 650))
	tab.keys("[name=topic]", "mine")
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "t", Name: new("Theirs"), Topic: new("theirs"), Script: new("theirs.js")})
	tab.submit("#save", enter)
	tab.inSight("#refusal")
	tab.is(`[...document.querySelectorAll("#clashes td")].map(td => td.textContent)`, "Topic,theirs,mine")
	tab.submit("#save", enter)
	awaitTrigger(r, "t", "Theirs mine theirs.js")

	tab.submit("#form [name=reason]", "only a reason"+enter)
	tab.shows("#refusal", "no field was changed")

	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "t"})
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "t", Name: "Theirs", Topic: "new", Script: "new.js"})
	tab.submit("[name=name]", "Mine"+enter)
	tab.shows("#refusal", "deleted and made again")
	awaitTrigger(r, "t", "Theirs new new.js")

	tab.visit("/triggers/new?topic=dag.>")
	tab.keys("[name=name]", "All")
	tab.keys("#script", "s")
	tab.keys("[name=durable]", " ")
	tab.submit("#save", enter)
	tab.shows("#refusal", "Not saved", "dag.>")
	tab.inSight("#refusal")
}

func editWhileThingsHappen(browser context.Context, t *testing.T) {
	r := rig.Start(t, "--token", "full")
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "t", Name: "T", Topic: "a", Script: "s"})
	tab := openTab(r, browser, "/trigger?id=t")
	tab.submit("[name=token]", "full"+enter)
	tab.keys("[name=name]", "Typed")
	tab.keys("#form [name=reason]", "incident 17")
	tab.submit(".switch", " ")
	tab.shows("#history", "enabled true → false", "incident 17")
	tab.is(element("[name=name]")+".value", "Typed")
	awaitTrigger(r, "t", "T a s")

	_, err := chromedp.Call(tab.patience(), network.ClearBrowserCookies, struct{}{})
	require.NoError(t, err)
	tab.shows("#live", "Signed out")
	tab.submit("#save", enter)
	tab.submit("[name=token]", "full"+enter)
	awaitTrigger(r, "t", "Typed a s")

	tab.run(element("[name=topic]") + `.value = ""`)
	tab.keys("[name=schedule]", "@daily")
	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "t"})
	tab.submit("#save", enter)
	tab.shows("#refusal", "deleted while you were editing")
	tab.submit("#save", enter)
	tab.shows("#list", "Typed", "@daily")
	tab.keys("#switch-reason", "all clear")
	tab.submit(".switch", " ")
	tab.shows("#history", "all clear")
}

func TestOfLabelsTickedAtOnceEachStaysOrIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	const reference = `{"x-references":"other","title":"<&>"}`
	r.DefineForConsole("d", fmt.Sprintf(`{"properties":{"a":%[1]s,"b":%[1]s,"c":%[1]s,"d":%[1]s}}`, reference), "K", `{}`)
	fields := []string{"a", "b", "c", "d"}
	replies := make([]rig.HTTPReply, len(fields))
	var ticking sync.WaitGroup
	for i, field := range fields {
		ticking.Go(func() { replies[i] = postForm(r, "/dictionary/labels", "bundle=space&name=d&resolve=on&field="+field) })
	}
	ticking.Wait()

	schema := rig.Ask(r, wire.ListDictionaries, wire.ListDictionariesRequest{}).Items[0].Schema
	require.Contains(t, string(schema), "x-resolve-label")
	for i, field := range fields {
		want := http.StatusConflict
		if gjson.GetBytes(schema, "properties."+field+".x-resolve-label").Bool() {
			want = http.StatusSeeOther
		}
		require.Equal(t, want, replies[i].Status, field)
	}
}
