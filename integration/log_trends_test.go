package integration

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func endedRun(id, workflow, status, message string, ago time.Duration, tookMs int64) rig.Entry {
	endedAt := time.Now().Add(-ago).UnixMilli()
	return rig.RunEntry(id, fmt.Sprintf(`{"workflow":%q,"status":%q,"error":%q,"startedAt":%d,"endedAt":%d}`,
		workflow, status, message, endedAt-tookMs, endedAt))
}

func TestCountsOutliveRetentionAndARestart(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "4", "--keep-cache")
	var entries []rig.Entry
	for i := range 40 {
		status := []string{wire.Failed, wire.Done, wire.Done, wire.Cancelled}[i%4]
		entries = append(entries, endedRun(fmt.Sprint("r", i), "pay.js", status, fmt.Sprintf("card %d declined", i), 0, 2000))
	}
	r.Commit(rig.RunEntry("r0", `{"workflow":"pay.js","status":"running"}`))
	r.Commit(entries...)
	awaitMetric(r, "rpdag_log_runs", 4)
	r.Commit(entries...)
	require.EqualValues(t, 10, r.Metric(`rpdag_runs_total{status="failed",workflow="pay.js"}`))
	require.EqualValues(t, 20, r.Metric(`rpdag_runs_total{status="done",workflow="pay.js"}`))
	require.EqualValues(t, 80, r.Metric(`rpdag_run_duration_seconds_sum{workflow="pay.js"}`))

	r.Worker.Kill()
	r.Start()
	r.AwaitDrained()
	require.Zero(t, r.Metric(`rpdag_runs_total{status="failed",workflow="pay.js"}`))
	trend, err := r.Client.Trend(r.Ctx(), wire.TrendRequest{})
	require.NoError(t, err)
	require.Equal(t, wire.Tally{Total: 40, Done: 20, Failed: 10, Cancelled: 10, P50Ms: 2000, P95Ms: 2000, MaxMs: 2000}, trend.Total)
	failures, err := r.Client.Failures(r.Ctx(), wire.FailuresRequest{})
	require.NoError(t, err)
	require.Equal(t, 10, failures.Items[0].Count)
	require.Equal(t, "40", r.Fetch("GET", "/api/v1/runTrend?step=day&workflow=pay.js&limit=1", "").Field("workflows.0.total"))
	require.Equal(t, "10", r.PostAPI("listFailures", `{"onlyNew":true}`).Field("items.0.count"))
}

func TestAFailureGroupShowsNoSecret(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for i, password := range []string{"swordfish", "opensesame"} {
		r.Commit(rig.RunEntry(fmt.Sprint(i), `{"workflow":"w","status":"failed","error":{"why":"denied","password":"`+password+`"}}`))
	}
	reply := r.PostAPI("listFailures", "{}")
	require.Equal(t, "2", reply.Field("items.0.count"))
	require.Contains(t, reply.Body, "denied")
	require.NotRegexp(t, "swordfish|opensesame", reply.Body)
}

func TestTrendsAndFailuresAreMergedOverPartitions(t *testing.T) {
	t.Parallel()
	base := rig.New(t)
	base.UseNATS(testenv.StartNATS(t).URL)
	fleet := rig.StartFleet(base, 2)
	fleet[0].CommitTo(0,
		endedRun("last week", "pay.js", wire.Failed, "card 1 declined", 7*24*time.Hour, 10),
		endedRun("a", "pay.js", wire.Failed, "gateway 1 is down", 2*time.Hour, 10),
		endedRun("b", "ship.js", wire.Done, "", time.Hour, 20),
	)
	fleet[0].CommitTo(1,
		endedRun("c", "pay.js", wire.Failed, "card 2 declined", time.Hour, 30),
		endedRun("d", "pay.js", wire.Failed, "gateway 2 is down", time.Hour, 4000),
		endedRun("e", "mail.js", wire.Done, "", time.Hour, 5000),
	)
	for _, r := range fleet {
		trend := rig.AnswerOf(r, wire.GetTrend, wire.TrendRequest{Limit: new(2)})
		require.Equal(t, wire.Tally{Total: 5, Done: 2, Failed: 3, P50Ms: 30, P95Ms: 5000, MaxMs: 5000}, trend.Total)
		require.Equal(t, wire.Tally{Total: 3, Failed: 3, P50Ms: 30, P95Ms: 4000, MaxMs: 4000}, trend.Workflows[0].Tally)
		require.True(t, trend.Partial)

		list := rig.AnswerOf(r, wire.ListFailures, wire.FailuresRequest{})
		require.Equal(t, [2]int{2, 1}, [2]int{list.TotalCount, list.NewCount})
		require.Equal(t, []any{2, true, "d"}, []any{list.Items[0].Count, list.Items[0].New, list.Items[0].Example.ID})
		require.Equal(t, []any{1, false, "c"}, []any{list.Items[1].Count, list.Items[1].New, list.Items[1].Example.ID})
		onlyNew := rig.AnswerOf(r, wire.ListFailures, wire.FailuresRequest{OnlyNew: true})
		require.Equal(t, []any{1, 1, list.Items[:1]}, []any{onlyNew.TotalCount, onlyNew.NewCount, onlyNew.Items})
	}
}

func TestAnErasedRunLeavesItsCountAndNoTextInItsGroup(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(endedRun("of-ada", "pay.js", wire.Failed, "Lovelace has no account", 0, 1))
	require.Contains(t, r.MustCLI("failures"), "Lovelace")
	r.MustCLI("runs", "erase", "of-ada", "--yes")
	reply := r.PostAPI("listFailures", "{}")
	require.Equal(t, "1", reply.Field("items.0.count"))
	require.NotRegexp(t, "Lovelace|of-ada", reply.Body)
	require.Contains(t, r.MustCLI("failures"), "none of its runs is retained")
	r.Stop()
	r.MustCLI("compact", "--data", r.Data)
	require.NotContains(t, string(rig.Surely(os.ReadFile(runlog.Format.Path(r.Data)))), "Lovelace")
}

func TestTheFirstStartCountsTheRunsOfVersion1(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	unpackFixture(t, runlog.Format, r.Data)
	r.Start()
	then := wire.TimeRange{Since: 1787000000000, Until: 1820000000000}
	require.Equal(t, 2, rig.Ask(r, wire.GetTrend, wire.TrendRequest{TimeRange: then}).Total.Total)
	groups := rig.Ask(r, wire.ListFailures, wire.FailuresRequest{TimeRange: then}).Items
	require.Len(t, groups, 1)
	require.Equal(t, []string{"c.js", "pay", "declined"}, []string{groups[0].Workflow, groups[0].Node, groups[0].Error})
}

func TestALateNodeMovesASealedRunToItsGroup(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(endedRun("a", "pay.js", wire.Failed, "card 1 declined", 0, 1))
	awaitMetric(r, "rpdag_log_sealed_runs", 1)
	require.Contains(t, r.MustCLI("failures"), "  card <*> declined")
	r.Commit(rig.NodeEntry("a", 1, `{"node":"charge","state":"failed","error":"card 1 declined"}`))
	groups := rig.Ask(r, wire.ListFailures, wire.FailuresRequest{}).Items
	require.Len(t, groups, 1)
	require.Equal(t, "charge", groups[0].Node)
	r.Stop()
	r.MustCLI("check", "--data", r.Data)
}
