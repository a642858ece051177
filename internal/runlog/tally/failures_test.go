package tally

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

func TestFailuresAreGroupedByWorkflowNodeAndError(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	fail := func(id, workflow, node, message string, ago time.Duration) {
		f.put(failedWith(id, workflow, "step failed: "+message, f.ago(ago)), failedNode(id, 1, node, message))
	}
	fail("old", "pay", "charge", "card 1111 declined", 9*days.length)
	fail("newest", "pay", "charge", "card 4242 declined", time.Minute)
	fail("b", "pay", "charge", "card 7 declined", 2*time.Hour)
	fail("c", "pay", "refund", "card 7 declined", 3*time.Hour)
	fail("d", "pay", "charge", "gateway timed out", 4*time.Hour)
	fail("e", "ship", "charge", "card 7 declined", 5*time.Hour)
	require.Equal(t, []string{
		"2 pay/charge/card <*> declined", "1 pay/refund/card <*> declined",
		"1 pay/charge/gateway timed out", "1 ship/charge/card <*> declined",
	}, f.groups())

	list := f.failures(wire.FailuresRequest{Limit: new(1)})
	require.Equal(t, [2]int{4, 3}, [2]int{list.TotalCount, list.NewCount})
	trend := make([]int, 24)
	trend[21], trend[23] = 1, 1
	require.Equal(t, []wire.FailureGroup{{
		ID: list.Items[0].ID, Workflow: "pay", Node: "charge", Error: "card <*> declined",
		Count: 2, Trend: trend, FirstAt: f.ago(9 * days.length), LastAt: f.ago(time.Minute),
		Example: &wire.FailureExample{ID: "newest", At: f.ago(time.Minute), Failure: wire.TreeFailure{
			ExecutionID: "newest", Seq: 1, Node: "charge", Error: "card 4242 declined",
		}},
	}}, list.Items)
	require.Len(t, f.failures(wire.FailuresRequest{OnlyNew: true, Workflow: "pay"}).Items, 2)

	f.now = f.now.Add(3 * days.length)
	require.Empty(t, f.groups())
	byID := f.failures(wire.FailuresRequest{IDs: []string{list.Items[0].ID, "000000000001"}}).Items
	require.Len(t, byID, 1)
	require.Zero(t, byID[0].Count)
}

func TestTheGroupDoesNotDependOnTheOrderOfArrival(t *testing.T) {
	t.Parallel()
	f, random := newFixture(t), rand.New(rand.NewPCG(5, 6))
	const trees = 20
	var values []*runlog.Value
	for i := range trees {
		root, child := fmt.Sprint("root", i), fmt.Sprint("child", i)
		values = append(values,
			failedWith(root, "order", "shipping failed", f.ago(time.Duration(i)*time.Hour)),
			failedNode(root, 1, "charge", "try again"),
			entry(root, 2, `{"node":"charge","state":"done"}`),
			entry(root, 3, `{"node":"ship","kind":"sub","state":"failed","childExecutionId":%q}`, child),
			entry(child, wire.RunSeq, `{"workflow":"ship","status":"failed","parentExecutionId":%q,"endedAt":%d}`, root, f.ago(time.Minute)),
			failedNode(child, 1, "label", fmt.Sprint("no van at depot ", i)),
		)
	}
	random.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	for len(values) > 0 {
		n := min(len(values), 1+random.IntN(8))
		f.put(values[:n]...)
		values = values[n:]
	}
	require.Equal(t, []string{"20 order/label/no van at depot <*>", "20 ship/label/no van at depot <*>"}, f.groups())
}

func TestALargeRunIsGroupedAgainWhenItsCloseIsAnnounced(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(failedWith("few", "w", "boom", f.ago(0)), failedNode("few", 1, "last", "boom"))
	f.put(failedWith("many", "w", "boom", f.ago(0)))
	f.put(entry("many", 1, `{"state":"done","result":"%*s"}`, 1<<19, ""), failedNode("many", 99, "last", "boom"),
		entry("many", 2, `{"state":"done","result":"%s"}`, bytes.Repeat([]byte("x"), smallTreeBytes)))
	require.Len(t, f.groups(), 2)
	f.put(entry("many", wire.RunSeq, ""))
	require.Equal(t, []string{"2 w/last/boom"}, f.groups())
}

func TestAGroupKeepsItsCountsButNoTextOfARemovedRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for i, id := range []string{"older", "newer"} {
		f.put(failedWith(id, "w", "", f.ago(time.Hour)+int64(i)), failedNode(id, 1, "greet Lovelace", "Ada is unknown"))
	}
	f.remove("newer")
	require.Equal(t, "older", f.failures(wire.FailuresRequest{}).Items[0].Example.ID)
	f.remove("older")
	require.Equal(t, []string{"2 w//"}, f.groups())
	require.NoError(t, f.Log.View(func(s *runlog.Snapshot) error {
		return s.FailureCounts().ForEach(func(key, value []byte) error {
			require.NotRegexp(t, "Ada|Lovelace|older|newer", string(key)+string(value))
			return nil
		})
	}))
}

func TestARunThatIsRewrittenAsDoneIsNoExample(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(failedWith("a", "w", "boom", f.ago(0)))
	f.put(closed("a", "w", wire.Done, f.ago(0), 1))
	require.Equal(t, []string{"1 w//"}, f.groups())
	require.Equal(t, wire.Tally{Total: 1, Failed: 1}, f.trend(wire.TrendRequest{}).Total)
}

func TestErrorsThatAllDifferAreBoundedAndStillAddUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const runs = 2500
	var values []*runlog.Value
	for i := range runs {
		message := "no such user " + spelled(i)
		if i%100 == 0 {
			message = "disk full"
		}
		values = append(values, failedWith(fmt.Sprint(i), "w", message, f.ago(0)))
	}
	f.put(values...)
	// These leave groups, most of which have been folded.
	f.put(failedNode("1", 1, "late", "x"), failedNode("2", 1, "late", "x"), failedNode("3", 1, "late", "x"))
	list := f.failures(wire.FailuresRequest{Limit: new(wire.MaxLimit)})
	require.True(t, list.Partial)
	require.LessOrEqual(t, list.TotalCount, hours.maxNames)
	require.Equal(t, wire.OtherFailures, list.Items[0].ID)
	require.Equal(t, []string{"25 w//disk full", "3 w/late/x"}, f.groups()[1:3])
	sum := 0
	for _, g := range list.Items {
		sum += g.Count
	}
	require.Equal(t, runs, sum)
}

func TestDamageStopsNeitherIntakeNorQueries(t *testing.T) {
	t.Parallel()
	dir, now := t.TempDir(), time.Now()
	open := func() *fixture {
		db, err := store.Open(dir, LogFormat)
		require.NoError(t, err)
		return &fixture{Reader{&runlog.Log{DB: db, Now: func() time.Time { return now }, AfterPut: Count}}, t, now}
	}
	f := open()
	f.put(failedWith("a", "marked-name", "boom", f.ago(0)), failedNode("b", 1, "marked-node", "boom"))
	require.NoError(t, f.Log.DB.Close())
	file, err := os.ReadFile(LogFormat.Path(dir))
	require.NoError(t, err)
	file = bytes.ReplaceAll(file, []byte("marked-node"), []byte("MARKED-node"))
	// In a failure group's row, the name follows its length.
	file = bytes.ReplaceAll(file, []byte("\x00\x0bmarked-name"), []byte("\x00\x0bMARKED-name"))
	require.NoError(t, os.WriteFile(LogFormat.Path(dir), file, 0o600))

	f = open()
	defer f.Log.DB.Close()
	require.True(t, f.failures(wire.FailuresRequest{}).Partial)
	f.put(failedWith("b", "w", "boom", f.ago(0)), failedWith("c", "marked-name", "boom", f.ago(0)))
	require.Len(t, f.groups(), 2)
	require.Equal(t, 3, f.trend(wire.TrendRequest{}).Total.Failed)
}
