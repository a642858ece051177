package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/retry"
)

// follow takes a snapshot, and then applies what replication tells of until something fails.
func (s *session) follow(ctx context.Context) error {
	if err := checkServer(ctx, s.conn); err != nil {
		return err
	}
	replication, err := s.Database.connectForReplication(ctx)
	if err != nil {
		return s.Database.explainReplication(err)
	}
	defer hangUp(replication)
	if err := s.prepareReplication(ctx, replication); err != nil {
		return err
	}
	if err := startReplication(ctx, replication, s.name); err != nil {
		return err
	}
	receiver := newReceiver(replication, s.dictionaries)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return receiver.run(ctx) })
	group.Go(func() error { return s.keepUp(ctx, receiver) })
	return group.Wait()
}

// prepareReplication mends the publication before it needs the worker, so that a table which has
// lost its replica identity is taken out even while the worker is down.
func (s *session) prepareReplication(ctx context.Context, replication *pgconn.PgConn) error {
	slot, err := readSlot(ctx, s.conn, s.name)
	if err != nil {
		return err
	}
	// With a slot in place, giving up would leave it to hold WAL.
	s.started = s.started || slot.exists
	if err := s.inspectAll(ctx); err != nil {
		return err
	}
	if err := s.faults(); err != nil && !s.started {
		return err
	}
	before, err := publishedTables(ctx, s.conn, s.name)
	if err != nil {
		return err
	}
	// PostgreSQL cannot read a slot across a time when its publication was missing.
	if slot.exists && (!slot.usable || before == nil) {
		s.Log.Warn().Str("slot", s.name).Msg("the replication slot has lost its WAL or its publication; taking a new snapshot")
		if err := dropSlot(ctx, replication, s.name); err != nil {
			return err
		}
		slot.exists = false
	}
	s.published = s.tablesToPublish(before)
	if err := publish(ctx, s.conn, s.name, before, s.published); err != nil {
		return err
	}
	if err := s.defineAll(ctx); err != nil || slot.exists {
		return err
	}
	// The worker must know before the new slot exists that nothing is in step with it.
	for _, d := range s.dictionaries {
		d.inStepWith = ""
		s.reporter.note(d)
	}
	if err := s.reporter.send(ctx); err != nil {
		return err
	}
	err = createSlot(ctx, replication, s.name)
	s.started = s.started || err == nil
	return s.Database.explainReplication(err)
}

// tablesToPublish takes out only harmful tables while a source cannot be read. Its tables are not
// known then, and a role that may not alter the publication must go on with the other sources.
func (s *session) tablesToPublish(published map[uint32]table) map[uint32]table {
	tables := map[uint32]table{}
	if s.faults() != nil {
		tables = withIdentity(published)
	}
	for _, d := range s.dictionaries {
		if d.source != nil {
			maps.Copy(tables, d.source.tables)
		}
	}
	maps.DeleteFunc(tables, func(_ uint32, t table) bool { return t.Kind != kindTable })
	return tables
}

func (s *session) keepUp(ctx context.Context, r *receiver) error {
	if err := s.awaitWriters(ctx); err != nil {
		return err
	}
	if err := s.snapshot(ctx); err != nil {
		return err
	}
	// Until the worker has heard of the snapshot, the next sync must guard the deletions that it finds.
	if err := errors.Join(s.reporter.readSlot(ctx, s.conn), s.reporter.send(ctx)); err != nil {
		return err
	}
	s.Log.Info().Str("slot", s.name).Msg("following PostgreSQL")
	checks := time.Tick(checkEvery)
	for {
		select {
		case first := <-r.notices:
			b := gather(first, r.notices)
			if err := s.apply(ctx, b); err != nil {
				return err
			}
			r.handled.Store(max(r.handled.Load(), uint64(b.position)))
		case <-checks:
			if err := s.check(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitWriters gives the transactions that are writing to the tables a moment to end. Those that
// take longer cost one more comparison when they do, and hold up nothing.
func (s *session) awaitWriters(ctx context.Context) (err error) {
	if s.writers, err = s.openWriters(ctx); err != nil {
		return err
	}
	for deadline := time.Now().Add(checkEvery); len(s.writers) > 0 && time.Now().Before(deadline); {
		if err := retry.Pause(ctx, checkEvery/20); err != nil {
			return err
		}
		if _, err := s.dropEndedWriters(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) openWriters(ctx context.Context) ([]string, error) {
	return openWriters(ctx, s.conn, slices.AppendSeq([]uint32{}, maps.Keys(s.published)))
}

func (s *session) dropEndedWriters(ctx context.Context) (ended bool, _ error) {
	before := len(s.writers)
	if before == 0 {
		return false, nil
	}
	open, err := s.openWriters(ctx)
	if err != nil {
		return false, err
	}
	s.writers = slices.DeleteFunc(s.writers, func(writer string) bool { return !slices.Contains(open, writer) })
	return len(s.writers) < before, nil
}

// check looks after all that no notice tells of.
func (s *session) check(ctx context.Context) error {
	if err := checkServer(ctx, s.conn); err != nil {
		return err
	}
	if err := s.checkShapes(ctx); err != nil {
		return err
	}
	published, err := publishedTables(ctx, s.conn, s.name)
	if err != nil {
		return err
	}
	if published == nil || tableList(s.published, published) != "" {
		return errReshaped
	}
	for _, d := range s.dictionaries {
		if d.fault == nil || time.Now().Before(d.retryAt) {
			continue
		}
		_, err := s.inspect(ctx, d)
		if err == nil {
			return fmt.Errorf("%s: %w", d.id, errReshaped)
		}
		if !isSourceFault(err) {
			return err
		}
		s.setAside(d, err, retryInspectionAfter)
	}
	if err := s.undoEdits(ctx); err != nil {
		return err
	}
	ended, err := s.dropEndedWriters(ctx)
	if err != nil || !ended {
		return err
	}
	return s.refresh(ctx, s.dictionaries)
}
