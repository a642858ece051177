package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/integration/rig"
)

// commitShopRuns stores a good order and one that failed in its child. They start on 2026-08-29.
func commitShopRuns(r *rig.Rig) {
	r.Commit(
		rig.RunEntry("good", `{"workflow":"order.js","status":"done","startedAt":1788000000000,"endedAt":1788000001000,"labels":{"order":"41"}}`),
		rig.NodeEntry("good", 1, `{"node":"charge","kind":"node","state":"done","startedAt":1788000000000,"endedAt":1788000000500,"result":{"id":9007199254740992,"same":1}}`),
		rig.NodeEntry("good", 2, `{"node":"ship","kind":"node","state":"done","startedAt":1788000000500,"endedAt":1788000000900}`),
		rig.NodeEntry("good", 3, `{"node":"notify","kind":"node","state":"done","startedAt":1788000000900,"endedAt":1788000001000}`),
		rig.RunEntry("bad", `{"workflow":"order.js","status":"failed","error":"ship failed","startedAt":1788100000000,"endedAt":1788100002000,"labels":{"order":"42","rush":"yes"}}`),
		rig.NodeEntry("bad", 1, `{"node":"charge","kind":"node","state":"done","startedAt":1788100000000,"endedAt":1788100000500,"result":{"id":9007199254740993,"same":1},"custom":1e400}`),
		rig.NodeEntry("bad", 2, `{"node":"ship","kind":"sub","state":"failed","error":"child failed","startedAt":1788100000500,"endedAt":1788100002000,"childExecutionId":"kid"}`),
		rig.RunEntry("kid", `{"workflow":"ship.js","status":"failed","startedAt":1788100000600,"endedAt":1788100002000,"parentExecutionId":"bad","parentNode":"ship"}`),
		rig.NodeEntry("kid", 1, `{"node":"label","kind":"node","state":"failed","error":"no van","startedAt":1788100001000,"endedAt":1788100002000}`),
	)
}

func TestCLIListsRuns(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	require.Equal(t, rig.CLIResult{Stderr: "The log holds no runs yet.\n"}, r.CLI("runs", "list"))
	require.JSONEq(t, `{"items":[],"totalCount":0}`, r.MustCLI("runs", "list", "--json"))
	commitShopRuns(r)
	require.Equal(t, `ID    STATUS    WORKFLOW   STARTED           TOOK   LABELS
kid   ✗ failed  ↳ ship.js  2026-08-30 14:26  1.40s
bad   ✗ failed  order.js   2026-08-30 14:26  2.00s  order=42 rush=yes
good  ✓ done    order.js   2026-08-29 10:40  1.00s  order=41
`, r.MustCLI("runs", "list"))

	for flags, want := range map[string]string{
		"--status FAILED":                       "kid bad",
		"--status stalled,done":                 "good",
		"--status failed --roots":               "bad",
		"--workflow ship.js":                    "kid",
		"--label order=41 --label order=42":     "bad good",
		"--label order=41 --label rush=yes":     "",
		"--label rush":                          "bad",
		"--since 2026-08-30":                    "kid bad",
		"--until 2026-08-30T14:26:40Z":          "good",
		"--since 20000d":                        "kid bad good",
		"--search VAN":                          "kid",
		`--filter {"durationMs":{"gt":1500}}`:   "bad",
		`--roots --filter {"id":{"eq":"good"}}`: "good",
		"--limit 1 --offset 1":                  "bad",
	} {
		ids := r.MustCLI(append([]string{"runs", "list", "-q"}, strings.Fields(flags)...)...)
		require.Equal(t, want, strings.Join(strings.Fields(ids), " "), flags)
	}
	require.Equal(t, "1 of 3 runs; --limit and --offset show the others.\n", r.CLI("runs", "list", "-n", "1").Stderr)
	require.Equal(t, "No runs match. Did you mean --workflow ship.js?\n", r.CLI("runs", "list", "-w", "Ship").Stderr)
}

func TestCLIListsMoreRunsThanAPageHolds(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	var entries []rig.Entry
	for i := range 2100 {
		entries = append(entries, rig.RunEntry(fmt.Sprint("r", i), fmt.Sprintf(`{"status":"done","startedAt":%d}`, 1+i)))
	}
	r.Commit(entries...)
	require.Len(t, strings.Fields(r.MustCLI("runs", "list", "-q", "-n", "0")), 2100)
	page := gjson.Parse(r.MustCLI("runs", "list", "--json", "-n", "1500", "--offset", "100"))
	require.Equal(t, `[1500,2100,"r1999","r500"]`, page.Get("[items.#,totalCount,items.0.id,items.1499.id]").Raw)
}

func TestCLIShowsATreeAndItsFailure(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitShopRuns(r)
	heading, tree, _ := strings.Cut(r.MustCLI("runs", "show", "bad", "--payloads"), "\n\n")
	require.Contains(t, heading, "Status    ✗ failed, 2.00s, 3 nodes\nStarted   2026-08-30 14:26:40 UTC")
	require.Equal(t, `NODE        STATE     START   TOOK
1 charge    ✓ done    +0ms    500ms  ━━━━━
   result {"id":9007199254740993,"same":1}
2 ship      ✗ failed  +500ms  1.50s       ━━━━━━━━━━━━━━━
┌ ship.js  kid  failed
│  1 label  ✗ failed  +1.00s  1.00s            ━━━━━━━━━━
│     ↑ failed here: no van

Failed at node 1 label of kid
  no van
Its whole entry: rp-dag runs entry dag:log:kid:n:000001
`, tree)

	doc := gjson.Parse(r.MustCLI("runs", "show", "bad", "--json"))
	require.Equal(t, `[9007199254740993,1e400,"label",3]`, doc.Get("[rows.0.result.id,rows.0.custom,failure.node,totalRows]").Raw)
	require.Equal(t, 1, r.CLI("runs", "show", "bad", "--exit-status").Code)
	require.Equal(t, 1, r.CLI("runs", "show", "bad", "--exit-status", "--json").Code)
	require.Zero(t, r.CLI("runs", "show", "good", "--exit-status", "--json").Code)
}

func TestCLIExplainsTheWorkersMarks(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--stall-after", "1ms")
	r.Commit(
		rig.RunEntry("marked", `{"status":"failed","error":"out of memory","startedAt":1000,"endedAt":2000}`),
		rig.NodeEntry("marked", 3, `{"node":"cut off","state":"running","startedAt":1000}`),
		rig.NodeEntry("marked", 4, `{"node":"lost","kind":"sub","state":"done","childExecutionId":"absent"}`),
		rig.NodeEntry("marked", 5, `{"node":"loop","kind":"sub","state":"done","childExecutionId":"marked"}`),
		rig.NodeEntry("marked", 6, `{"node":"big","state":"done","result":"`+strings.Repeat("x", 1<<20)+`"}`),
		rig.RunEntry("silent", `{"status":"running","startedAt":1000}`),
		rig.NodeEntry("silent", 1, `{"node":"wait","state":"running","startedAt":1000}`),
		rig.NodeEntry("orphan", 1, `{}`),
	)
	shown := r.MustCLI("runs", "show", "marked", "-p")
	for _, want := range []string{
		"… 2 nodes never arrived", "! interrupted", "its child absent is not in the log", "its child marked is already shown above",
		"result 1.0 MiB; see rp-dag runs entry dag:log:marked:n:000006", "Failed, with no failed node in the log\n  out of memory",
	} {
		require.Contains(t, shown, want)
	}
	require.Contains(t, r.MustCLI("runs", "show", "silent"), "Stalled at node 1 wait of silent")
	require.Contains(t, r.MustCLI("runs", "show", "orphan"), "its status is unknown")
}

func TestCLIShowsEachRowOfALongRunOnce(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	const nodes = 5500
	entries := []rig.Entry{rig.RunEntry("long", `{"status":"done"}`)}
	for seq := 1; seq <= nodes; seq++ {
		entries = append(entries, rig.NodeEntry("long", seq, `{"node":"шаг","state":"done"}`))
	}
	r.Commit(entries...)
	_, table, _ := strings.Cut(r.MustCLI("runs", "show", "long"), "TOOK\n")
	lines := strings.Split(strings.TrimSpace(table), "\n")
	require.Len(t, lines, nodes)
	for i, line := range lines {
		require.True(t, strings.HasPrefix(line, fmt.Sprintf("%d шаг ", i+1)), line)
	}
	exported := r.MustCLI("runs", "export", "long")
	require.True(t, json.Valid([]byte(exported)))
	require.Equal(t, nodes, strings.Count(exported, `"шаг"`))
}

func TestCLIComparesRuns(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitShopRuns(r)
	want := `Before  good  ✓ done, 1.00s    order.js  order=41
After   bad   ✗ failed, 2.00s  order.js  order=42 rush=yes

  NODE      BEFORE         AFTER
~ charge    ✓ done  500ms  ✓ done    500ms
     result.id: 9007199254740992 → 9007199254740993
~ ship      ✓ done  400ms  ✗ failed  1.50s  slower
     error: child failed
+ │  label                 ✗ failed  1.00s
  │     error: no van
- notify    ✓ done  100ms

2 nodes changed, 1 added, 1 gone, 0 the same
`
	require.Equal(t, want, r.MustCLI("runs", "diff", "bad"))
	require.Equal(t, want, r.MustCLI("runs", "diff", "good", "bad"))
	require.Equal(t, `["bad","good",1]`, gjson.Get(r.MustCLI("runs", "diff", "bad", "good", "--json"), "[before.id,after.id,added]").Raw)
	require.NotContains(t, r.MustCLI("runs", "diff", "good", "good"), "charge")
	require.Contains(t, r.MustCLI("runs", "diff", "good", "good", "--all"), "charge")
	r.Commit(rig.NodeEntry("good", 3, `{"node":"notify","state":"done","input":{"to":["a"]}}`), rig.NodeEntry("bad", 3, `{"node":"notify","state":"done","input":{"to":["a","b"]}}`))
	require.Regexp(t, `~ notify .* other input\n\n`, r.MustCLI("runs", "diff", "bad"))
	require.Contains(t, r.MustCLI("runs", "diff", "bad", "--all"), `input.to[1]: (none) → "b"`)
	r.Commit(rig.RunEntry("p1", `{"params":{"n":1}}`), rig.RunEntry("p2", `{"params":{"n":2}}`))
	require.Contains(t, r.MustCLI("runs", "diff", "p1", "p2"), "params.n: 1 → 2")
	alone := r.CLI("runs", "diff", "kid")
	require.Equal(t, 3, alone.Code)
	require.Contains(t, alone.Stderr, "no other run of ship.js")
}

func TestCLIExportsWholePayloads(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitShopRuns(r)
	large := strings.Repeat("€", 500_000)
	r.Commit(rig.NodeEntry("kid", 2, `{"node":"large","state":"done","result":"`+large+`"}`))
	doc := gjson.Parse(r.MustCLI("runs", "export", "bad"))
	require.Equal(t, `["charge","ship","label","large"]`, doc.Get("rows.#.node").Raw)
	require.True(t, doc.Get("rows.3.result").Str == large)
	trace := gjson.Parse(r.MustCLI("runs", "export", "bad", "--format", "otlp"))
	require.EqualValues(t, 6, trace.Get("resourceSpans.0.scopeSpans.0.spans.#").Int(), "two runs and four nodes")
}

func TestCLIExportsAnIndentedOpenRunAsValidJSON(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(rig.RunEntry("wide", "{\"status\":\t\"running\"}"),
		rig.NodeEntry("wide", 1, "{\"node\":\"wait\",\"state\":\"running\",\"input\":{\r\n\t\"a\": \"x\\ty\"\r\n}}"))
	for _, out := range []string{r.MustCLI("runs", "export", "wide"), r.MustCLI("runs", "show", "wide", "--json")} {
		require.True(t, gjson.Valid(out), out)
		row := strings.Split(out, "\n")[1]
		require.Equal(t, "x\ty", gjson.Get(row, "input.a").Str)
		require.Equal(t, "wait", gjson.Get(out, "current.node").Str)
	}
}
