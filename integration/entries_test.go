package integration

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// An entry is a log key and the value that a runtime writes to it.
type entry struct{ key, value string }

func runEntry(id, value string) entry { return entry{wire.RunKey(id).String(), value} }

func nodeEntry(id string, seq int, value string) entry {
	return entry{wire.Key{ExecutionID: id, Seq: seq}.String(), value}
}

// set writes entries to Valkey as a runtime does, and returns their keys.
func (r *rig) set(entries ...entry) []string {
	r.t.Helper()
	keys := make([]string, len(entries))
	sets := make(valkey.Commands, len(entries))
	for i, e := range entries {
		keys[i], sets[i] = e.key, r.kv.B().Set().Key(e.key).Value(e.value).Ex(24*time.Hour).Build()
	}
	for _, result := range r.kv.DoMulti(context.Background(), sets...) {
		require.NoError(r.t, result.Error())
	}
	return keys
}

// announce publishes keys and waits for the outcome. It never resends: the log would count both.
func (r *rig) announce(keys ...string) (outcome wire.CommitOutcome) {
	r.t.Helper()
	id := rand.Text()
	results := surely(r.nc.SubscribeSync(wire.ResultPrefix + id))
	defer func() { _ = results.Unsubscribe() }()
	r.publish(wire.SubjectLogCommit, string(surely(wire.Encode(wire.Announcement{Request: wire.Request{RequestID: id}, Keys: keys}))))
	msg, err := results.NextMsg(testenv.Patience)
	require.NoError(r.t, err)
	require.NoError(r.t, json.Unmarshal(msg.Data, &outcome))
	require.Nil(r.t, outcome.Error)
	return outcome
}

// commit writes and announces entries, all of which have to be committed.
func (r *rig) commit(entries ...entry) {
	r.t.Helper()
	for len(entries) > 0 {
		n := min(len(entries), 4096)
		require.Empty(r.t, r.announce(r.set(entries[:n]...)...).Failed)
		entries = entries[n:]
	}
}
