// Package erasure takes runs out of the log for good.
//
// An erasure is a command on the log's stream, so it takes effect in order with the announcements, and again in
// a store that is restored or rebuilt. Its transaction removes the trees, marks their runs as erased and writes
// the audit record. What lies outside log.db follows in the background, from tasks that the same transaction
// stores: a sweep of Valkey, and follow-up commands that name every run that went and the firings that started them.
package erasure

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// Config is what an Eraser needs.
type Config struct {
	Log       *runlog.Log
	Partition int
	Valkey    valkeyconn.Connect
	// Publish returns once a stream has the message, and MaxMessage is the size of the largest.
	Publish    func(ctx context.Context, subject string, body []byte) error
	MaxMessage func() int
	// Erased is told the runs of each erasure after its fsync, and must not block.
	Erased  func(ids []string)
	Logger  zerolog.Logger
	Metrics prometheus.Registerer
}

// An Eraser carries out the erasures of one partition, and answers the queries on them.
type Eraser struct {
	config Config
	runs   prometheus.Counter
	// Each kind of background work has a loop of its own, so that a failing one holds up no other.
	followUps, sweeps *loop
}

// New returns an Eraser. Its background work needs Run.
func New(config Config) *Eraser {
	e := &Eraser{config: config, runs: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "rpdag_log_erased_runs_total",
		Help: "Runs that erase commands have removed.",
	})}
	e.followUps = newLoop(config.Logger, "writing the follow-ups of erasures", e.publishFollowUps)
	e.sweeps = newLoop(config.Logger, "clearing erased runs from Valkey", e.sweepIfWanted)
	return e
}

// Run does the background work until ctx ends.
func (e *Eraser) Run(ctx context.Context) error {
	var running sync.WaitGroup
	for _, l := range []*loop{e.followUps, e.sweeps} {
		running.Go(func() { l.run(ctx) })
	}
	for {
		// Whether an id is refused goes by its time, so a failure here only keeps a row for longer.
		if err := e.forgetExpired(); err != nil {
			e.config.Logger.Debug().Err(err).Msg("the ids of runs that were erased long ago are kept for now")
		}
		if retry.Pause(ctx, time.Hour) != nil {
			running.Wait()
			return nil
		}
	}
}

// Problems gives the parts of erasures that cannot be finished.
func (e *Eraser) Problems() []wire.Problem {
	problem := func(l *loop, code, what, remedy string) []wire.Problem {
		problems := l.health.Problem(wire.Problem{Part: wire.PartLog, Code: code, Remedy: remedy + " The worker keeps trying."})
		for i := range problems {
			problems[i].Cause = what + ": " + problems[i].Cause
		}
		return problems
	}
	return slices.Concat(
		problem(e.sweeps, "erasure_in_valkey", "entries of erased runs may still be in Valkey",
			"Make Valkey reachable, and permit the worker SCAN, GET, DEL and EVAL."),
		problem(e.followUps, "erasure_not_in_stream", "the stream does not yet name all the runs and firings of an erasure",
			"Make NATS reachable, and permit the worker to publish on dag.log.erase, dag.log.erase.* and dag.triggers.erase."),
	)
}

func (e *Eraser) forgetExpired() error {
	const atOnce = 10_000
	for {
		var ids []string
		err := e.config.Log.View(func(s *runlog.Snapshot) error {
			ids = s.ErasedNoLonger(atOnce)
			return nil
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := e.config.Log.Update(func(w *runlog.Writer) { w.ForgetErased(ids) }); err != nil {
			return err
		}
	}
}

// A loop calls its work at the start and after each wake, until that succeeds.
type loop struct {
	work   func(context.Context) error
	health *health.Monitor
	woken  chan struct{}
}

func newLoop(log zerolog.Logger, activity string, work func(context.Context) error) *loop {
	return &loop{work: work, health: health.NewMonitor(log, activity), woken: make(chan struct{}, 1)}
}

func (l *loop) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (l *loop) run(ctx context.Context) {
	for l.health.Retry(ctx, func() error { return l.work(ctx) }) == nil {
		select {
		case <-l.woken:
		case <-ctx.Done():
			return
		}
	}
}
