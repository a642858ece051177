package bench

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
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// triggerEditTimer returns a function that times one edit, from its publishing until a runtime's
// cache has it in force.
func triggerEditTimer(r *rig.Rig) (timeEdit func() time.Duration, stop func()) {
	r.AddTrigger("timed", "timed")
	revision, held := r.StoredTriggers().Revision, make(chan uint64, 1024)
	_, stop = r.RunTriggerCache(testenv.Connect(r.T, r.NATSURL), client.TriggerCacheConfig{
		Handler: func(client.Firing) {}, OnRefresh: func(set wire.ActiveSet) { held <- set.Revision },
	})
	return func() time.Duration {
		revision++
		return rig.Timed(func() {
			r.Publish(wire.UpdateTrigger.Subject, fmt.Sprintf(`{"id":"timed","enabled":%t}`, revision%2 == 1))
			for revision > testenv.Receive(r.T, held) {
				continue
			}
		})
	}, stop
}

func BenchmarkTriggerEditToRuntime(b *testing.B) {
	var idle, saturated []time.Duration
	for range 3 {
		r := rig.New(b)
		loadBacklog(r, rig.UsualWorkload(430_000))
		r.Start()
		timeEdit, stop := triggerEditTimer(r)
		// Only edits that ended while the log still had a backlog count as saturated.
		for took := timeEdit(); r.Cached() > 0; took = timeEdit() {
			saturated = append(saturated, took)
		}
		r.AwaitDrained()
		for range 500 {
			idle = append(idle, timeEdit())
		}
		stop()
		discard(r)
	}
	require.NotEmpty(b, saturated)
	b.ReportMetric(milliseconds(rig.Median(idle)), "idle-p50-ms")
	b.ReportMetric(milliseconds(rig.Percentile(idle, 0.99)), "idle-p99-ms")
	b.ReportMetric(milliseconds(rig.Median(saturated)), "saturated-p50-ms")
	b.ReportMetric(milliseconds(rig.Percentile(saturated, 0.99)), "saturated-p99-ms")
	b.ReportMetric(float64(rig.Percentile(saturated, 0.99))/float64(rig.Percentile(idle, 0.99)), "saturated/idle-p99")
	b.ReportMetric(float64(len(saturated)), "saturated-edits")
}

// The baseline sends the first 2,000 of the same commands one by one, so that each has its own fsync.
func BenchmarkTriggerBacklog(b *testing.B) {
	const commands, singly = 10_000, 2000
	var times []time.Duration
	var transactions []int
	for range 3 {
		took, n := rig.DrainTriggerBacklog(b, commands)
		times, transactions = append(times, took), append(transactions, n)
	}
	r := rig.New(b)
	r.UseNATS(testenv.StartNATS(b).URL)
	r.Start()
	outcome := r.WatchTriggerSubject(wire.ResultPrefix + "*")
	baseline := singly / rig.Timed(func() {
		for i := range singly {
			r.Publish(rig.NthTriggerCommand(i))
			outcome()
		}
	}).Seconds()
	rate := commands / rig.Median(times).Seconds()
	b.ReportMetric(rate, "commands/s")
	b.ReportMetric(float64(rig.Median(transactions)), "transactions")
	b.ReportMetric(baseline, "one-by-one-commands/s")
	b.ReportMetric(rate/baseline, "x-one-by-one")
}

// The larger set is close to the limit on all triggers together.
func BenchmarkTriggerSet(b *testing.B) {
	for _, n := range []int{30, 3000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			r := rig.Start(b)
			var text strings.Builder
			for i := range n {
				fmt.Fprintf(&text, "- {id: t%d, name: Trigger %[1]d, topic: 'order.%[1]d.>', script: workflows/wf.js, params: {n: %[1]d}}\n", i)
			}
			file := r.TriggerFile(text.String())
			apply := func() { r.MustCLI("triggers", "apply", "-f", file) }
			b.ReportMetric(milliseconds(rig.Timed(apply)), "apply-ms")
			b.ReportMetric(milliseconds(medianTime(3, apply)), "apply-again-ms")
			b.ReportMetric(milliseconds(medianTime(3, func() { r.MustCLI("triggers", "list") })), "cli-list-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{}) })), "list-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { rig.Ask(r, wire.MatchTriggers, wire.MatchRequest{Topic: "order.7.x"}) })), "match-ms")
			b.ReportMetric(milliseconds(medianTime(21, func() { rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: "t7"}) })), "history-ms")
			timeEdit, _ := triggerEditTimer(r)
			b.ReportMetric(milliseconds(medianTime(21, func() { timeEdit() })), "edit-to-runtime-ms")
		})
	}
}

// The baseline is a bare queue subscription, which knows nothing of triggers.
func BenchmarkTriggerFiring(b *testing.B) {
	const events = 200_000
	r := rig.Start(b)
	r.AddTrigger("a", "cached.*")
	var handled atomic.Int64
	done := make(chan struct{}, 1)
	count := func() {
		if handled.Add(1)%events == 0 {
			done <- struct{}{}
		}
	}
	nc := testenv.Connect(b, r.NATSURL)
	_, err := nc.QueueSubscribe("bare.*", "q", func(*nats.Msg) { count() })
	require.NoError(b, err)
	r.RunTriggerCache(nc, client.TriggerCacheConfig{Handler: func(client.Firing) { count() }})
	rate := func(subject string) float64 {
		return events / medianTime(5, func() {
			for range events {
				if err := r.NC.Publish(subject, []byte(`{"order":42}`)); err != nil {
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
