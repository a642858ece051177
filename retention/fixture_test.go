package retention

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A fixture is a Keeper on a store of its own, with the clocks and the stream in the test's hands.
type fixture struct {
	t      testing.TB
	log    *runlog.Log
	keeper *Keeper
	now    time.Time

	deaf, repeating, diskFull, damaged bool
	// stored counts the announcements, backlog those that wait, and streamTime is that of the next.
	stored, backlog uint64
	streamTime      time.Time
}

func newFixture(t testing.TB, limits Limits) *fixture {
	db, err := store.Open(t.TempDir(), runlog.Format)
	require.NoError(t, err)
	f := &fixture{t: t, now: time.UnixMilli(1788000000000), streamTime: time.UnixMilli(1700000000000)}
	t.Cleanup(func() {
		require.Equal(t, f.damaged, db.View(runlog.Check) != nil, "%v", db.View(runlog.Check))
		require.NoError(t, db.Close())
	})
	f.log = &runlog.Log{DB: db, StallAfter: time.Minute, Now: func() time.Time { return f.now }}
	f.restart(limits)
	return f
}

func (f *fixture) restart(limits Limits) {
	f.keeper = New(Config{
		Limits: limits, Log: f.log, Metrics: prometheus.NewRegistry(),
		Listening: func() bool { return !f.deaf },
		Repeating: func() bool { return f.repeating },
		DiskFull:  func() bool { return f.diskFull },
		StreamEnd: func(context.Context) (uint64, bool) { return f.stored + f.backlog, true },
	})
}

func entry(id, format string, args ...any) *runlog.Value {
	return &runlog.Value{Key: wire.RunKey(id), Raw: fmt.Sprintf(format, args...)}
}

func run(id, status, parent string) *runlog.Value { return runOf("w", id, status, parent) }

func runOf(workflow, id, status, parent string) *runlog.Value {
	return entry(id, `{"workflow":%q,"status":%q,"parentExecutionId":%q}`, workflow, status, parent)
}

// runs are named by a prefix and a number.
func runs(n int, workflow, prefix, status, parent string) (values []*runlog.Value) {
	for i := range n {
		values = append(values, runOf(workflow, fmt.Sprintf("%s%06d", prefix, i), status, parent))
	}
	return values
}

func node(id string, seq, size int) *runlog.Value {
	raw := `{"state":"done","r":"` + strings.Repeat("x", size) + `"}`
	return &runlog.Value{Key: wire.Key{ExecutionID: id, Seq: seq}, Raw: raw}
}

// put stores the values as one announcement.
func (f *fixture) put(values ...*runlog.Value) {
	for i, v := range values {
		v.Order = i
		require.True(f.t, v.Raw == "" || v.Parse())
	}
	f.stored, f.backlog = f.stored+1, max(f.backlog, 1)-1
	require.NoError(f.t, f.log.DB.Update(func(tx *bolt.Tx) error {
		err := f.log.Write(tx, func(w *runlog.Writer) {
			w.AnnouncedAt = f.streamTime.UnixMilli()
			w.Put(values)
		})
		return errors.Join(err, store.WritePosition(tx, store.Position{Sequence: f.stored, Time: f.streamTime.UnixNano()}))
	}))
}

func (f *fixture) view(fn func(*runlog.Snapshot)) {
	require.NoError(f.t, f.log.View(func(s *runlog.Snapshot) error {
		fn(s)
		return nil
	}))
}

// keptAfter lets time pass, with a pass every ten seconds, and returns the runs that are left.
func (f *fixture) keptAfter(d time.Duration) (ids []string) {
	for end := f.now.Add(d); ; f.now = f.now.Add(10 * time.Second) {
		require.NoError(f.t, f.keeper.Pass(context.Background()))
		if !f.now.Before(end) {
			break
		}
	}
	f.view(func(s *runlog.Snapshot) {
		for run := range s.Runs() {
			ids = append(ids, string(run.ID))
		}
	})
	return ids
}

// damage changes the last byte of each row of a bucket whose key holds some text.
func (f *fixture) damage(bucket, inKey string) {
	require.NoError(f.t, f.log.DB.Update(func(tx *bolt.Tx) (err error) {
		rows := map[string][]byte{}
		c := tx.Bucket([]byte(bucket)).Cursor()
		for key, value := c.First(); key != nil; key, value = c.Next() {
			if strings.Contains(string(key), inKey) {
				rows[string(key)] = append([]byte{}, value...)
			}
		}
		require.NotEmpty(f.t, rows)
		for key, value := range rows {
			value[len(value)-1] ^= 1
			err = errors.Join(err, tx.Bucket([]byte(bucket)).Put([]byte(key), value))
		}
		return err
	}))
}
