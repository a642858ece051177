package integration

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// startOnOutsideNATS starts a worker whose NATS outlives it.
func startOnOutsideNATS(t *testing.T, flags ...string) *rig.Rig {
	r := rig.New(t, flags...)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	return r
}

// collectFirings runs a runtime that finishes every firing.
func collectFirings(r *rig.Rig) (fired chan client.Firing, stop func()) {
	fired = make(chan client.Firing, 10_000)
	_, stop = r.RunTriggerCache(testenv.Connect(r.T, r.NATSURL), client.TriggerCacheConfig{Handler: func(f client.Firing) { fired <- f }})
	return fired, stop
}

func emit(r *rig.Rig, subject string, bodies ...string) {
	for _, body := range bodies {
		require.NoError(r.T, r.NC.Publish(subject, []byte(body)))
	}
	require.NoError(r.T, r.NC.FlushTimeout(testenv.Patience))
}

func expectBodies(t *testing.T, fired chan client.Firing, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		require.Equal(t, body, string(testenv.Receive(t, fired).Event.Data))
	}
}

func TestAFiringCarriesItsEventAndWaitsForARuntime(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		r := rig.New(t)
		if outside {
			r.UseNATS(testenv.StartNATS(t).URL)
		}
		r.Start()
		r.AddDurable("paid", "order.paid.*", wire.Durability{When: "data.id == 9007199254740993"})
		const body = `{"requestId":"not ours!", "id":9007199254740993}`
		header := nats.Header{"Tenant": {"a", "b"}, "Nats-Msg-Id": {"1"}, "Dag-Hops": {"3"}}
		require.NoError(t, r.NC.PublishMsg(&nats.Msg{Subject: "order.paid.7", Header: header, Data: []byte(body)}))
		emit(r, "order.paid.8", `{"id":9007199254740992}`, `{}`)
		waiting := r.AwaitFirings("paid", wire.FiringWaiting, 1)[0]
		skipped := r.AwaitFirings("paid", wire.FiringSkipped, 2)
		require.Contains(t, skipped[0].Reason, "no such key: id")
		require.Equal(t, "the condition is false", skipped[1].Reason)
		require.Empty(t, rig.Ask(r, wire.ActiveTriggers, wire.Empty{}).Items)
		require.False(t, rig.Ask(r, wire.CheckCapture, wire.CaptureRequest{}).DurableByDefault)

		r.Stop()
		r.Start()
		fired, _ := collectFirings(r)
		f := testenv.Receive(t, fired)
		require.Equal(t, []any{waiting.ID, "order.paid.7", body, 4}, []any{f.ID, f.Event.Subject, string(f.Event.Data), f.Hops})
		require.Equal(t, f.ID, wire.FiringOf(wire.Run{ID: f.RunID()}))
		require.Equal(t, nats.Header{
			"Tenant": {"a", "b"}, "Dag-Hops": {"4"}, "Dag-Firing-Id": {f.ID}, "Dag-Trigger": {"paid"}, "Dag-Subject": {"order.paid.7"},
		}, f.Event.Header)
		r.AwaitFirings("paid", wire.FiringDone, 1)
		require.True(t, rig.Ask(r, wire.CheckCapture, wire.CaptureRequest{}).DurableByDefault)

		again := rig.Send(r, wire.FireTrigger, wire.FireRequest{Rerun: f.ID}).Firing
		f = testenv.Receive(t, fired)
		require.Equal(t, []string{again.ID, "order.paid.7", body}, []string{f.ID, f.Event.Subject, string(f.Event.Data)})
		require.NotEqual(t, waiting.ID, again.ID)
		r.Stop()
		r.CheckTriggerStore()
	})
}

func TestAnEventIsJudgedByTheTriggerAsItStood(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("a", "n", wire.Durability{When: "data < 10"})
	r.Stop()
	edit := func(fields string) { r.Publish(wire.UpdateTrigger.Subject, `{"id":"a",`+fields+`}`) }
	stored := func(bodies ...string) {
		for _, body := range bodies {
			emit(r, "n", body)
			testenv.Eventually(t, func() error {
				last, err := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamEvents)).GetLastMsgForSubject(r.Ctx(), "n")
				if err == nil && string(last.Data) != body {
					return errors.New("not stored yet")
				}
				return err
			})
		}
	}
	stored("1", "11")
	edit(`"when":"data > 10"`)
	stored("2", "12")
	edit(`"enabled":false`)
	stored("13")
	edit(`"enabled":true`)
	stored("14")
	r.Start()
	fired, _ := collectFirings(r)
	expectBodies(t, fired, "1", "12", "14")
	require.Equal(t, "the trigger was off", r.AwaitFirings("a", wire.FiringSkipped, 3)[0].Reason)
}

func TestFiringsAreHeldWhileOffAndDroppedByADeletion(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	for _, id := range []string{"held", "dropped", "witness"} {
		r.AddDurable(id, id, wire.Durability{})
		emit(r, id, id)
	}
	r.AwaitFirings("", wire.FiringWaiting, 3)
	switchTrigger(r, "held", false)
	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "dropped"})
	require.EqualValues(t, 3, r.AddDurable("dropped", "dropped", wire.Durability{}).Revision, "a revision never repeats")
	fired, _ := collectFirings(r)
	expectBodies(t, fired, "witness")
	require.Equal(t, "held while the trigger is off", r.AwaitFirings("held", wire.FiringWaiting, 1)[0].Reason)
	require.Equal(t, "the trigger was deleted", r.AwaitFirings("dropped", wire.FiringSkipped, 1)[0].Reason)
	emit(r, "dropped", "new")
	expectBodies(t, fired, "new")
	switchTrigger(r, "held", true)
	expectBodies(t, fired, "held")
}

func TestAFiringThatFailsFiveTimesIsKeptForARetry(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t, "--firing-pause", "5ms")
	r.AddDurable("a", "a", wire.Durability{Concurrency: 1})
	var mended atomic.Bool
	calls := make(chan string, 100)
	r.RunTriggerCache(testenv.Connect(t, r.NATSURL), client.TriggerCacheConfig{Handle: func(_ context.Context, f client.Firing) error {
		calls <- fmt.Sprint(string(f.Event.Data), f.Attempt)
		if string(f.Event.Data) == "bad" && !mended.Load() {
			return errors.New("billing is down")
		}
		return nil
	}})
	emit(r, "a", "bad", "good")
	for _, want := range []string{"bad1", "bad2", "bad3", "bad4", "bad5", "good1"} {
		require.Equal(t, want, testenv.Receive(t, calls))
	}
	failed := r.AwaitFirings("a", wire.FiringFailed, 1)[0]
	require.Contains(t, failed.Reason, "billing is down")
	r.AwaitTriggerProblem("firings_failed")

	mended.Store(true)
	require.Equal(t, 1, rig.Send(r, wire.RetryFirings, wire.FailedFirings{IDs: []string{failed.ID}}).Count)
	require.Equal(t, "bad1", testenv.Receive(t, calls))
	require.Equal(t, failed.ID, r.AwaitFirings("a", wire.FiringDone, 2)[1].ID)
}

func TestALongHandlerKeepsItsFiringAndDelaysNoOtherTrigger(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t, "--firing-timeout", "2s")
	r.AddDurable("slow", "slow", wire.Durability{Concurrency: 2})
	r.AddDurable("clock", "", wire.Durability{Schedule: "@every 1s"})
	began, ticks, finish := make(chan client.Firing, 10), make(chan client.Firing, 1000), make(chan struct{})
	config := client.TriggerCacheConfig{Handler: func(f client.Firing) {
		if f.Trigger.ID == "clock" {
			ticks <- f
			return
		}
		began <- f
		<-finish
	}}
	r.RunTriggerCache(testenv.Connect(t, r.NATSURL), config)
	r.RunTriggerCache(testenv.Connect(t, r.NATSURL), config)
	emit(r, "slow", "1", "2", "3")
	testenv.Receive(t, began)
	testenv.Receive(t, began)
	for timedOut := time.Now().Add(3 * time.Second); ; {
		at, err := time.Parse(`{"scheduledAt":"`+time.RFC3339+`"}`, string(testenv.Receive(t, ticks).Event.Data))
		require.NoError(t, err)
		if at.After(timedOut) {
			break
		}
	}
	require.Empty(t, began, "neither a third at once, nor a repeat")
	close(finish)
	expectBodies(t, began, "3")
	r.AwaitFirings("slow", wire.FiringDone, 3)
}

func TestALoopOfTriggersEnds(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("durable", "durable", wire.Durability{})
	r.AddTrigger("direct", "direct")
	var calls atomic.Int64
	complaints := make(chan error, 10)
	r.RunTriggerCache(testenv.Connect(t, r.NATSURL), client.TriggerCacheConfig{
		OnError: func(err error) { complaints <- err },
		Handle: func(_ context.Context, f client.Firing) error {
			calls.Add(1)
			return f.Publish(f.Event.Subject, nil)
		},
	})
	emit(r, "durable", "")
	emit(r, "direct", "")
	require.Contains(t, r.AwaitFirings("durable", wire.FiringSkipped, 1)[0].Reason, "hop limit")
	require.ErrorContains(t, testenv.Receive(t, complaints), "16 hops")
	require.EqualValues(t, 2*wire.MaxHops, calls.Load())
}

func TestAConversionLosesNoEvent(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddTrigger("a", "a")
	fired, stop := collectFirings(r)
	missing, edited := map[string]bool{}, make(chan error, 1)
	go func() {
		_, err := client.Send(t.Context(), r.Client, wire.UpdateTrigger, wire.TriggerUpdate{ID: "a", Durable: new(true)})
		edited <- err
	}()
	for after := 0; after < 20; after += len(edited) {
		body := fmt.Sprint(len(missing))
		missing[body] = true
		emit(r, "a", body)
	}
	require.NoError(t, <-edited)
	// The events may all have come directly. Only the firing of a later one shows that the worker has judged them.
	emit(r, "a", "last")
	for judged := false; !judged || len(missing) > 0; {
		firing := testenv.Receive(t, fired)
		delete(missing, string(firing.Event.Data))
		judged = judged || firing.ID != "" && string(firing.Event.Data) == "last"
	}
	r.AwaitFirings("a", wire.FiringWaiting, 0)
	stop()

	emit(r, "a", "waits through the way back")
	r.AwaitFirings("a", wire.FiringWaiting, 1)
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "a", Durable: new(false)})
	fired, _ = collectFirings(r)
	expectBodies(t, fired, "waits through the way back")
}

func TestARunLeadsToItsFiringAndBack(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddDurable("signup", "signup", wire.Durability{})
	fired, _ := collectFirings(r)
	const body = `{"name":"Ana","password":"hunter2"}`
	require.NoError(t, r.NC.PublishMsg(&nats.Msg{Subject: "signup", Header: nats.Header{"Authorization": {"hunter2"}}, Data: []byte(body)}))
	id := testenv.Receive(t, fired).ID
	r.Publish(wire.SubjectLogCommit, rig.SortedJSON(wire.Announcement{Keys: r.Set(
		rig.Entry{Key: "dag:log:root:exec", Value: `{"workflow":"wf.js","status":"done","startedAt":1788000000000,"labels":{"firing":"` + id + `"}}`},
		rig.Entry{Key: "dag:log:child:exec", Value: `{"workflow":"wf.js","status":"done","startedAt":1788000000001,"parentExecutionId":"root"}`},
	)}))
	r.AwaitDrained()
	require.Contains(t, r.MustCLI("runs", "show", "root"), "rp-dag firings show "+id)
	shown := r.MustCLI("firings", "show", id)
	require.Regexp(t, `Run +root .*\n(.*\n)*Body .*Ana`, shown)
	require.NotContains(t, shown, "hunter2")

	r.MustCLI("runs", "rerun", "child")
	expectBodies(t, fired, body)
	r.MustCLI("firings", "erase", id)
	require.NotContains(t, r.MustCLI("firings", "show", id), "Ana")
	require.Contains(t, r.CLI("runs", "rerun", "root").Stderr, "was erased")
}
