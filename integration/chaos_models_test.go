package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A feedModel makes up one feed's messages and knows what they mean, without any code of the worker's.
type feedModel interface {
	next(dice *rand.Rand) chaosMessage
	// judge compares a worker that has caught up with all the messages so far.
	judge(r *rig) error
}

// A chaosMessage has no requestId yet.
type chaosMessage struct {
	subject, body string
	// entries are written to Valkey first.
	entries []entry
	// outcome is the values of outcomeFields that the worker must answer.
	outcome  string
	rejected bool
}

const outcomeFields = "[error.code,deleted,trigger.name,trigger.enabled,trigger.revision,committed,applied,stale,failedCount]"

// differences names the first few keys in which two maps disagree.
func differences[V comparable](what string, want, got map[string]V) error {
	both := maps.Clone(want)
	maps.Copy(both, got)
	var found []error
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if want[key] != got[key] {
			found = append(found, fmt.Errorf("%s %s: want %.300q, got %.300q", what, key, fmt.Sprint(want[key]), fmt.Sprint(got[key])))
		}
	}
	if len(found) > 5 {
		found = append(found[:5], fmt.Errorf("%s: %d more", what, len(found)-5))
	}
	return errors.Join(found...)
}

// valkeyContents reads every key that matches. A set is given as its sorted members.
func (r *rig) valkeyContents(patterns ...string) map[string]string {
	r.t.Helper()
	ctx, contents := r.ctx(), map[string]string{}
	for _, pattern := range patterns {
		keys, err := r.kv.Do(ctx, r.kv.B().Keys().Pattern(pattern).Build()).AsStrSlice()
		require.NoError(r.t, err)
		for _, key := range keys {
			value, err := r.kv.Do(ctx, r.kv.B().Get().Key(key).Build()).ToString()
			if _, isSet := valkey.IsValkeyErr(err); isSet {
				var members []string
				members, err = r.kv.Do(ctx, r.kv.B().Smembers().Key(key).Build()).AsStrSlice()
				value = strings.Join(slices.Sorted(slices.Values(members)), " ")
			}
			if !valkey.IsValkeyNil(err) {
				require.NoError(r.t, err)
			}
			contents[key] = value
		}
	}
	return contents
}

// A logModel opens, closes and rewrites entries of all sizes, and announces some again.
type logModel struct {
	write   func() (entry, bool)
	entries map[string]string
	keys    []string
	serial  int
}

func newLogModel(t testing.TB, seed uint64) *logModel {
	w := usualWorkload(math.MaxInt)
	w.seed, w.live, w.runsAtOnce, w.nodesPerRun = seed, true, 8, 12
	write, stop := iter.Pull(w.writes())
	t.Cleanup(stop)
	return &logModel{write: write, entries: map[string]string{}}
}

func isOpenEntry(value string) bool { return strings.Contains(value, `"running"`) }

func (m *logModel) next(dice *rand.Rand) chaosMessage {
	var entries []entry
	var keys []string
	add := func(e entry) {
		if m.entries[e.key] == "" {
			m.keys = append(m.keys, e.key)
		}
		m.entries[e.key], entries, keys = e.value, append(entries, e), append(keys, e.key)
	}
	for range 1 + dice.IntN(24) {
		e, _ := m.write()
		add(e)
	}
	// A recent key, so that its rewrite races the worker's delete.
	if key := m.keys[len(m.keys)-1-dice.IntN(min(len(m.keys), 40))]; !isOpenEntry(m.entries[key]) {
		m.serial++
		padding := []int{0, 0, 0, 0, 0, 0, 5 << 10, 5 << 10, 100 << 10}[dice.IntN(9)]
		add(entry{key, fmt.Sprintf(`{"state":"failed","status":"failed","serial":%d,"pad":"%s"}`, m.serial, strings.Repeat("p", padding))})
	}
	keys = append(keys, pickOne(dice, m.keys))
	committed, bad := len(slices.Compact(slices.Sorted(slices.Values(keys)))), 0
	if dice.IntN(8) == 0 {
		keys, bad = append(keys, "session:1"), 1
	}
	body, _ := json.Marshal(wire.Announcement{Keys: keys})
	return chaosMessage{wire.SubjectLogCommit, string(body), entries, fmt.Sprintf("[%d,%d]", committed, bad), bad > 0}
}

func (m *logModel) judge(r *rig) error {
	values := make([]string, len(m.keys))
	var reading errgroup.Group
	reading.SetLimit(16)
	for i, key := range m.keys {
		reading.Go(func() error {
			value, err := r.client.Entry(context.Background(), key)
			if values[i] = string(value); err != nil {
				values[i] = err.Error()
			}
			return nil
		})
	}
	_ = reading.Wait()
	stored, open, runs, size := map[string]string{}, map[string]string{}, 0, 0
	for i, key := range m.keys {
		value := m.entries[key]
		if stored[key], size = values[i], size+len(value); isOpenEntry(value) {
			open[key] = value
		}
		if strings.HasSuffix(key, ":exec") {
			runs++
		}
	}
	return errors.Join(
		differences("stored entry", m.entries, stored),
		differences("cached entry", open, r.valkeyContents("dag:log:*")),
		differences("log", map[string]int{"runs": runs, "bytes": size},
			map[string]int{"runs": r.storedRunCount(), "bytes": int(r.metric("rpdag_log_live_bytes"))}),
	)
}

func (m *triggerModel) next(dice *rand.Rand) chaosMessage {
	c := m.random(dice, "")
	refused := strings.HasPrefix(c.outcome, `["`) && !strings.Contains(c.outcome, ",")
	return chaosMessage{subject: c.subject, body: strings.Replace(c.body, `"requestId":"",`, "", 1), outcome: c.outcome, rejected: refused}
}

func (m *triggerModel) judge(r *rig) error {
	list, stored, changes := r.storedTriggers(), map[string]modelTrigger{}, map[string]int{}
	for _, t := range list.Items {
		stored[t.ID] = modelTrigger{t.Name, t.Enabled, t.Revision}
	}
	for id := range m.changes {
		changes[id] = ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: id}).TotalCount
	}
	return errors.Join(
		differences("trigger", m.triggers, stored),
		differences("trigger history", m.changes, changes),
		differences("trigger set", map[string]uint64{"revision": m.revision}, map[string]uint64{"revision": list.Revision}),
	)
}
