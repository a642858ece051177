package postgres

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// checkEvery is how soon a change to the catalogue is noticed.
	checkEvery = 500 * time.Millisecond
	// A source that cannot be looked up is cheap to try again. One that fails on its rows costs a new session.
	retryInspectionAfter = 2 * time.Second
	retryQueryAfter      = 30 * time.Second
)

// errReshaped ends a session whose tables no longer are as it found them. The next starts at once.
var errReshaped = errors.New("the tables have changed in a way that replication does not show")

// A session is the work done on one connection. It assumes nothing of those before: it compares
// every source whole, and only then relies on replication.
type session struct {
	*syncer
	conn *pgx.Conn
	// published are the tables of the publication, when following.
	published map[uint32]table
	// writers were open at the last snapshot, and may have written what replication will not send.
	writers []string
	// nextTraceAt is when the worker is next asked whether others have changed the dictionaries.
	nextTraceAt time.Time
}

func (s *session) run(ctx context.Context) error {
	if err := s.awaitLock(ctx); err != nil {
		return err
	}
	if s.mode() == wire.SyncFollow {
		return s.follow(ctx)
	}
	for {
		if err := s.poll(ctx); err != nil || s.Once {
			return err
		}
		if err := retry.Pause(ctx, s.Poll); err != nil {
			return err
		}
	}
}

func (s *session) awaitLock(ctx context.Context) error {
	for waited := false; ; waited = true {
		won, err := tryLock(ctx, s.conn, s.name)
		if err != nil || won {
			return err
		}
		if !waited {
			s.reporter.standBy()
			s.Log.Info().Str("slot", s.name).Msg("waiting for another 'dict sync' to stop; if it has other dictionaries, name another --slot")
		}
		if err := retry.Pause(ctx, checkEvery); err != nil {
			return err
		}
	}
}

func (s *session) poll(ctx context.Context) error {
	if err := s.inspectAll(ctx); err != nil {
		return err
	}
	if err := s.faults(); err != nil && !s.started {
		return err
	}
	if err := s.defineAll(ctx); err != nil {
		return err
	}
	for _, d := range s.dictionaries {
		d.inStepWith = ""
	}
	return s.snapshot(ctx)
}

// snapshot compares every source. After it, an error is an outage and no longer the command's fault.
func (s *session) snapshot(ctx context.Context) error {
	if err := s.refresh(ctx, s.dictionaries); err != nil {
		return err
	}
	s.started = true
	s.reporter.fails(nil)
	s.monitor.Report(nil)
	return nil
}

func (s *session) refresh(ctx context.Context, dictionaries []*dictionary) error {
	if len(dictionaries) == 0 {
		return nil
	}
	began := time.Now()
	if err := s.compareAll(ctx, dictionaries); err != nil {
		return err
	}
	for _, d := range dictionaries {
		s.reporter.catchesUp(d)
		if s.mode() != wire.SyncFollow {
			s.reporter.fallsBehind(d, began)
		}
	}
	return nil
}

func (s *session) inspectAll(ctx context.Context) error {
	for _, d := range s.dictionaries {
		source, err := s.inspect(ctx, d)
		switch {
		case err == nil:
			d.source, d.fault = source, nil
		case isSourceFault(err):
			s.setAside(d, err, retryInspectionAfter)
		default:
			return err
		}
	}
	return nil
}

func (s *session) inspect(ctx context.Context, d *dictionary) (*source, error) {
	source, err := inspectSource(ctx, s.conn, d.schema)
	if err == nil && s.mode() == wire.SyncFollow {
		err = source.checkFollowable()
	}
	return source, err
}

// isolate sets a dictionary aside if err is its source's fault, so that the others go on.
func (s *session) isolate(ctx context.Context, d *dictionary, err error) error {
	if !isSourceFault(err) {
		return err
	}
	if reshaped := s.checkShapes(ctx); reshaped != nil {
		return reshaped
	}
	s.setAside(d, err, retryQueryAfter)
	return nil
}

func (s *session) setAside(d *dictionary, fault error, retryAfter time.Duration) {
	if s.started && (d.fault == nil || d.fault.Error() != fault.Error()) {
		d.log.Warn().Err(fault).Msg("the source cannot be read; its records stay as they are")
	}
	d.source, d.fault, d.retryAt, d.inStepWith = nil, fault, time.Now().Add(retryAfter), ""
	s.reporter.fallsBehind(d, time.Now())
	s.reporter.note(d)
}

// checkShapes notices what PostgreSQL does not replicate: changes to the catalogue.
func (s *session) checkShapes(ctx context.Context) error {
	known := map[uint32]table{}
	maps.Copy(known, s.published)
	for _, d := range s.dictionaries {
		if d.source == nil {
			continue
		}
		for oid, t := range d.source.tables {
			if other, shared := known[oid]; shared && other.Shape != t.Shape {
				return errReshaped
			}
			known[oid] = t
		}
	}
	now, err := tablesByOID(ctx, s.conn, slices.AppendSeq([]uint32{}, maps.Keys(known)))
	if err != nil {
		return err
	}
	if len(now) != len(known) || slices.ContainsFunc(now, func(t table) bool { return known[t.OID].Shape != t.Shape }) {
		return errReshaped
	}
	return nil
}
