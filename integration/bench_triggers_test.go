package integration

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// triggerEditTimer returns a function that times one edit, from its publishing until a runtime's
// cache has it in force.
func (r *rig) triggerEditTimer() (timeEdit func() time.Duration, stop func()) {
	r.addTrigger("timed", "timed")
	revision, held := r.storedTriggers().Revision, make(chan uint64, 1024)
	_, stop = r.runTriggerCache(testenv.Connect(r.t, r.natsURL), client.TriggerCacheConfig{
		Handler: func(client.Firing) {}, OnRefresh: func(set wire.ActiveSet) { held <- set.Revision },
	})
	return func() time.Duration {
		revision++
		return timed(func() {
			r.publish(wire.UpdateTrigger.Subject, fmt.Sprintf(`{"id":"timed","enabled":%t}`, revision%2 == 1))
			for revision > testenv.Receive(r.t, held) {
				continue
			}
		})
	}, stop
}

func BenchmarkTriggerEditToRuntime(b *testing.B) {
	var idle, saturated []time.Duration
	for range 3 {
		r := newRig(b)
		r.loadBacklog(usualWorkload(430_000))
		r.start()
		timeEdit, stop := r.triggerEditTimer()
		// Only edits that ended while the log still had a backlog count as saturated.
		for took := timeEdit(); r.cached() > 0; took = timeEdit() {
			saturated = append(saturated, took)
		}
		r.awaitDrained()
		for range 500 {
			idle = append(idle, timeEdit())
		}
		stop()
		r.discard()
	}
	require.NotEmpty(b, saturated)
	b.ReportMetric(milliseconds(median(idle)), "idle-p50-ms")
	b.ReportMetric(milliseconds(percentile(idle, 0.99)), "idle-p99-ms")
	b.ReportMetric(milliseconds(median(saturated)), "saturated-p50-ms")
	b.ReportMetric(milliseconds(percentile(saturated, 0.99)), "saturated-p99-ms")
	b.ReportMetric(float64(percentile(saturated, 0.99))/float64(percentile(idle, 0.99)), "saturated/idle-p99")
	b.ReportMetric(float64(len(saturated)), "saturated-edits")
}

// The baseline sends the first 2,000 of the same commands one by one, so that each has its own fsync.
func BenchmarkTriggerBacklog(b *testing.B) {
	const commands, singly = 10_000, 2000
	var times []time.Duration
	var transactions []int
	for range 3 {
		took, n := drainTriggerBacklog(b, commands)
		times, transactions = append(times, took), append(transactions, n)
	}
	r := newRig(b)
	r.useNATS(testenv.StartNATS(b).URL)
	r.start()
	outcome := r.watchTriggerSubject(wire.ResultPrefix + "*")
	baseline := singly / timed(func() {
		for i := range singly {
			r.publish(nthTriggerCommand(i))
			outcome()
		}
	}).Seconds()
	rate := commands / median(times).Seconds()
	b.ReportMetric(rate, "commands/s")
	b.ReportMetric(float64(median(transactions)), "transactions")
	b.ReportMetric(baseline, "one-by-one-commands/s")
	b.ReportMetric(rate/baseline, "x-one-by-one")
}

// The larger set is close to the limit on all triggers together.
func BenchmarkTriggerSet(b *testing.B) {
	for _, n := range []int{30, 3000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			r := startRig(b)
			var text strings.Builder
			for i := range n {
				fmt.Fprintf(&text, "- {id: t%d, name: Trigger %[1]d, topic: 'order.%[1]d.>', script: workflows/wf.js, params: {n: %[1]d}}\n", i)
			}
			file := r.triggerFile(text.String())
			apply := func() { r.mustCLI("triggers", "apply", "-f", file) }
			b.ReportMetric(milliseconds(timed(apply)), "apply-ms")
			b.ReportMetric(milliseconds(medianTime(3, apply)), "apply-again-ms")
			b.ReportMetric(milliseconds(medianTime(3, func() { r.mustCLI("triggers", "list") })), "cli-list-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { ask(r, wire.ListTriggers, wire.TriggerListRequest{}) })), "list-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { ask(r, wire.MatchTriggers, wire.MatchRequest{Topic: "order.7.x"}) })), "match-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: "t7"}) })), "history-ms")
			timeEdit, _ := r.triggerEditTimer()
			b.ReportMetric(milliseconds(medianTime(21, func() { timeEdit() })), "edit-to-runtime-ms")
		})
	}
}

// The baseline is a bare queue subscription, which knows nothing of triggers.
func BenchmarkTriggerFiring(b *testing.B) {
	const events = 200_000
	r := startRig(b)
	r.addTrigger("a", "cached.*")
	var handled atomic.Int64
	done := make(chan struct{}, 1)
	count := func() {
		if handled.Add(1)%events == 0 {
			done <- struct{}{}
		}
	}
	nc := testenv.Connect(b, r.natsURL)
	_, err := nc.QueueSubscribe("bare.*", "q", func(*nats.Msg) { count() })
	require.NoError(b, err)
	r.runTriggerCache(nc, client.TriggerCacheConfig{Handler: func(client.Firing) { count() }})
	rate := func(subject string) float64 {
		return events / medianTime(5, func() {
			for range events {
				if err := r.nc.Publish(subject, []byte(`{"order":42}`)); err != nil {
					b.Fatal(err)
				}
			}
			testenv.Receive(b, done)
		}).Seconds()
	}
	cached, bare := rate("cached.1"), rate("bare.1")
	b.ReportMetric(cached, "events/s")
	b.ReportMetric(bare, "bare-events/s")
	b.ReportMetric(cached/bare, "x-bare")
}
