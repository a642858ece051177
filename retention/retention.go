// Package retention decides which trees of runs leave the log, and when.
package retention

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	everyRuns = 100
	everyTime = time.Second
	// restFactor keeps planning, which grows with the open trees, to a tenth of the time.
	restFactor = 9
	// frozenAfter is a silence of the timer that shows that the process did not run.
	frozenAfter = 30 * time.Second
	// drainedAfter is how long a ready worker's position stands still before its backlog counts as empty.
	drainedAfter = 3 * time.Second
)

// Limits say how much of the log to keep. Zero lifts a limit.
type Limits struct {
	MaxRuns int
	MaxAge  time.Duration
	// MaxBytes counts entries as the runtime wrote them, before compression.
	MaxBytes int64
}

// Config is what a Keeper needs.
type Config struct {
	Limits
	Log *runlog.Log
	// Ready returns nil while entries are being taken in.
	Ready func() error
	// Repeating is true while old writes are being made again, which upsets their order.
	Repeating func() bool
	Logger    zerolog.Logger
	Metrics   prometheus.Registerer
}

// A Keeper keeps the log within its limits.
type Keeper struct {
	config  Config
	removed prometheus.Counter
	seen    atomic.Int64
	wake    chan struct{}
	// readySince is zero while the worker is not ready.
	readySince, lastLook time.Time
	// position is the stream time that the last pass saw, and movedAt when that last changed.
	position int64
	movedAt  time.Time
}

// New returns a Keeper that does nothing until Run or Pass.
func New(config Config) *Keeper {
	return &Keeper{config: config, wake: make(chan struct{}, 1), removed: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "rpdag_retention_removed_runs_total",
		Help: "Runs that retention has removed.",
	})}
}

// Saw counts newly seen runs, and starts a pass at every hundredth. It never blocks.
func (k *Keeper) Saw(newRuns int) {
	if seen := k.seen.Add(int64(newRuns)); seen%everyRuns < int64(newRuns) {
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
}

// Run makes a pass at once, then when woken and every second, until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	monitor := health.NewMonitor(k.config.Logger, "retention")
	for tick := time.Tick(everyTime); ; {
		planning, err := k.Pass(ctx)
		if errors.Is(err, store.ErrUnsynced) {
			return err
		}
		monitor.Report(err)
		_ = health.Pause(ctx, min(restFactor*planning, frozenAfter/3))
		select {
		case <-k.wake:
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

// trustsSilence reports whether the worker has been ready for so long that a silent run has really
// stalled, and is not only waiting out an outage.
func (k *Keeper) trustsSilence(now time.Time) bool {
	switch {
	case k.config.Ready() != nil:
		k.readySince = time.Time{}
	case k.readySince.IsZero() || now.Sub(k.lastLook) > frozenAfter:
		k.readySince = now
	}
	k.lastLook = now
	return !k.readySince.IsZero() && now.Sub(k.readySince) >= k.config.Log.StallAfter
}

// reached returns the time of the last stored announcement in Unix milliseconds, or math.MaxInt64
// once no backlog is left.
func (k *Keeper) reached(now time.Time) (int64, error) {
	p, err := k.config.Log.DB.Position()
	if p.Time != k.position || k.readySince.IsZero() {
		k.position, k.movedAt = p.Time, now
	}
	if p.Time == 0 || now.Sub(k.movedAt) >= drainedAfter {
		return math.MaxInt64, err
	}
	return time.Unix(0, p.Time).UnixMilli(), err
}
