package tally

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A fixture is a log that counts, on a clock that the test sets.
type fixture struct {
	Reader
	t   testing.TB
	now time.Time
}

func newFixture(t testing.TB) *fixture { return openFixture(t, t.TempDir()) }

func openFixture(t testing.TB, dir string) *fixture {
	db, err := store.Open(dir, LogFormat)
	require.NoError(t, err)
	f := &fixture{t: t, now: time.Date(2026, 9, 1, 12, 30, 0, 0, time.UTC)}
	f.Log = &runlog.Log{DB: db, Now: func() time.Time { return f.now }, AfterPut: Count}
	t.Cleanup(func() {
		require.NoError(t, db.Check(runlog.Check))
		require.NoError(t, db.Close())
	})
	return f
}

func (f *fixture) ago(d time.Duration) int64 { return f.now.Add(-d).UnixMilli() }

// put is one transaction.
func (f *fixture) put(values ...*runlog.Value) {
	f.t.Helper()
	for _, v := range values {
		require.True(f.t, v.Raw == "" || v.Parse(), v.Raw)
	}
	require.NoError(f.t, f.Log.Update(func(w *runlog.Writer) { w.Put(values) }))
}

func (f *fixture) remove(id string) {
	require.NoError(f.t, f.Log.Update(func(w *runlog.Writer) { w.Delete(w.Run([]byte(id))) }))
}

func (f *fixture) trend(req wire.TrendRequest) wire.Trend {
	f.t.Helper()
	trend, err := f.Trend(f.t.Context(), req)
	require.NoError(f.t, err)
	return trend
}

func (f *fixture) failures(req wire.FailuresRequest) wire.Failures {
	f.t.Helper()
	list, err := f.Failures(f.t.Context(), req)
	require.NoError(f.t, err)
	return list
}

// groups has a line for each group of the last day.
func (f *fixture) groups() (lines []string) {
	for _, g := range f.failures(wire.FailuresRequest{}).Items {
		lines = append(lines, fmt.Sprintf("%d %s/%s/%s", g.Count, g.Workflow, g.Node, g.Error))
	}
	return lines
}

func entry(id string, seq int, format string, args ...any) *runlog.Value {
	return &runlog.Value{Key: wire.Key{ExecutionID: id, Seq: seq}, Raw: fmt.Sprintf(format, args...)}
}

func closed(id, workflow, status string, endedAt, tookMs int64) *runlog.Value {
	return entry(id, wire.RunSeq, `{"workflow":%q,"status":%q,"startedAt":%d,"endedAt":%d}`, workflow, status, endedAt-tookMs, endedAt)
}

func failedWith(id, workflow, message string, endedAt int64) *runlog.Value {
	return entry(id, wire.RunSeq, `{"workflow":%q,"status":"failed","error":%q,"endedAt":%d}`, workflow, message, endedAt)
}

func failedNode(id string, seq int, name, message string) *runlog.Value {
	return entry(id, seq, `{"node":%q,"state":"failed","error":%q}`, name, message)
}

// spelled is a number in letters, which no pattern takes out.
func spelled(n int) string {
	letters := []byte(strconv.Itoa(n))
	for i := range letters {
		letters[i] += 'g' - '0'
	}
	return string(letters)
}
