package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	confirmEvery = 500 * time.Millisecond
	// maxSilence is above PostgreSQL's own wal_sender_timeout of a minute, within which it must speak.
	maxSilence = 90 * time.Second
	// maxBatch bounds the notices that wait and those handled together, and so the memory that a
	// transaction of any size takes.
	maxBatch = 4096
)

// A notice says what must be read again. One without a dictionary only moves the position.
type notice struct {
	dictionary *dictionary
	// values are those of one of the source's lookups. With whole, any row may have changed.
	lookup           int
	values           tuple
	whole, truncated bool

	transaction uint32
	// committed is by our own clock.
	committed time.Time
	// position may be confirmed once the notices before it are handled.
	position pglogrepl.LSN
}

// A tuple is the text of one or more columns with NUL between them, which PostgreSQL's text never holds.
type tuple string

const tupleSeparator = "\x00"

// A receiver turns the replication stream into notices. It keeps answering the server while the
// notices wait, so a long snapshot does not cost it the connection.
type receiver struct {
	conn *pgconn.PgConn
	// sources are those that could be read when the receiver was made.
	sources map[*dictionary]*source
	notices chan notice
	// handled is the position that may be confirmed.
	handled atomic.Uint64

	relations map[uint32]*pglogrepl.RelationMessage
	// open describes the transaction that is arriving, and is zero between two.
	open  notice
	heard time.Time
}

func newReceiver(conn *pgconn.PgConn, dictionaries []*dictionary) *receiver {
	r := &receiver{
		conn: conn, sources: map[*dictionary]*source{}, notices: make(chan notice, maxBatch),
		relations: map[uint32]*pglogrepl.RelationMessage{}, heard: time.Now(),
	}
	for _, d := range dictionaries {
		if d.source != nil {
			r.sources[d] = d.source
		}
	}
	return r
}

func (r *receiver) run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := r.receiveFor(ctx, confirmEvery); err != nil {
			return err
		}
		if err := r.confirm(ctx); err != nil {
			return err
		}
		if time.Since(r.heard) > maxSilence {
			return errors.New("PostgreSQL has gone silent on the replication connection")
		}
	}
	return context.Cause(ctx)
}

// confirm asks for an answer, which tells how far the WAL has come while our tables were quiet.
func (r *receiver) confirm(ctx context.Context) error {
	return pglogrepl.SendStandbyStatusUpdate(ctx, r.conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: pglogrepl.LSN(r.handled.Load()), ReplyRequested: true,
	})
}

// receiveFor uses the socket's deadline, since a context for each message would cost more than decoding it.
func (r *receiver) receiveFor(ctx context.Context, d time.Duration) error {
	if err := r.conn.Conn().SetReadDeadline(time.Now().Add(d)); err != nil {
		return err
	}
	for {
		message, err := r.conn.ReceiveMessage(context.Background())
		if pgconn.Timeout(err) {
			return nil
		}
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = r.take(ctx, message.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("PostgreSQL has ended the replication")
		}
		if err != nil {
			return err
		}
		r.heard = time.Now()
	}
}

func (r *receiver) take(ctx context.Context, data []byte) error {
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil || r.open.transaction != 0 {
			return err
		}
		return r.deliver(ctx, notice{position: keepalive.ServerWALEnd})
	}
	wal, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return err
	}
	message, err := pglogrepl.Parse(wal.WALData)
	if err != nil {
		return err
	}
	for _, n := range r.noticesOf(message, wal.ServerTime) {
		if err := r.deliver(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) deliver(ctx context.Context, n notice) error {
	if len(r.notices) < cap(r.notices) {
		r.notices <- n
		return nil
	}
	for {
		select {
		case r.notices <- n:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(confirmEvery):
			if err := r.confirm(ctx); err != nil {
				return err
			}
		}
	}
}

func (r *receiver) noticesOf(message pglogrepl.Message, sent time.Time) (notices []notice) {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		r.relations[m.RelationID] = m
	case *pglogrepl.BeginMessage:
		// Both times are the server's, so its clock may be wrong.
		r.open = notice{transaction: m.Xid, committed: time.Now().Add(-max(0, sent.Sub(m.CommitTime)))}
	case *pglogrepl.CommitMessage:
		r.open = notice{}
		return []notice{{position: m.TransactionEndLSN}}
	case *pglogrepl.InsertMessage:
		return r.rowNotices(m.RelationID, m.Tuple, nil)
	case *pglogrepl.UpdateMessage:
		if m.OldTuple == nil {
			// The identity has not changed, so the new row tells as much of the old one as is known.
			m.OldTuple = m.NewTuple
		}
		return r.rowNotices(m.RelationID, m.NewTuple, m.OldTuple)
	case *pglogrepl.DeleteMessage:
		return r.rowNotices(m.RelationID, nil, m.OldTuple)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			notices = append(notices, r.truncateNotices(oid)...)
		}
	}
	return notices
}

func (r *receiver) truncateNotices(oid uint32) (notices []notice) {
	for d, s := range r.sources {
		if _, reads := s.tables[oid]; reads {
			n := r.open
			n.dictionary, n.whole, n.truncated = d, true, len(s.tables) == 1
			notices = append(notices, n)
		}
	}
	return notices
}

func (r *receiver) rowNotices(oid uint32, after, before *pglogrepl.TupleData) (notices []notice) {
	for d, s := range r.sources {
		if _, reads := s.tables[oid]; !reads {
			continue
		}
		n := r.open
		n.dictionary, n.whole = d, true
		if len(s.matches[oid]) == 0 {
			notices = append(notices, n)
		}
		for _, m := range s.matches[oid] {
			newValues, newKnown := valuesOf(r.relations[oid], after, m.columns, false)
			oldValues, oldKnown := valuesOf(r.relations[oid], before, m.columns, true)
			n.lookup, n.whole = m.lookup, !newKnown || !oldKnown
			if n.whole {
				notices = append(notices, n)
				continue
			}
			for _, values := range slices.Compact(slices.Concat(newValues, oldValues)) {
				n.values = values
				notices = append(notices, n)
			}
		}
	}
	return notices
}

// valuesOf gives a row's values in these columns: none if there is no row or one is null, which
// matches nothing. They are not known if replication leaves a column out: an unchanged long one, a
// generated one or, of a row as it was, any outside the replica identity.
func valuesOf(relation *pglogrepl.RelationMessage, row *pglogrepl.TupleData, columns []string, old bool) (_ []tuple, known bool) {
	if row == nil {
		return nil, true
	}
	const identityFlag = 1
	texts := make([]string, len(columns))
	for i, name := range columns {
		at := slices.IndexFunc(relation.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		if at < 0 || old && relation.Columns[at].Flags&identityFlag == 0 {
			return nil, false
		}
		switch row.Columns[at].DataType {
		case pglogrepl.TupleDataTypeNull:
			return nil, true
		case pglogrepl.TupleDataTypeToast:
			return nil, false
		}
		texts[i] = string(row.Columns[at].Data)
	}
	return []tuple{tuple(strings.Join(texts, tupleSeparator))}, true
}
