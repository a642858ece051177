package postgres

import (
	"context"
	"fmt"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

// fetchRows is how many rows one round trip asks for. They are handled as they arrive.
const fetchRows = 10_000

// A Comparison is what one pass over a whole source found and did.
type Comparison struct {
	wire.DictionaryID
	Rows    int `json:"rows"`
	Changed int `json:"changed"`
	Deleted int `json:"deleted"`
	// WithheldDeletes counts the records that the source lacks and the prune guard has kept.
	WithheldDeletes int            `json:"withheldDeletes"`
	RefusedCount    int            `json:"refusedCount"`
	Refused         []wire.Failure `json:"refused"`
}

// compareAll brings dictionaries to one moment of the database. PostgreSQL copies the rows into
// cursors that outlive the transaction, so its locks and its snapshot never wait for the worker.
func (s *session) compareAll(ctx context.Context, dictionaries []*dictionary) error {
	err := pgx.BeginTxFunc(ctx, s.conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		for i, d := range dictionaries {
			if d.source == nil {
				continue
			}
			if err := s.isolate(ctx, d, declare(ctx, tx, cursorName(i), d.source)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// To an older snapshot, a table that was truncated or rewritten looks empty.
	if err := s.checkShapes(ctx); err != nil {
		return err
	}
	for i, d := range dictionaries {
		if d.source == nil {
			continue
		}
		if err := s.compare(ctx, d, cursorName(i)); err != nil {
			return fmt.Errorf("%s: %w", d.id, err)
		}
	}
	return nil
}

func cursorName(i int) string { return fmt.Sprint("rows_", i) }

// declare runs the query in a savepoint, so that one which fails costs no other its turn. The first
// row of a sorted result takes the whole query.
func declare(ctx context.Context, tx pgx.Tx, cursor string, s *source) error {
	return pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
		if _, err := savepoint.Exec(ctx, "declare "+cursor+" scroll cursor with hold for "+s.selectAll(), pgx.QueryExecModeExec); err != nil {
			return err
		}
		_, err := savepoint.Exec(ctx, "move forward 1 in "+cursor)
		return err
	})
}

// A merge walks a source's rows and the stored records side by side, both in key order. Its memory
// grows only with the records that are to go.
type merge struct {
	*dictionary
	writer *client.ChangeWriter

	nextStored func() (wire.Record, error, bool)
	// stored is the first record that no row has passed. Its key is empty when there is none left.
	stored      wire.Record
	storedCount int
	lastKey     string
	absent      []string
}

func (s *session) compare(ctx context.Context, d *dictionary, cursor string) error {
	total, err := countRows(ctx, s.conn, cursor)
	if err != nil {
		return err
	}
	next, stop := iter.Pull2(s.Client.Records(ctx, d.id))
	defer stop()
	m := &merge{dictionary: d, writer: s.newWriter(d, wire.SyncedSnapshot), nextStored: next}
	defer m.writer.Close()
	d.refused, d.moreRefused, d.former = map[string]string{}, 0, newFormerKeys()
	d.changedSinceCompared = false
	if err := m.advance(); err != nil {
		return err
	}
	for done := 0; done < total; {
		for r, err := range rowsOf(ctx, s.conn, fmt.Sprintf("fetch %d from %s", fetchRows, cursor)) {
			if err != nil {
				return err
			}
			if err := m.take(ctx, r); err != nil {
				return err
			}
		}
		done = min(total, done+fetchRows)
		s.Progress(d.id, done, total)
	}
	if _, err := s.conn.Exec(ctx, "close "+cursor); err != nil {
		return err
	}
	result := Comparison{DictionaryID: d.id, Rows: total}
	if result.Deleted, err = s.prune(ctx, m); err != nil {
		return err
	}
	outcome, err := d.settle(ctx, m.writer)
	if err != nil {
		return err
	}
	result.Changed, result.WithheldDeletes = outcome.Applied-result.Deleted, len(d.withheld)
	result.RefusedCount, result.Refused = len(d.refused)+d.moreRefused, d.firstRefused()
	s.Compared(result)
	return nil
}

func countRows(ctx context.Context, conn *pgx.Conn, cursor string) (int, error) {
	if _, err := conn.Exec(ctx, "move absolute 0 in "+cursor); err != nil {
		return 0, err
	}
	moved, err := conn.Exec(ctx, "move forward all in "+cursor)
	if err != nil {
		return 0, err
	}
	_, err = conn.Exec(ctx, "move absolute 0 in "+cursor)
	return int(moved.RowsAffected()), err
}

func (m *merge) advance() error {
	record, err, more := m.nextStored()
	if more {
		m.storedCount++
	}
	m.stored = record
	return err
}

func (m *merge) take(ctx context.Context, r row) error {
	m.remember(r)
	switch r.key {
	case "":
		m.refuse("", reasonNoKey)
		return nil
	case m.lastKey:
		m.refuse(r.key, reasonSharedKey)
		return nil
	}
	m.lastKey = r.key
	for m.stored.Key != "" && m.stored.Key < r.key {
		if err := m.passOver(); err != nil {
			return err
		}
	}
	if m.stored.Key == r.key {
		same := wire.SameJSON(m.stored.Data, r.record)
		if err := m.advance(); err != nil || same {
			return err
		}
	}
	return m.write(ctx, m.writer, r)
}

func (m *merge) passOver() error {
	m.absent = append(m.absent, m.stored.Key)
	return m.advance()
}

// prune deletes the records that the source lacks, or withholds them all, and returns how many went.
func (s *session) prune(ctx context.Context, m *merge) (int, error) {
	for m.stored.Key != "" {
		if err := m.passOver(); err != nil {
			return 0, err
		}
	}
	withheldBefore := len(m.withheld)
	m.withheld = map[string]struct{}{}
	guard := dictfile.CheckPrune(len(m.absent), m.storedCount, s.AllowDelete)
	if guard != nil && m.inStepWith != m.source.digest() {
		for _, key := range m.absent {
			m.withheld[key] = struct{}{}
		}
		if len(m.withheld) != withheldBefore {
			m.log.Warn().Msg(guard.Error())
		}
		return 0, nil
	}
	for _, key := range m.absent {
		if err := m.writer.Write(ctx, wire.Change{Key: key, Delete: true}); err != nil {
			return 0, err
		}
	}
	if s.mode() == wire.SyncFollow {
		m.inStepWith = m.source.digest()
	}
	return len(m.absent), nil
}
