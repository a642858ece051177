package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/console"
)

func TestPagesSayOnlyWhatIsTrueInABrowser(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	t.Run("figures", func(t *testing.T) { readFigures(browser, t) })
	t.Run("what Valkey lacks", func(t *testing.T) { readWhatValkeyLacks(browser, t) })
	t.Run("queued and refused edits", func(t *testing.T) { readQueuedEdits(browser, t) })
	t.Run("a search that takes several requests", func(t *testing.T) { readALongSearch(browser, t) })
}

func readFigures(browser context.Context, t *testing.T) {
	r, start := rig.Start(t), time.Now().Add(-time.Minute).UnixMilli()
	oneLine := "call failed: " + strings.Repeat("body ", 2000) + "quota exceeded"
	entries := []rig.Entry{
		closedRun("bad", wire.Failed, start, `,"error":"`+oneLine+`"`),
		rig.RunEntry("endless", fmt.Sprintf(`{"workflow":"other.js","status":"cancelled","startedAt":%d}`, start)),
	}
	for i := range 37 {
		entries = append(entries, closedRun(fmt.Sprint("good", i), wire.Done, start, ""))
	}
	r.Commit(entries...)
	var absent []string
	for i := range 200 {
		absent = append(absent, fmt.Sprintf("dag:log:absent%d:exec", i))
	}
	r.Announce(absent...)

	tab := openTab(r, browser, "/")
	tab.shows(".tiles", "2.6%")
	tab.holds(`(red => red.getBBox().height < red.previousSibling.getBBox().height / 10)(` + element(`#days rect.failed:not([height="0"])`) + ")")
	tab.shows("#rejects", "The first 10 of 200 keys")
	tab.visit("/runs/endless")
	tab.shows("#facts", "–")
	tab.hides("#facts", "0 ms")
	tab.visit("/runs?status=failed")
	tab.shows("#run-bad", "call failed", "quota exceeded")
	tab.submit("#run-bad .cover", enter)
	tab.shows("#failure", "call failed", "quota exceeded")
}

func readWhatValkeyLacks(browser context.Context, t *testing.T) {
	r := rig.Start(t)
	r.DefineForConsole("types", `{}`, "OP", `{"name":"Operational"}`)
	r.DefineForConsole("craft", `{"properties":{"type":{"x-references":"types"}}}`, "ISS", `{"type":"OP"}`, "MIR", `{"type":"GONE"}`)
	const craft = "/dictionary?bundle=space&name=craft"
	tab := openTab(r, browser, craft+"&key=ISS")
	tab.shows("#lag", "Valkey is up to date")
	tab.shows("#record", "dict:space:craft:en:ISS")
	tab.submit("#resolve-type", " ")
	tab.shows("#lag", "1 dictionary needs a backfill")
	tab.shows("#record", "until a backfill has run")
	tab.hides("#record", "dict:space:craft:en:ISS")
	tab.submit("#misses", enter)
	tab.shows("#contents", "Misses are not known yet")
	tab.submit("#backfill", enter)
	tab.shows("#contents", "GONE")
	tab.visit(craft + "&tab=misses&offset=50")
	tab.shows("#contents", "past the end")

	tab.visit("/")
	tab.shows("#lag", "Valkey is up to date")
	r.Valkey.Command("CONFIG", "SET", "maxmemory", "1")
	tab.shows("#health", "valkey failing")
	r.Valkey.Kill()
	tab.shows("#lag", "What Valkey holds is not known")
	rig.Send(r, wire.ChangeRecords, wire.RecordChanges{Bundle: "space", Dictionary: "types", Changes: []wire.Change{
		{Key: "OP", Data: []byte(`{"name":"In service"}`)}, {Key: "UNUSED", Data: []byte(`{}`)},
	}})
	r.Publish(wire.SubjectLogCommit, `{"keys":["dag:log:a:exec"]}`)
	tab.shows("#lag", "2 records and the records that use 1 changed label to write", "behind")
	tab.shows("#health [data-key=DAG_LOG]", "stopped", "1 waiting,")
}

func readQueuedEdits(browser context.Context, t *testing.T) {
	bus, r := testenv.StartNATS(t), rig.New(t)
	r.UseNATS(bus.URL)
	r.Start()
	r.AddTrigger("taken", "a")
	bus.Stop()
	r.AwaitPage("/readyz", "nats")
	postForm(r, "/triggers/new", "id=taken&name=Second&topic=b&script=typed.js")
	tab := openTab(r, browser, "/triggers")
	tab.shows("#queued", "this id is taken", "typed.js")
	tab.is(element("#switch-taken")+".ariaChecked", "true")

	bus.Restart()
	tab.shows("#refused", "exists already", "typed.js")
	tab.submit("#refused button", enter)
	tab.hides("main", "typed.js")
	tab.visit("/rejects?q=TAKEN+create")
	tab.shows("#rejects", "taken: conflict")
	tab.submit("#search", "other"+enter)
	tab.shows("#rejects", "No reject matches")
}

// readALongSearch has a console over a made-up log, since a real search stops short only by the clock.
func readALongSearch(browser context.Context, t *testing.T) {
	hoursAgo := func(n time.Duration) int64 { return time.Now().Add(-n * time.Hour).UnixMilli() }
	found := func(id string) []wire.Run { return []wire.Run{wire.ReadRun(id, []byte(`{"status":"done"}`))} }
	byCursor := map[string]wire.Page[wire.Run]{
		"":       {Partial: true, SearchedTo: hoursAgo(25), NextCursor: "second"},
		"second": {Partial: true, SearchedTo: hoursAgo(50), NextCursor: "third", Items: found("newer"), TotalCount: 1},
		"third":  {Partial: true, SearchedTo: hoursAgo(75), NextCursor: "last", TotalCount: 1},
		"last":   {TotalCount: 1, Damaged: true},
	}
	table := query.NewTable(zerolog.Nop(), prometheus.NewRegistry())
	query.Handle(table, wire.ListExecutions, func(_ context.Context, req wire.ListExecutionsRequest) (wire.Page[wire.Run], error) {
		return byCursor[req.Cursor], nil
	})
	query.Handle(table, wire.GetStats, func(context.Context, wire.Empty) (wire.Stats, error) { return wire.Stats{}, nil })
	query.Handle(table, wire.GetWorkflowStats, func(context.Context, wire.WorkflowStatsRequest) (wire.WorkflowStats, error) {
		return wire.WorkflowStats{OldestStartedAt: hoursAgo(100)}, nil
	})
	pages := console.New(console.Config{Table: table, Gate: &access.Gate{}, Problems: func() []wire.Problem { return nil }})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pages.ServeHTTP(w, r.WithContext(access.WithRole(r.Context(), access.Reader)))
	}))
	t.Cleanup(server.Close)

	tab := openTab(&rig.Rig{T: t, HTTPAddr: server.Listener.Addr().String()}, browser, "/static/icon.svg")
	// The first page leaves by itself, which a visit would take for a failure.
	tab.leave(func() { tab.run(`setTimeout(() => location.assign("/runs?q=imeou&text=1"))`) })
	tab.holds(element("#run-newer") + " !== null")
	tab.shows("#progress", "Older runs have not been searched yet")
	tab.is(element("#progress progress")+".position.toFixed(1)", "0.5")
	tab.submit("#further", enter)
	tab.shows("#list", "No older run matches")
	tab.shows("#damaged", "may be missing")
}
