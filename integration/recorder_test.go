package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestRecordedRunsArriveWholeAndLeaveValkey(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	recorder := r.StartRecorder(client.RecorderConfig{})
	const runs, nodes = 8, 600
	var workflows sync.WaitGroup
	for i := range runs {
		workflows.Go(func() {
			run := recorder.Start("wf.js", client.RunOptions{ID: fmt.Sprint("run-", i)})
			sub, child := run.Delegate("sub", "child.js", client.RunOptions{})
			for n := range 2 * nodes {
				node := []*client.Run{child, run}[n/nodes].Open("n", n)
				if n%100 == 0 {
					_ = recorder.Flush(t.Context())
				}
				node.Close(n, nil)
			}
			child.Close(nil)
			sub.Close(nil, nil)
			run.Close(nil)
		})
	}
	workflows.Wait()
	r.AwaitRecorded(recorder)

	for i := range runs {
		var results []string
		for row, err := range r.Client.Rows(r.Ctx(), fmt.Sprint("run-", i)) {
			require.NoError(t, err)
			require.Equal(t, wire.Done, row.State)
			results = append(results, string(row.Result))
		}
		require.Len(t, results, 1+2*nodes)
		for n, result := range results[1:] {
			require.Equal(t, fmt.Sprint(n), result)
		}
	}
	stats, err := r.Client.Stats(r.Ctx())
	require.NoError(t, err)
	require.Equal(t, wire.RunCounts{Total: 2 * runs, Done: 2 * runs}, stats.Executions)
	rejects, err := r.Client.Rejects(r.Ctx(), wire.Paging{})
	require.NoError(t, err)
	require.Empty(t, rejects.Items)
	testenv.Eventually(t, func() error {
		if keys, err := r.KV.Do(r.Ctx(), r.KV.B().Keys().Pattern("dag:log:*").Build()).AsStrSlice(); err != nil || len(keys) > 0 {
			return errors.Join(err, fmt.Errorf("%d keys are left", len(keys)))
		}
		return nil
	})
}

func TestRecordedPayloadsNearTheLimitAreStored(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	recorder := r.StartRecorder(client.RecorderConfig{})
	run := recorder.Start("wf.js", client.RunOptions{})
	fits := strings.Repeat("x", wire.MaxEntrySize-1024)
	run.Open("fits", nil).Close(fits, nil)
	run.Open("too large", nil).Close(fits+strings.Repeat("x", 1024), nil)
	r.AwaitRecorded(recorder)

	entry, err := r.Client.Entry(r.Ctx(), wire.Key{ExecutionID: run.ID(), Seq: 1}.String())
	require.NoError(t, err)
	require.True(t, gjson.GetBytes(entry, "result").Str == fits)
	tree, err := r.Client.Tree(r.Ctx(), wire.TreeRequest{ID: run.ID()})
	require.NoError(t, err)
	require.Equal(t, wire.Done, tree.Rows[1].State)
	require.JSONEq(t, `{"notRecorded":"16777218 bytes of JSON do not fit an entry"}`, string(tree.Rows[1].Result))
}

func TestRowsOfAnAbsentRunEndInNotFound(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	var errs []error
	for _, err := range r.Client.Rows(r.Ctx(), "absent") {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	require.True(t, wire.HasCode(errs[0], wire.NotFound), errs[0])
}

func TestWatchRunsTellsASlowReaderThatItMissedSome(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	events, err := r.Client.WatchRuns(t.Context())
	require.NoError(t, err)
	for i := range 500 {
		require.NoError(t, r.NC.Publish(wire.SubjectRunEvents, fmt.Appendf(nil, `{"ids":["%d"]}`, i)))
	}
	testenv.Eventually(t, func() error {
		if len(events) < cap(events) {
			return errors.New("the channel is not full yet")
		}
		return nil
	})
	received, warned := 0, false
	for event := (wire.RunsChanged{}); !slices.Contains(event.IDs, "499"); received++ {
		event = testenv.Receive(t, events)
		require.NotZero(t, event, "the channel has closed")
		warned = warned || event.More
	}
	require.True(t, warned || received == 500, "%d events and no warning", received)
	r.NC.Close()
	require.Zero(t, testenv.Receive(t, events), "the channel closes with the connection")
}
