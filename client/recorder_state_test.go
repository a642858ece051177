package client

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestRecorderWaitsCancelsAndRetries(t *testing.T) {
	t.Parallel()
	r, now := newRecorderRig(t), time.UnixMilli(1788000000000)
	rec := r.recorder(RecorderConfig{Now: func() time.Time { return now }})
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	run := rec.Start("wf.js", RunOptions{ID: "a", Traceparent: trace})
	node := run.OpenAttempt("charge", 2, 7)
	shown := func(seq int) string {
		r.flush(rec)
		return gjson.Get(r.value("a", seq), "[status,state,wakeAt,error,result,input,attempt,traceparent]").Raw
	}
	require.Equal(t, `["running",7,2]`, shown(1))

	// Valkey still holds the entries that opened them.
	run.Wait(time.Time{})
	node.Wait(now.Add(time.Hour))
	require.Equal(t, `["waiting","`+trace+`"]`, shown(wire.RunSeq))
	require.Equal(t, `["waiting",1788003600000,7,2]`, shown(1))
	run.Resume()
	node.Resume()
	require.Equal(t, `["running","`+trace+`"]`, shown(wire.RunSeq))
	require.Equal(t, `["running",7,2]`, shown(1))

	node.Cancel(context.Canceled)
	node.Wait(now)
	node.Close("late", nil)
	run.CloseWithResult([]int{1}, nil)
	run.Cancel(nil)
	require.Equal(t, `["cancelled","context canceled",7,2]`, shown(1))
	require.Equal(t, `["done",[1],"`+trace+`"]`, shown(wire.RunSeq))
	for _, seq := range []int{wire.RunSeq, 1} {
		require.Empty(t, wire.MalformedFields(wire.Key{Seq: seq}, []byte(r.value("a", seq))))
	}
}

func TestRecorderNeverReopensWhatAnotherGoroutineClosed(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	run := rec.Start("wf.js", RunOptions{ID: "a"})
	const nodes = 200
	var racing sync.WaitGroup
	for range nodes {
		node := run.Open("n", nil)
		racing.Go(func() { node.Wait(time.Time{}) })
		racing.Go(func() { node.Close(nil, nil) })
		racing.Go(node.Resume)
	}
	racing.Wait()
	r.flush(rec)
	for seq := 1; seq <= nodes; seq++ {
		require.Equal(t, wire.Done, gjson.Get(r.value("a", seq), "state").Str)
	}
}

func TestARefusedEntryIsNotRetriedOverALaterOne(t *testing.T) {
	a, b := wire.RunKey("a"), wire.RunKey("b")
	waitingA, closedA := &entry{key: a, number: 1}, &entry{key: a, number: 2}
	openB, closedB := &entry{key: b, number: 3}, &entry{key: b, number: 4}
	_, retried := settleOvertaken([]*entry{closedA, openB}, []*entry{waitingA, closedB})
	require.Equal(t, []*entry{closedB}, retried)
}
