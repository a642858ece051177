package postgres

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

const reportEvery = 2 * time.Second

// A reporter tells the worker how the sync is doing. It has a goroutine and a connection of its own,
// so it goes on during a long snapshot and while every session fails. For that reason it also keeps the
// publication from harming the application.
type reporter struct {
	config       Config
	slot, origin string
	// sending keeps an older report from arriving after a newer one.
	sending sync.Mutex

	mu sync.Mutex
	// inCharge is false in a copy that waits for the lock, which leaves reporting to the one that has it.
	inCharge bool
	sources  map[*dictionary]*sourceState
	failure  error
	// harm says why a table whose updates fail cannot be taken out of the publication.
	harm    error
	slotNow slotState
	stopped bool
}

type sourceState struct {
	wire.SourceStatus
	// behindSince is zero while the dictionary lacks nothing that is known of.
	behindSince time.Time
}

func newReporter(config Config, slot string, dictionaries []*dictionary) *reporter {
	r := &reporter{config: config, slot: slot, origin: config.Database.origin(slot), sources: map[*dictionary]*sourceState{}}
	for _, d := range dictionaries {
		status := wire.SourceStatus{DictionaryID: d.id, Origin: r.origin, Mode: config.mode(), Refused: []wire.Failure{}}
		r.sources[d] = &sourceState{SourceStatus: status, behindSince: time.Now()}
	}
	return r
}

// takeOver learns from the worker how far the last sync of this name had come.
func (r *reporter) takeOver(reported []wire.SourceStatus, dictionaries []*dictionary) {
	if r.isInCharge() {
		return
	}
	for _, d := range dictionaries {
		d.inStepWith = ""
		for _, last := range reported {
			if last.DictionaryID == d.id && last.Origin == r.origin && d.fault == nil {
				d.inStepWith = last.InStepWith
			}
			if last.DictionaryID == d.id && last.Slot != "" && last.Slot != r.slot {
				d.log.Warn().Str("origin", last.Origin).Msg("its former sync has left a slot that keeps WAL; drop it with --remove --slot " + last.Slot)
			}
		}
		r.note(d)
	}
	r.change(func() { r.inCharge = true })
}

func (r *reporter) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *reporter) standBy() { r.change(func() { r.inCharge = false }) }

// fails records why the last session ended, or with nil that this one works.
func (r *reporter) fails(err error) { r.change(func() { r.failure = err }) }

// note copies a dictionary's state for the next report.
func (r *reporter) note(d *dictionary) {
	refused := d.firstRefused()
	r.change(func() {
		s := r.sources[d]
		s.RefusedCount, s.Refused = len(d.refused)+d.moreRefused, refused
		s.WithheldDeletes, s.InStepWith, s.Error = len(d.withheld), d.inStepWith, ""
		if d.fault != nil {
			s.Error = d.fault.Error()
		}
	})
}

func (r *reporter) catchesUp(d *dictionary) {
	r.note(d)
	if d.fault == nil {
		r.change(func() { r.sources[d].behindSince = time.Time{} })
	}
}

// fallsBehind changes nothing for a dictionary that is behind already.
func (r *reporter) fallsBehind(d *dictionary, since time.Time) {
	r.change(func() {
		if s := r.sources[d]; s.behindSince.IsZero() {
			s.behindSince = since
		}
	})
}

func (r *reporter) allFallBehind() {
	for d := range r.sources {
		r.fallsBehind(d, time.Now())
	}
}

// run ends with a last report, which says that the sync has stopped.
func (r *reporter) run(ctx context.Context) {
	var conn *pgx.Conn
	for retry.Pause(ctx, reportEvery) == nil {
		conn = r.inspect(ctx, conn)
		_ = r.send(ctx) // The worker takes silence for a problem.
	}
	last, cancel := context.WithTimeout(context.Background(), reportEvery)
	defer cancel()
	if conn = r.inspect(last, conn); conn != nil {
		hangUp(conn)
	}
	r.change(func() { r.stopped = true })
	_ = r.send(last)
}

// inspect returns the connection to use next time, if it has one that works. It measures the slot in
// every mode, since one that an earlier sync left holds WAL all the same.
func (r *reporter) inspect(ctx context.Context, conn *pgx.Conn) *pgx.Conn {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var err error
	if conn == nil {
		if conn, err = r.config.Database.connect(ctx); err != nil {
			return nil
		}
	}
	if err := r.readSlot(ctx, conn); err != nil {
		hangUp(conn)
		return nil
	}
	if r.isInCharge() && r.config.mode() == wire.SyncFollow {
		harm := unpublishUnidentified(ctx, conn, r.slot)
		if !errors.Is(harm, errUpdatesFail) {
			harm = nil // The session meets any other fault by itself.
		}
		r.change(func() { r.harm = harm })
	}
	return conn
}

func (r *reporter) isInCharge() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inCharge
}

func (r *reporter) readSlot(ctx context.Context, conn *pgx.Conn) error {
	slot, err := readSlot(ctx, conn, r.slot)
	if err == nil {
		r.change(func() { r.slotNow = slot })
	}
	return err
}

func (r *reporter) send(ctx context.Context) error {
	r.sending.Lock()
	defer r.sending.Unlock()
	report, due := r.report()
	if !due {
		return nil
	}
	return sendReport(ctx, r.config, report)
}

func (r *reporter) report() (wire.SourceReport, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := wire.SourceReport{Origin: r.origin}
	for _, s := range r.sources {
		status := s.SourceStatus
		status.Running, status.WALBytes = !r.stopped, r.slotNow.walBytes
		if r.slotNow.exists {
			status.Slot = r.slot
		}
		if !s.behindSince.IsZero() {
			status.LagMs = time.Since(s.behindSince).Milliseconds()
		}
		if failure := cmp.Or(r.harm, r.failure); failure != nil {
			status.Error = failure.Error()
		}
		report.Sources = append(report.Sources, status)
	}
	return report, r.inCharge
}

// sendReport returns when the worker has kept the report.
func sendReport(ctx context.Context, config Config, report wire.SourceReport) error {
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	body, err := wire.Encode(report)
	if err != nil {
		return err
	}
	reply, err := config.Conn.RequestWithContext(ctx, wire.SubjectSourceReports, body)
	if err != nil {
		return wire.Errorf(wire.Unavailable, "no worker takes the report on %s: %v", wire.SubjectSourceReports, err)
	}
	if len(reply.Data) > 0 {
		return wire.Errorf(wire.Unavailable, "the worker cannot keep the report: %s", reply.Data)
	}
	return nil
}
