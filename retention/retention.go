// Package retention decides which runs leave the log, and when.
//
// Finished trees fall into classes by their root's workflow and by whether it ended done. Over a limit
// the largest class loses its oldest tree, so a busy workflow pushes out its own history and not that of
// a rare one. The log keeps the classes as entries arrive, so a pass costs only what it removes.
package retention

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	everyRuns = 100
	everyTime = time.Second
	// stepRows bounds one transaction to a few milliseconds, since intake waits for it. A step gets
	// rowsPerRun more for each run that has arrived since the last, so that it keeps up with any intake.
	stepRows, rowsPerRun = 4096, 4
	// frozenAfter is a gap between two steps that shows that the process did not run.
	frozenAfter = 30 * time.Second
	// maxUnsaved is the most listening time that a restart forgets.
	maxUnsaved = 10 * time.Second
)

// Limits say how much of the log to keep. Zero lifts a limit.
type Limits struct {
	MaxRuns int
	MaxAge  time.Duration
	// MaxBytes counts entries as the runtime wrote them, before compression.
	MaxBytes int64
}

// treeCap is the most runs that one tree counts for.
func (l Limits) treeCap() int {
	if l.MaxRuns == 0 {
		return 0
	}
	return max(1, l.MaxRuns/10)
}

func (l Limits) overRuns(t runlog.Totals) bool  { return l.MaxRuns > 0 && t.CountedRuns > l.MaxRuns }
func (l Limits) overBytes(t runlog.Totals) bool { return l.MaxBytes > 0 && t.Bytes > l.MaxBytes }

// Config is what a Keeper needs.
type Config struct {
	Limits
	Log *runlog.Log
	// Listening is true while entries are being taken in.
	Listening func() bool
	// DiskFull is true while intake is paused for want of room.
	DiskFull func() bool
	// Repeating is true while old writes are being made again, which upsets their order.
	Repeating func() bool
	// StreamEnd asks for the sequence of the last announcement in the stream.
	StreamEnd func(context.Context) (sequence uint64, known bool)
	Logger    zerolog.Logger
	Metrics   prometheus.Registerer
}

// A Keeper keeps the log within its limits.
type Keeper struct {
	config  Config
	monitor *health.Monitor
	removed prometheus.Counter
	// seen counts new runs, and seenByStep is what it was at the last step.
	seen       atomic.Int64
	seenByStep int64
	wake       chan struct{}

	intake progress
	// listenedAt is when the worker was last seen listening, or zero if it was not at the last look.
	listenedAt time.Time
	// unsaved is listening time that the log's clock does not have yet.
	unsaved time.Duration
}

// New returns a Keeper that does nothing until Run or Pass.
func New(config Config) *Keeper {
	return &Keeper{
		config: config, wake: make(chan struct{}, 1), monitor: health.NewMonitor(config.Logger, "retention"),
		removed: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
			Name: "rpdag_retention_removed_runs_total",
			Help: "Runs that retention has removed.",
		}),
	}
}

// Saw counts newly seen runs, and starts a pass at every hundredth. It never blocks.
func (k *Keeper) Saw(newRuns int) {
	seen := k.seen.Add(int64(newRuns))
	if seen%everyRuns < int64(newRuns) {
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
}

// Run makes a pass at once, then when woken and every second, until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	for tick := time.Tick(everyTime); ; {
		err := k.Pass(ctx)
		if errors.Is(err, store.ErrUnsynced) {
			return err
		}
		k.monitor.Report(err)
		select {
		case <-k.wake:
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

// Problems says if passes are failing.
func (k *Keeper) Problems() []wire.Problem {
	return k.monitor.Problem(wire.Problem{
		Part: wire.PartLog, Code: "retention_failing",
		Remedy: "Mend the cause. Until then nothing is removed, and the log grows past its limits.",
	})
}

// Pass removes runs until the limits hold, or it has to wait for the intake, or ctx ends.
func (k *Keeper) Pass(ctx context.Context) (err error) {
	for more := true; more && err == nil && ctx.Err() == nil; {
		k.listen()
		if k.config.Repeating() {
			return nil
		}
		more, err = k.step(ctx)
	}
	return err
}

// listen counts the time since the last look, if the worker was listening then and is now. So a restart
// or an outage stops the clock by which runs stall, and does not set it back.
func (k *Keeper) listen() {
	now, since := k.config.Log.Now(), k.listenedAt
	k.listenedAt = time.Time{}
	if !k.config.Listening() {
		return
	}
	k.listenedAt = now
	if elapsed := now.Sub(since); elapsed > 0 && elapsed <= frozenAfter {
		k.unsaved += elapsed
	}
}

// errIdle rolls back a transaction that has changed nothing, which spares the disk a sync.
var errIdle = errors.New("nothing to do")

func (k *Keeper) step(ctx context.Context) (more bool, err error) {
	log, limits := k.config.Log, k.config.Limits
	var lastOrder uint64
	var mayRemove bool
	err = log.View(func(s *runlog.Snapshot) error {
		totals := s.Totals()
		lastOrder = s.LastOrder()
		mayRemove = limits.overRuns(totals) || limits.overBytes(totals) || limits.MaxAge > 0 || s.Has(runlog.KindHeld) ||
			totals.TreeCap != limits.treeCap()
		if !s.Has(runlog.KindOpen) && !s.Has(runlog.KindOpenParent) {
			k.unsaved = 0
		}
		return nil
	})
	intake := k.intake
	if err == nil && mayRemove {
		intake, err = k.lookAtIntake(ctx, lastOrder)
	}
	if err != nil {
		return false, err
	}

	// Writes are stamped with the saved clock, which is behind by up to this much.
	saveEvery := min(log.StallAfter/100, maxUnsaved)
	seen := k.seen.Load()
	s := step{
		limits: limits, intake: intake, stallAfter: (log.StallAfter + saveEvery + everyTime).Milliseconds(),
		rows: stepRows + rowsPerRun*int(seen-k.seenByStep),
	}
	k.seenByStep = seen
	listened := k.unsaved.Truncate(time.Millisecond)
	err = log.DB.Update(func(tx *bolt.Tx) error {
		err := log.Write(tx, func(w *runlog.Writer) {
			w.Listen(listened.Milliseconds())
			s.Writer = w
			more = s.run()
		})
		if err == nil && !s.changed && listened <= saveEvery {
			return errIdle
		}
		return err
	})
	if err == nil {
		k.unsaved -= listened
		k.removed.Add(float64(s.removedRuns))
	}
	if errors.Is(err, errIdle) {
		return false, nil
	}
	// Trees that have just stalled may have brought the log over a limit.
	return more || s.changed && !mayRemove, err
}
