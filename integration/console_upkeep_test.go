package integration

import (
	"encoding/json"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestConsoleGroupsFailuresAndShowsTrends(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	requireTexts(t, pageText(r, 200, "/failures"), "No failure is counted")
	requireTexts(t, pageText(r, 200, "/trend?workflow=order.js"), "No run is counted")
	commitOrders(r)
	old := time.Now().AddDate(0, 0, -3).UnixMilli()
	for n := range 2 {
		r.Commit(rig.RunEntry(fmt.Sprint("old", n),
			fmt.Sprintf(`{"workflow":"order.js","status":"failed","error":"no stock for item %d","startedAt":%d,"endedAt":%d}`, 70+n, old, old+5)))
	}
	requireTexts(t, pageText(r, 200, "/failures"), "2 groups, 2 new", "order.js at buy-label new carrier said <*>")
	requireTexts(t, pageText(r, 200, "/failures?days=7&workflow=order.js"), "2 groups, 1 new", "no stock for item <*>", "2 runs")
	require.NotContains(t, pageText(r, 200, "/failures?days=7&new=1"), "no stock")
	require.Equal(t, "/runs/carrier", linkIn(r, "/failures?workflow=ship.js", `data-step href="([^"]*)"`))
	requireTexts(t, pageText(r, 200, "/trend?workflow=order.js"), "Runs 2 1 done", "Failure rate 50%", "longest 11.0 s", "carrier said <*>")
	requireTexts(t, pageText(r, 200, "/trend?days=7"), "Runs 5 1 done", "order.js 3 failed (75%)", "ship.js 1 failed (100%)")
	requireTexts(t, pageText(r, 400, "/trend?days=401"), "counted for 400 days")
}

func TestConsoleErasesOnlyWhatItShowed(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitOrders(r)
	requireTexts(t, pageText(r, 200, "/erase?run=carrier"), "2 runs in 1 tree would go", "order.js")
	requireTexts(t, pageText(r, 200, "/erase?label=order%3D7"), "Nothing to erase")
	requireTexts(t, pageText(r, 400, "/erase?label=42"), "name=value")
	require.Contains(t, ledTo(t, postForm(r, "/erase", "label=")), "erased-none")

	const byLabel = "/erase?label=order%3D42"
	erase := openConfirmation(r, byLabel)
	r.Commit(closedRun("late", wire.Done, 1788000000000, `,"labels":{"order":"42"}`))
	refusal := erase("reason", "ticket 4711")
	require.Equal(t, http.StatusConflict, refusal.Status)
	requireTexts(t, refusal.Body, "no longer the runs that you were shown", "3 runs in 2 trees", "ticket 4711")
	require.Len(t, storedIDs(r), 4)

	record := pageText(r, 200, ledTo(t, openConfirmation(r, byLabel)("reason", "ticket 4711")))
	requireTexts(t, record, "The runs are erased", "3 runs erased by console: “ticket 4711”")
	require.Equal(t, []string{"good"}, storedIDs(r))
}

const craftParameters = "?bundle=space&name=craft"

func changeCraft(r *rig.Rig, key, data string) {
	rig.Send(r, wire.ChangeRecords, wire.RecordChanges{
		Bundle: "space", Dictionary: "craft", Changes: []wire.Change{{Key: key, Data: json.RawMessage(data)}},
	})
}

func latestChange(r *rig.Rig, dictionary string) wire.DictChange {
	return rig.Ask(r, wire.DictionaryHistory, wire.DictHistoryRequest{Bundle: "space", Dictionary: dictionary}).Items[0]
}

func TestConsoleShowsAndRevertsADictionarysHistory(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.DefineForConsole("craft", `{}`, "ISS", `{"crew":7}`, "MIR", `{"crew":3}`)
	created := latestChange(r, "craft").ID
	changeCraft(r, "ISS", `{"crew":9007199254740993}`)
	updated := latestChange(r, "craft").ID
	requireTexts(t, pageText(r, 200, "/dictionary/history"+craftParameters), updated+" 1 updated", created+" 2 created", "definition")
	requireTexts(t, pageText(r, 200, "/dictionary/history"+craftParameters+"&key=ISS"), "ISS updated crew 7 9007199254740993", "ISS created crew none 7")
	requireTexts(t, pageText(r, 200, "/dictionary/history"+craftParameters+"&change="+created), "MIR created crew none 3")

	revert := "/dictionary/revert" + craftParameters + "&change="
	requireTexts(t, pageText(r, 200, revert+updated), "ISS update crew 9007199254740993 7")
	requireTexts(t, pageText(r, 200, revert+created), "1 cannot be put back", "MIR delete crew 3 none")
	requireTexts(t, pageText(r, 200, linkIn(r, revert+created, `id="later" href="([^"]*)"`)), "Revert 2 changes", "2 deleted")
	confirm := openConfirmation(r, revert+created)
	refusal := confirm("reason", "wrong file")
	require.Equal(t, http.StatusConflict, refusal.Status)
	require.Contains(t, refusal.Body, "wrong file")
	require.Equal(t, updated, latestChange(r, "craft").ID)
	history := pageText(r, 200, ledTo(t, confirm("reason", "wrong file", "skipConflicts", "on")))
	requireTexts(t, history, "without what could not be put back", "1 deleted Reverts "+created, "by console: “wrong file”")
}

func reportSource(r *rig.Rig, status wire.SourceStatus) {
	body := rig.Surely(wire.Encode(wire.SourceReport{Origin: status.Origin, Sources: []wire.SourceStatus{status}}))
	require.Empty(r.T, rig.Surely(r.NC.RequestWithContext(r.Ctx(), wire.SubjectSourceReports, body)).Data)
}

func TestConsoleShowsADictionarysSource(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.DefineForConsole("other", `{}`, "A", `{}`)
	craft := wire.Definition{Bundle: "space", Name: "craft", Schema: json.RawMessage(`{}`), Source: &wire.Source{Table: "craft"}}
	rig.Send(r, wire.DefineDictionary, wire.DefineRequest{Definition: craft})
	requireTexts(t, pageText(r, 200, "/dictionary"+craftParameters), "has not reported")
	requireTexts(t, pageText(r, 200, "/dictionary/import"+craftParameters), "comes from PostgreSQL")
	reportSource(r, wire.SourceStatus{
		DictionaryID: craft.ID(), Origin: "db/space", Mode: wire.SyncFollow, Running: true, LagMs: 7_200_000, Slot: "s", WALBytes: 3 << 20,
		RefusedCount: 1, Refused: []wire.Failure{{Key: "MIR", Reason: "too heavy"}},
	})
	for _, path := range []string{"/dictionaries", "/dictionary" + craftParameters} {
		requireTexts(t, pageText(r, 200, path), "space/craft from db/space", "Lag 2", "3.0 MiB of WAL", "MIR too heavy")
	}
	require.NotContains(t, pageText(r, 200, "/dictionary?bundle=space&name=other"), "From PostgreSQL")
}

func uploadFile(r *rig.Rig, dictionary, name, content string) rig.HTTPReply {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	rig.Surely(rig.Surely(form.CreateFormFile("file", name)).Write([]byte(content)))
	require.NoError(r.T, form.Close())
	return r.Fetch(http.MethodPost, "/dictionary/upload?bundle=space&name="+dictionary, body.String(), "Content-Type", form.FormDataContentType())
}

func TestConsoleImportsAFileOnceItsDifferencesAreSeen(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	records := []string{"ISS", `{"crew":7,"port":"A"}`}
	for n := range 12 {
		records = append(records, fmt.Sprint("old", n), `{}`)
	}
	r.DefineForConsole("craft", `{"properties":{"crew":{"type":"integer"},"port":{"type":"string"}}}`, records...)
	require.Equal(t, http.StatusRequestEntityTooLarge, uploadFile(r, "craft", "big.csv", strings.Repeat("x", 8_000_001)).Status)
	requireTexts(t, pageText(r, 404, "/dictionary/import"+craftParameters+"&upload=gone"), "Upload it again")
	faulty := ledTo(t, uploadFile(r, "craft", "faulty.csv", "key,crew\nMIR,many\nTSS,3\n"))
	requireTexts(t, pageText(r, 200, faulty+"&prune=on"), "1 faulty row is left out, and so no record is deleted", "line 2", "Import the other rows")

	preview := ledTo(t, uploadFile(r, "craft", "craft.csv", "\ufeffkey;crew\r\nISS;8\r\nTSS;3\r\n"))
	requireTexts(t, pageText(r, 200, preview), "Import craft.csv", `no column for "port"`)
	requireTexts(t, pageText(r, 200, preview+"&time-zone=Mars"), "no IANA zone")
	preview += "&mode=merge&prune=on"
	requireTexts(t, pageText(r, 200, preview), "ISS update Line 2 crew 7 8", "TSS add", "old0 delete", "delete 12 of the 13 records")
	confirm := openConfirmation(r, preview)
	require.Contains(t, confirm().Body, "tick the box")
	changeCraft(r, "ISS", `{"crew":6,"port":"A"}`)
	before := latestChange(r, "craft")
	refusal := confirm("allowDelete", "on", "reason", "2027 edition")
	require.Equal(t, http.StatusConflict, refusal.Status)
	requireTexts(t, refusal.Body, "has changed since", "2027 edition", "<del>6</del>")
	require.Equal(t, before, latestChange(r, "craft"))

	confirm = openConfirmation(r, preview)
	for range 2 {
		outcome := pageText(r, 200, ledTo(t, confirm("allowDelete", "on", "reason", "2027 edition")))
		requireTexts(t, outcome, "The file is imported", "Changed 2", "Records deleted 12")
	}
	change := latestChange(r, "craft")
	require.Equal(t, wire.ChangeCounts{Created: 1, Updated: 1, Deleted: 12}, change.ChangeCounts)
	require.Equal(t, wire.Attribution{Actor: "console", Reason: "2027 edition"}, change.Attribution)
	requireTexts(t, pageText(r, 200, "/dictionary"+craftParameters+"&key=ISS"), `"crew": 8`, `"port": "A"`)
}

func TestTheReadOnlyTokenRetriesErasesRevertsAndImportsNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--token", "full", "--read-token", "view")
	commitOrders(r)
	r.DefineForConsole("craft", `{}`, "ISS", `{}`)
	r.AddDurable("pay", "pay", wire.Durability{})
	firing := "/firing?id=" + rig.Send(r, wire.FireTrigger, wire.FireRequest{ID: "pay"}).Firing.ID
	revert := "/dictionary/revert" + craftParameters + "&change=" + latestChange(r, "craft").ID
	asReader := func(method, path string) rig.HTTPReply {
		return r.Fetch(method, path, "", "Authorization", "Bearer view", "Content-Type", formType)
	}
	for _, path := range []string{firing, "/erase?run=bad", revert} {
		page := asReader(http.MethodGet, path)
		require.Equal(t, http.StatusOK, page.Status, path)
		require.NotRegexp(t, formAction, page.Body, path)
		require.Regexp(t, formAction, r.Fetch(http.MethodGet, path, "", "Authorization", "Bearer full").Body, path)
	}
	for _, path := range []string{
		firing + "&do=rerun", "/firings/retry?trigger=pay", "/erase?run=bad", revert,
		"/dictionary/upload" + craftParameters, "/dictionary/import" + craftParameters,
	} {
		require.Equal(t, http.StatusForbidden, asReader(http.MethodPost, path).Status, path)
	}
	require.Equal(t, http.StatusForbidden, asReader(http.MethodGet, "/dictionary/import"+craftParameters).Status)
}

// hostilePages puts a text into firings, runtimes, failures, erasures and the history of the dictionary d, and
// returns the pages that show it. A run with the text as its id and workflow must be stored.
func hostilePages(r *rig.Rig, text string) []string {
	quoted, escaped := string(rig.Surely(wire.Encode(text))), url.QueryEscape(text)
	fill := strings.NewReplacer("@", quoted).Replace
	by := wire.Attribution{Actor: text, Reason: text}
	r.AddDurable("kept", "kept.*", wire.Durability{When: "data.a == " + quoted})
	fired := rig.Send(r, wire.FireTrigger, wire.FireRequest{ID: "kept", Data: json.RawMessage(fill(`{@:@}`)), Attribution: by})
	rig.Ask(r, wire.ActiveTriggersFor, wire.ActiveRequest{Runtime: &wire.RuntimeReport{
		Name: text, Instance: text, Failures: []wire.ListenerFailure{{Trigger: text, Error: text}},
	}})
	r.Commit(rig.RunEntry("recent", fill(`{"workflow":@,"status":"failed","error":@}`)))
	rig.Surely(r.Client.Erase(r.Ctx(), wire.EraseRequest{IDs: []string{text + "2"}, Attribution: by}))
	created := latestChange(r, "d").ID
	rig.Send(r, wire.ChangeRecords, wire.RecordChanges{
		Bundle: "space", Dictionary: "d", Attribution: by, Changes: []wire.Change{{Key: text, Data: json.RawMessage(fill(`{"name":"n","to":@}`))}},
	})
	reportSource(r, wire.SourceStatus{
		DictionaryID: wire.DictionaryID{Bundle: "space", Dictionary: "d"}, Origin: text, Mode: wire.SyncOnce,
		RefusedCount: 1, Refused: []wire.Failure{{Key: text, Reason: text}},
	})
	const d = "?bundle=space&name=d"
	return []string{
		"/firings?trigger=kept&subject=kept.1&data=" + url.QueryEscape(fill(`{"a":@}`)), "/firing?id=" + fired.Firing.ID, "/runtimes",
		"/failures", "/trend", "/trend?days=90&workflow=" + escaped, "/erase?run=" + escaped, "/erase?label=trigger%3D" + escaped, "/erasures",
		"/dictionaries", "/dictionary/history" + d, "/dictionary/history" + d + "&key=" + escaped, "/dictionary/history" + d + "&change=" + created,
		"/dictionary/revert" + d + "&change=" + created, "/dictionary/revert" + d + "&change=" + latestChange(r, "d").ID,
		ledTo(r.T, uploadFile(r, "d", text, fill(`[{"key":@,"name":@},{"key":[@]}]`))),
	}
}
