package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestARuntimesMistakesAreMarkedAndListedOnce(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for i := range 3 {
		r.Commit(
			rig.RunEntry(fmt.Sprint("seconds", i), `{"status":"done","startedAt":1788000000,"endedAt":"2026-08-29T10:40:01Z"}`),
			rig.RunEntry(fmt.Sprint("state", i), `{"state":"done","startedAt":1788000000000}`),
		)
	}
	assert.Equal(t, []string{"startedAt", "endedAt"}, r.TreeOf("seconds2").Execution.Malformed)
	assert.Equal(t, []string{"status"}, r.TreeOf("state2").Execution.Malformed)
	rejects := rig.Ask(r, wire.ListRejects, wire.Paging{}).Items
	require.Len(t, rejects, 1)
	assert.Contains(t, rejects[0].Reason, "malformed startedAt, endedAt, status")

	r.Commit(readsRun("py", wire.Running, erasureTimes), readsNode("py", 1, wire.Running, erasureTimes))
	outcome := r.Announce(r.Set(readsNode("py", 1, wire.Done, erasureTimes, `"result":NaN`))...)
	require.Equal(t, 1, outcome.FailedCount)
	assert.Equal(t, wire.ReasonBadEntry, r.TreeOf("py").Rows[0].Refused)
	r.Commit(readsNode("py", 1, wire.Done, erasureTimes))
	assert.Empty(t, r.TreeOf("py").Rows[0].Refused)
}

func TestARareFailureOutlastsABusyWorkflowAndIsFoundOnceSealed(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "50")
	monthly := []rig.Entry{readsRun("monthly", wire.Failed, erasureTimes, `"workflow":"monthly.js","labels":{"month":"8"}`)}
	for seq := range 5 {
		monthly = append(monthly, readsNode("monthly", seq+1, wire.Failed, erasureTimes, `"error":"ledger Überlauf"`))
	}
	r.Commit(monthly...)
	var pings []rig.Entry
	for i := range 200 {
		pings = append(pings, readsRun(fmt.Sprint("ping", i), wire.Done, erasureTimes, `"workflow":"ping.js"`))
	}
	r.Commit(pings...)
	awaitMetric(r, "rpdag_log_runs", 50)
	awaitMetric(r, "rpdag_log_sealed_runs", 50)

	for _, req := range []wire.ListExecutionsRequest{
		{Words: "überlauf LEDGER"}, {Search: "berlau"}, {Filter: []byte(`{"labels.month":{"eq":8}}`)},
	} {
		assert.Equal(t, "monthly", runIDs(rig.Ask(r, wire.ListExecutions, req).Items))
	}
	assert.Contains(t, r.PostAPI("listExecutions", `{"words":"ledger"}`).Body, `"totalCount":1`)
	for _, e := range monthly {
		assert.Equal(t, e.Value, storedBytes(r, e.Key))
	}
	assert.Equal(t, []wire.History{
		{Workflow: "ping.js", Runs: 49, DoneSince: 1788000000000}, {Workflow: "monthly.js", Runs: 1, OtherSince: 1788000000000},
	}, rig.Ask(r, wire.GetStatus, wire.Empty{}).History)
	assert.Regexp(t, `HISTORY OF(.|\n)*monthly.js`, r.MustCLI("status"))

	for _, first := range []wire.TreeRequest{{Offset: 2}, {At: &wire.RowRef{ExecutionID: "monthly", Seq: 3}}} {
		first.ID, first.Limit = "monthly", 2
		var rows []wire.Row
		for page, err := range r.Client.TreePages(r.Ctx(), first) {
			require.NoError(t, err)
			rows = slices.Concat(rows, page.Rows)
		}
		assert.Len(t, rows, 3)
	}
}
