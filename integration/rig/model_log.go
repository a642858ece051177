package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A ChaosMessage has no requestId yet.
type ChaosMessage struct {
	Subject, Body string
	// entries are written to Valkey first.
	Entries []Entry
	// outcome is the values of outcomeFields that the worker must answer.
	Outcome  string
	Rejected bool
}

// Differences names the first few keys in which two maps disagree.
func Differences[V comparable](what string, want, got map[string]V) error {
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

// A LogModel opens, closes and rewrites entries of all sizes, and announces some again. It mixes packs
// with single keys.
type LogModel struct {
	Write   func() (Entry, bool)
	Entries map[string]string
	Keys    []string
	// inPack holds the keys that have been written only in packs. Any other is always written on its own.
	inPack map[string]bool
	serial int
}

func IsOpenEntry(value string) bool { return strings.Contains(value, `"running"`) }

func (m *LogModel) Next(dice *rand.Rand) ChaosMessage {
	if m.inPack == nil {
		m.inPack = map[string]bool{}
	}
	var entries, packed []Entry
	var keys []string
	add := func(e Entry) {
		if m.Entries[e.Key] == "" {
			m.Keys, m.inPack[e.Key] = append(m.Keys, e.Key), true
		}
		m.Entries[e.Key] = e.Value
		if m.inPack[e.Key] && dice.IntN(3) > 0 {
			packed = append(packed, e)
			return
		}
		m.inPack[e.Key], entries, keys = false, append(entries, e), append(keys, e.Key)
	}
	for range 1 + dice.IntN(24) {
		e, _ := m.Write()
		add(e)
	}
	// A recent key, so that its rewrite races the worker's delete.
	if key := m.Keys[len(m.Keys)-1-dice.IntN(min(len(m.Keys), 40))]; !IsOpenEntry(m.Entries[key]) {
		m.serial++
		padding := []int{0, 0, 0, 0, 0, 0, 5 << 10, 5 << 10, 100 << 10}[dice.IntN(9)]
		const failed = `"state":"failed","status":"failed","startedAt":1788000000000,"endedAt":1788000000001`
		add(Entry{key, fmt.Sprintf(`{%s,"serial":%d,"pad":"%s"}`, failed, m.serial, strings.Repeat("p", padding))})
	}
	if again := PickOne(dice, m.Keys); !m.inPack[again] {
		keys = append(keys, again)
	}
	committed, bad := len(slices.Compact(slices.Sorted(slices.Values(keys)))), 0
	if len(packed) > 0 {
		pack := Pack(packed...)
		entries, keys, committed = append(entries, pack), append([]string{pack.Key}, keys...), committed+len(packed)
	}
	if dice.IntN(8) == 0 {
		keys, bad = append(keys, "session:1"), 1
	}
	body, _ := json.Marshal(wire.Announcement{Keys: keys})
	return ChaosMessage{wire.SubjectLogCommit, string(body), entries, fmt.Sprintf("[%d,%d]", committed, bad), bad > 0}
}

func (m *LogModel) Judge(r *Rig) error {
	values := make([]string, len(m.Keys))
	var reading errgroup.Group
	reading.SetLimit(16)
	for i, key := range m.Keys {
		reading.Go(func() error {
			value, err := r.Client.Entry(context.Background(), key)
			if values[i] = string(value); err != nil {
				values[i] = err.Error()
			}
			return nil
		})
	}
	_ = reading.Wait()
	stored, open, runs, size := map[string]string{}, map[string]string{}, 0, 0
	for i, key := range m.Keys {
		value := m.Entries[key]
		if stored[key], size = values[i], size+len(value); IsOpenEntry(value) && !m.inPack[key] {
			open[key] = value
		}
		if strings.HasSuffix(key, ":exec") {
			runs++
		}
	}
	return errors.Join(
		Differences("stored entry", m.Entries, stored),
		Differences("cached entry", open, r.ValkeyContents("dag:log:*")),
		Differences("log", map[string]int{"runs": runs, "bytes": size},
			map[string]int{"runs": r.StoredRunCount(), "bytes": int(r.Metric("rpdag_log_live_bytes"))}),
	)
}
