package bench

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// busyTriggers is how many triggers get events.
const busyTriggers = 100

// An eventPath is a way from a publisher to a handler. Its events are stored by the stream of its prefix.
type eventPath struct {
	r       *rig.Rig
	prefix  string
	sent    int64
	handled atomic.Int64
	// awaited is the count of handled events at which reached gets a value.
	awaited atomic.Int64
	reached chan struct{}
}

func newEventPath(r *rig.Rig, prefix string) *eventPath {
	config := jetstream.StreamConfig{Name: strings.ToUpper(prefix), Subjects: []string{prefix + ".>"}}
	rig.Surely(r.JS.CreateStream(r.Ctx(), config))
	return &eventPath{r: r, prefix: prefix, reached: make(chan struct{}, 1)}
}

func (p *eventPath) handle() {
	if p.handled.Add(1) == p.awaited.Load() {
		p.reached <- struct{}{}
	}
}

// barePath is one consumer that acknowledges each event, and knows nothing of triggers.
func barePath(r *rig.Rig) *eventPath {
	p := newEventPath(r, "bare")
	js := rig.Surely(jetstream.New(testenv.Connect(r.T, r.NATSURL)))
	consumer := rig.Surely(js.CreateConsumer(r.Ctx(), "BARE", jetstream.ConsumerConfig{Durable: "bare"}))
	r.T.Cleanup(rig.Surely(consumer.Consume(func(msg jetstream.Msg) {
		p.handle()
		_ = msg.Ack()
	})).Stop)
	return p
}

// firingPath has so many durable triggers, each with a topic and a condition of its own. Every event fires one.
func firingPath(r *rig.Rig, triggers int) *eventPath {
	p := newEventPath(r, "e")
	for i := range triggers {
		body := fmt.Sprintf(`{"id":"%x","name":"n","script":"s","topic":"e.%[1]d","when":"data.total>%[1]d"}`, i)
		r.Publish(wire.CreateTrigger.Subject, body)
	}
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: fmt.Sprintf("%x", triggers-1), Enabled: new(true)})
	return p
}

func (p *eventPath) withRuntime() *eventPath {
	p.r.RunTriggerCache(testenv.Connect(p.r.T, p.r.NATSURL), client.TriggerCacheConfig{Handler: func(client.Firing) { p.handle() }})
	p.through(busyTriggers)
	return p
}

func (p *eventPath) publish(events int) {
	p.awaited.Store(p.sent + int64(events))
	for range events {
		p.sent++
		body := fmt.Appendf(nil, `{"order":%d,"total":12500,"currency":"EUR","customer":{"id":"c-%[1]d","country":"PT"},`+
			`"items":[{"sku":"A-1042","quantity":2},{"sku":"B-77","quantity":1}]}`, p.sent)
		_, err := p.r.JS.PublishAsync(fmt.Sprint(p.prefix, ".", p.sent%busyTriggers), body, jetstream.WithStallWait(testenv.Patience))
		if err != nil {
			p.r.T.Fatal(err)
		}
	}
}

// through times some events from their publishing until the last has reached a handler.
func (p *eventPath) through(events int) time.Duration {
	return rig.Timed(func() {
		p.publish(events)
		testenv.Receive(p.r.T, p.reached)
	})
}

// latency times one event on an idle path.
func (p *eventPath) latency() time.Duration {
	<-time.After(3 * time.Millisecond)
	return p.through(1)
}

func startWithNATSProcess(b *testing.B) *rig.Rig {
	r := rig.New(b)
	r.UseNATS(testenv.StartNATSProcesses(b, 1).Servers["n0"].URL)
	r.Start()
	return r
}

// The embedded NATS syncs every message, so it gets fewer events.
func BenchmarkFirings(b *testing.B) {
	for name, events := range map[string]int{"outside": 100_000, "embedded": 3000} {
		b.Run(name, func(b *testing.B) {
			start := startWithNATSProcess
			if name == "embedded" {
				start = func(b *testing.B) *rig.Rig { return rig.Start(b) }
			}
			r := start(b)
			bare, firings := barePath(r), firingPath(r, busyTriggers).withRuntime()
			var bareIdle, idle, bareTimes, times []time.Duration
			for range 1000 {
				bareIdle, idle = append(bareIdle, bare.latency()), append(idle, firings.latency())
			}
			for range 3 {
				bareTimes, times = append(bareTimes, bare.through(events)), append(times, firings.through(events))
				// What the worker tidies afterwards must not slow the baseline.
				<-time.After(2 * time.Second)
			}
			b.ReportMetric(float64(events)/rig.Median(times).Seconds(), "events/s")
			b.ReportMetric(float64(events)/rig.Median(bareTimes).Seconds(), "bare-events/s")
			b.ReportMetric(float64(rig.Median(bareTimes))/float64(rig.Median(times)), "x-bare")
			b.ReportMetric(milliseconds(rig.Median(idle)), "idle-p50-ms")
			b.ReportMetric(milliseconds(rig.Percentile(idle, 0.99)), "idle-p99-ms")
			b.ReportMetric(float64(rig.Percentile(idle, 0.99))/float64(rig.Percentile(bareIdle, 0.99)), "idle-p99/bare")
		})
	}
}

// Both sets get the same events, on the topics of their first hundred triggers. The worker's processor time is
// given apart, because NATS looks at every consumer of a work queue for each acknowledgement.
func BenchmarkFiringsAmongManyTriggers(b *testing.B) {
	const events = 60_000
	took, busy := map[int]time.Duration{}, map[int]float64{}
	for _, triggers := range []int{busyTriggers, 3000} {
		b.Run(fmt.Sprint(triggers), func(b *testing.B) {
			r := startWithNATSProcess(b)
			path := firingPath(r, triggers).withRuntime()
			before := workerSeconds(r)
			took[triggers] = path.through(events)
			busy[triggers] = workerSeconds(r) - before
			b.ReportMetric(events/took[triggers].Seconds(), "events/s")
			b.ReportMetric(float64(took[triggers])/float64(took[busyTriggers]), "time/time-with-100")
			b.ReportMetric(busy[triggers]/events*1e6, "worker-µs/event")
		})
	}
}

// workerSeconds is the processor time that the worker has used.
func workerSeconds(r *rig.Rig) float64 {
	_, page := r.Get("/metrics")
	_, rest, _ := strings.Cut(page, "\nprocess_cpu_seconds_total ")
	return rig.Surely(strconv.ParseFloat(strings.Fields(rest)[0], 64))
}

// The backlog first waits for the worker, and then as firings for a runtime.
func BenchmarkFiringBacklog(b *testing.B) {
	const events = 1_000_000
	r := startWithNATSProcess(b)
	path := firingPath(r, busyTriggers)
	r.Stop()
	path.publish(events)
	testenv.Receive(b, r.JS.PublishAsyncComplete())
	r.Launch()
	peak := rig.WatchMemory(b, r.Worker.PID())
	queued := rig.Timed(func() {
		r.Poll(100*time.Millisecond, func() bool {
			stream, err := r.JS.Stream(r.Ctx(), wire.StreamFirings)
			return err == nil && stream.CachedInfo().State.Msgs >= events
		})
	})
	listed := rig.Timed(func() { rig.Ask(r, wire.ListFirings, wire.FiringListRequest{Trigger: "7"}) })
	drained := rig.Timed(func() {
		r.RunTriggerCache(testenv.Connect(b, r.NATSURL), client.TriggerCacheConfig{Handler: func(client.Firing) { path.handle() }})
		r.Poll(10*time.Millisecond, func() bool { return len(path.reached) > 0 })
	})
	b.ReportMetric(float64(peak())/1e6, "peak-MB")
	b.ReportMetric(events/queued.Seconds(), "judged/s")
	b.ReportMetric(events/drained.Seconds(), "handled/s")
	b.ReportMetric(milliseconds(listed), "list-ms")
}

func BenchmarkFiringsUnderASaturatedLog(b *testing.B) {
	var saturated []time.Duration
	for range 3 {
		r := rig.New(b)
		r.Start()
		path := firingPath(r, busyTriggers)
		r.Stop()
		loadBacklog(r, rig.UsualWorkload(430_000))
		r.Start()
		path.withRuntime()
		// Only events that were handled while the log still had a backlog count.
		for took := path.latency(); r.Cached() > 0; took = path.latency() {
			saturated = append(saturated, took)
		}
		discard(r)
	}
	require.NotEmpty(b, saturated)
	b.ReportMetric(milliseconds(rig.Median(saturated)), "p50-ms")
	b.ReportMetric(milliseconds(rig.Percentile(saturated, 0.99)), "p99-ms")
	b.ReportMetric(float64(len(saturated)), "events")
}
