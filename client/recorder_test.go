package client

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestRecorderWritesOpenAndClosedEntries(t *testing.T) {
	t.Parallel()
	r, now := newRecorderRig(t), time.UnixMilli(1788000000000)
	rec := r.recorder(RecorderConfig{Now: func() time.Time { return now }})
	run := rec.Start("wf.js", RunOptions{ID: "a:b", Params: json.RawMessage(`{"id": 9007199254740993}`), Labels: map[string]string{"order": "42"}})
	node := run.Open("<load>", []int{1})
	sub, child := run.Delegate("ship", "ship.js", RunOptions{ID: "c", Params: "p"})
	r.flush(rec)
	require.Equal(t, `{"id":"a:b","workflow":"wf.js","status":"running","startedAt":1788000000000,"endedAt":null,"labels":{"order":"42"},"params":{"id":9007199254740993}}`, r.value("a:b", wire.RunSeq))
	require.Equal(t, `{"seq":1,"node":"<load>","kind":"node","state":"running","startedAt":1788000000000,"endedAt":null,"input":[1]}`, r.value("a:b", 1))

	now = now.Add(25 * time.Millisecond)
	node.Close(true, nil)
	node.Close(false, errors.New("a second close"))
	child.Close(errors.New("no van"))
	sub.Close(nil, errors.New("child failed"))
	run.Close(nil)
	require.NoError(t, rec.Close(r.ctx()))
	require.JSONEq(t, `{"seq":1,"node":"<load>","kind":"node","state":"done","startedAt":1788000000000,"endedAt":1788000000025,"input":[1],"result":true}`, r.value("a:b", 1))
	require.JSONEq(t, `{"seq":2,"node":"ship","kind":"sub","state":"failed","startedAt":1788000000000,"endedAt":1788000000025,"input":"p","error":"child failed","childExecutionId":"c"}`, r.value("a:b", 2))
	require.JSONEq(t, `{"id":"c","workflow":"ship.js","status":"failed","params":"p","startedAt":1788000000000,"endedAt":1788000000025,"error":"no van","parentExecutionId":"a:b","parentNode":"ship","parentSeq":2}`, r.value("c", wire.RunSeq))
	require.Equal(t, []string{
		"dag:log:a:b:exec", "dag:log:a:b:n:000001", "dag:log:a:b:n:000002", "dag:log:c:exec",
		"dag:log:a:b:n:000001", "dag:log:c:exec", "dag:log:a:b:n:000002", "dag:log:a:b:exec",
	}, r.announced(0))
	ttl, err := r.kv.Do(r.ctx(), r.kv.B().Ttl().Key("dag:log:c:exec").Build()).AsInt64()
	require.NoError(t, err)
	require.InDelta(t, 86400, ttl, 600)

	rec.Start("after-close.js", RunOptions{})
	require.Equal(t, RecorderStats{Written: 8, Dropped: 1}, rec.Stats())
	require.NoError(t, rec.Close(r.ctx()))
}

func TestRecorderSnapshotsAtTheCall(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	values, raw := map[string]string{"v": "first"}, json.RawMessage(`[1]`)
	run := rec.Start("wf.js", RunOptions{Params: values, Labels: values})
	node := run.Open("n", raw)
	values["v"], raw[1] = "second", '2'
	node.Close(values, nil)
	values["v"] = "third"
	run.Close(nil)
	r.flush(rec)
	require.Equal(t, `["first","first"]`, gjson.Get(r.value(run.ID(), wire.RunSeq), "[params.v,labels.v]").Raw)
	require.Equal(t, `[[1],"second"]`, gjson.Get(r.value(run.ID(), 1), "[input,result.v]").Raw)
}

type panickingPayload struct{}

func (panickingPayload) MarshalJSON() ([]byte, error) { panic("boom") }

func TestRecorderClosesANodeWhateverItsPayload(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	run := rec.Start("wf.js", RunOptions{})
	cycle := map[string]any{}
	cycle["self"] = cycle
	cases := []struct {
		input, result any
		why           string
	}{
		{1, make(chan int), "unsupported type: chan int"},
		{1, math.NaN(), "unsupported value: NaN"},
		{1, cycle, "cycle"},
		{1, json.RawMessage(`{"cut":`), "unexpected end of JSON input"},
		{1, panickingPayload{}, "panicked: boom"},
		{1, strings.Repeat("x", wire.MaxEntrySize), "16777218 bytes of JSON do not fit"},
		{strings.Repeat("x", 7<<20), strings.Repeat("x", 10<<20), "10485762 bytes of JSON do not fit"},
	}
	for i, c := range cases {
		run.Open("n", c.input).Close(c.result, nil)
		r.flush(rec)
		entry := gjson.Parse(r.value(run.ID(), i+1))
		require.Equal(t, wire.Done, entry.Get("state").Str)
		require.Contains(t, entry.Get("result.notRecorded").Str, c.why)
		require.False(t, entry.Get("input").IsObject(), "the input fits, and stays")
	}
	require.EqualValues(t, len(cases), rec.Stats().PayloadsOmitted)
}

func TestRecorderKeepsHostileTextWithinAnEntry(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	huge := strings.Repeat("\x00", 3<<20)
	run := rec.Start(huge, RunOptions{Labels: map[string]string{"l": huge}})
	run.Open(huge, nil).Close(strings.Repeat("x", 15<<20), errors.New(huge))
	run.Open("typed nil", nil).Close(nil, (*fs.PathError)(nil))
	run.Close(errors.New(huge))
	r.flush(rec)
	for seq, state := range map[int]string{wire.RunSeq: "status", 1: "state", 2: "state"} {
		value := r.value(run.ID(), seq)
		require.LessOrEqual(t, len(value), wire.MaxEntrySize)
		require.Equal(t, wire.Failed, gjson.Get(value, state).Str)
	}
	require.Equal(t, `{"labelsNotRecorded":"1"}`, gjson.Get(r.value(run.ID(), wire.RunSeq), "labels").Raw)
}

func TestRecorderReplacesAnIDThatNoKeyCanHold(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	for requested, label := range map[string]string{strings.Repeat("i", 513): strings.Repeat("i", 513), "a\xff": "a\ufffd"} {
		run := rec.Start("wf.js", RunOptions{ID: requested})
		r.flush(rec)
		require.Regexp(t, "^exec-", run.ID())
		require.Equal(t, label, gjson.Get(r.value(run.ID(), wire.RunSeq), "labels.requestedId").Str)
	}
}

func TestRecorderCountsNodesBeyondTheLastNumber(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	run := rec.Start("wf.js", RunOptions{})
	run.nodes.Store(wire.MaxSeq - 1)
	run.Open("last", nil).Close(nil, nil)
	run.Open("beyond", nil).Close(nil, nil)
	_, child := run.Delegate("also beyond", "child.js", RunOptions{})
	run.Close(nil)
	r.flush(rec)
	require.Equal(t, "last", gjson.Get(r.value(run.ID(), 999_999), "node").Str)
	require.Equal(t, "2", gjson.Get(r.value(run.ID(), wire.RunSeq), "labels.nodesNotRecorded").Str)
	require.Equal(t, `["`+run.ID()+`"]`, gjson.Get(r.value(child.ID(), wire.RunSeq), "[parentExecutionId,parentSeq]").Raw)
	require.EqualValues(t, 3, rec.Stats().Dropped)
	for _, key := range r.announced(0) {
		_, ok := wire.ParseKey(key)
		require.True(t, ok, key)
	}
}

func TestRecorderIDsSortByTime(t *testing.T) {
	t.Parallel()
	now := time.UnixMilli(0x1a04d1ad80a)
	rec := &Recorder{config: RecorderConfig{Now: func() time.Time { return now }}}
	var ids []string
	for _, step := range []time.Duration{0, time.Millisecond, -time.Hour, 2 * time.Hour} {
		now = now.Add(step)
		for range 5000 {
			ids = append(ids, rec.newID())
		}
	}
	require.Regexp(t, "^exec-1a04d1ad80a-000[0-9a-f]{8}$", ids[0])
	require.True(t, slices.IsSorted(ids))
	require.Len(t, slices.Compact(ids), 20_000)
	require.NotEqual(t, ids[len(ids)-5000], (&Recorder{config: rec.config}).newID(), "another process, in the same millisecond")
}

func TestRecorderNumbersConcurrentNodesOnce(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	run := rec.Start("wf.js", RunOptions{})
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for i := range 100 {
				node := run.Open("n", worker*100+i)
				if i%25 == 0 {
					_ = rec.Flush(r.ctx())
				}
				node.Close(worker*100+i, nil)
			}
		})
	}
	workers.Wait()
	r.flush(rec)
	seen := map[int64]bool{}
	for seq := 1; seq <= 800; seq++ {
		entry := gjson.Parse(r.value(run.ID(), seq))
		require.Equal(t, entry.Get("input").Raw, entry.Get("result").Raw)
		seen[entry.Get("result").Int()] = true
	}
	require.Len(t, seen, 800)
}

func TestRecorderKeepsEachTreeInOnePartition(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	r.createStream(1)
	r.createStream(2)
	// The other process has not learnt of the new partitions yet.
	rec, other := r.recorder(RecorderConfig{Partitions: 3}), r.recorder(RecorderConfig{})
	rootOf := map[string]string{}
	for range 100 {
		root := rec.Start("wf.js", RunOptions{})
		_, child := root.Delegate("near", "child.js", RunOptions{})
		_, handoff := child.HandOff("far", nil)
		sent, err := json.Marshal(handoff)
		require.NoError(t, err)
		var received Handoff
		require.NoError(t, json.Unmarshal(sent, &received))
		far := other.StartChild(received, "far.js", RunOptions{})
		require.Equal(t, handoff.ExecutionID, far.ID())
		rootOf[root.ID()], rootOf[child.ID()], rootOf[far.ID()] = root.ID(), root.ID(), root.ID()
	}
	r.flush(rec)
	r.flush(other)
	keysOf := map[string][]int{}
	for partition := range 3 {
		keys := r.announced(partition)
		require.NotEmpty(t, keys)
		for _, text := range keys {
			key, _ := wire.ParseKey(text)
			keysOf[rootOf[key.ExecutionID]] = append(keysOf[rootOf[key.ExecutionID]], partition)
		}
	}
	require.Len(t, keysOf, 100)
	for _, partitions := range keysOf {
		require.Equal(t, slices.Repeat(partitions[:1], 5), partitions)
	}
}

func TestRecorderRefusesABadConfig(t *testing.T) {
	t.Parallel()
	_, err := (&Client{}).NewRecorder(RecorderConfig{})
	require.ErrorContains(t, err, "Valkey names no address")
	config := RecorderConfig{Partitions: -1}
	config.Valkey.InitAddress = []string{"127.0.0.1:1"}
	_, err = (&Client{}).NewRecorder(config)
	require.ErrorContains(t, err, "must not be negative")
}
