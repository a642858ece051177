package logread

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A fixture is a Reader on a store of its own.
type fixture struct {
	*Reader
	t        require.TestingT
	maxReply int
}

func newFixture(t *testing.T) *fixture {
	db, err := store.Open(t.TempDir(), runlog.Format)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	f := &fixture{t: t, maxReply: 1 << 20}
	f.Reader = New(&runlog.Log{DB: db, StallAfter: time.Hour, Now: time.Now}, func() int { return f.maxReply })
	return f
}

type written struct {
	key   wire.Key
	value string
}

func entryOf(id string, seq int, format string, args ...any) written {
	return written{wire.Key{ExecutionID: id, Seq: seq}, fmt.Sprintf(format, args...)}
}

func (f *fixture) write(fn func(*runlog.Writer)) {
	require.NoError(f.t, f.log.DB.Update(func(tx *bolt.Tx) error { return f.log.Write(tx, fn) }))
}

// put stores entries in one transaction, or in more where a key comes twice.
func (f *fixture) put(entries ...written) {
	var values []*runlog.Value
	seen := map[wire.Key]bool{}
	for i, e := range entries {
		if seen[e.key] {
			defer f.put(entries[i:]...)
			break
		}
		v := &runlog.Value{Key: e.key, Raw: e.value, Order: i}
		require.True(f.t, v.Parse(), e.value)
		values, seen[e.key] = append(values, v), true
	}
	f.write(func(w *runlog.Writer) { w.Put(values) })
}

// fits passes on a reply that is no error and no larger than a message.
func fits[T any](f *fixture, reply T, err error) T {
	require.NoError(f.t, err)
	encoded, err := wire.Encode(reply)
	require.NoError(f.t, err)
	require.LessOrEqual(f.t, len(encoded), f.maxReply)
	return reply
}

func (f *fixture) tree(req wire.TreeRequest) wire.Tree {
	tree, err := f.Tree(context.Background(), req)
	return fits(f, tree, err)
}

func (f *fixture) list(req wire.ListExecutionsRequest) wire.Page[wire.Run] {
	page, err := f.List(context.Background(), req)
	return fits(f, page, err)
}

// rows pages through a tree, and calls between, if it is not nil, before each later page.
func (f *fixture) rows(id string, limit int, between func()) (rows []wire.Row) {
	for req := (wire.TreeRequest{ID: id, Limit: limit}); ; {
		page := f.tree(req)
		if rows, req.Cursor = append(rows, page.Rows...), page.NextCursor; req.Cursor == "" {
			return rows
		}
		if between != nil {
			between()
		}
	}
}

func (f *fixture) remove(id string) {
	f.write(func(w *runlog.Writer) { w.Delete(w.Run([]byte(id))) })
}
