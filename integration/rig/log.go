package rig

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// An Entry is a log key and the value that a runtime writes to it.
type Entry struct{ Key, Value string }

func RunEntry(id, value string) Entry { return Entry{wire.RunKey(id).String(), value} }

func NodeEntry(id string, seq int, value string) Entry {
	return Entry{wire.Key{ExecutionID: id, Seq: seq}.String(), value}
}

// Pack returns one pack of the entries, under a new id.
func Pack(entries ...Entry) Entry {
	var lines strings.Builder
	for _, e := range entries {
		lines.Write(Surely(json.Marshal(e.Key)))
		lines.WriteString(" " + e.Value + "\n")
	}
	return Entry{wire.PackKey(rand.Text()), lines.String()}
}

// Set writes entries to Valkey as a runtime does, and returns their keys.
func (r *Rig) Set(entries ...Entry) []string {
	r.T.Helper()
	keys := make([]string, len(entries))
	sets := make(valkey.Commands, len(entries))
	for i, e := range entries {
		keys[i], sets[i] = e.Key, r.KV.B().Set().Key(e.Key).Value(e.Value).Ex(24*time.Hour).Build()
	}
	for _, result := range r.KV.DoMulti(context.Background(), sets...) {
		require.NoError(r.T, result.Error())
	}
	return keys
}

// Announce publishes keys and waits for the outcome. It never resends: the log would count both.
func (r *Rig) Announce(keys ...string) (outcome wire.CommitOutcome) {
	r.T.Helper()
	id := rand.Text()
	results := Surely(r.NC.SubscribeSync(wire.ResultPrefix + id))
	defer func() { _ = results.Unsubscribe() }()
	r.Publish(wire.SubjectLogCommit, string(Surely(wire.Encode(wire.Announcement{Request: wire.Request{RequestID: id}, Keys: keys}))))
	msg, err := results.NextMsg(testenv.Patience)
	require.NoError(r.T, err)
	require.NoError(r.T, json.Unmarshal(msg.Data, &outcome))
	require.Nil(r.T, outcome.Error)
	return outcome
}

// Commit writes and announces entries, all of which have to be committed.
func (r *Rig) Commit(entries ...Entry) {
	r.T.Helper()
	for len(entries) > 0 {
		n := min(len(entries), 4096)
		require.Empty(r.T, r.Announce(r.Set(entries[:n]...)...).Failed)
		entries = entries[n:]
	}
}

// Feed writes and announces a workload as fast as the servers take it.
func (r *Rig) Feed(js jetstream.JetStream, w Workload) {
	r.T.Helper()
	perTrip := max(1, min(4096, 4<<20/w.EntryBytes)/w.KeysPerMessage) * w.KeysPerMessage
	for entries := range Batched(w.Writes(), perTrip) {
		var acks []jetstream.PubAckFuture
		perMessage := w.KeysPerMessage
		if w.Packs {
			var packs []Entry
			for some := range slices.Chunk(entries, w.KeysPerMessage) {
				packs = append(packs, Pack(some...))
			}
			entries, perMessage = packs, 1
		}
		for keys := range slices.Chunk(r.Set(entries...), perMessage) {
			body, err := wire.Encode(wire.Announcement{Keys: keys})
			require.NoError(r.T, err)
			ack, err := js.PublishAsync(wire.LogSubject(w.Partition), body, jetstream.WithStallWait(testenv.Patience))
			require.NoError(r.T, err)
			acks = append(acks, ack)
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				require.NoError(r.T, err)
			}
		}
	}
}

// WriteEntries is set for a server that may be down, on any goroutine.
func (r *Rig) WriteEntries(ctx context.Context, entries ...Entry) (err error) {
	sets := make(valkey.Commands, len(entries))
	for i, e := range entries {
		sets[i] = r.KV.B().Set().Key(e.Key).Value(e.Value).Ex(24 * time.Hour).Build()
	}
	for _, result := range r.KV.DoMulti(ctx, sets...) {
		err = cmp.Or(err, result.Error())
	}
	return err
}

func DoneRun(id string) Entry {
	return RunEntry(id, `{"workflow":"w.js","status":"done","startedAt":1788000000000,"endedAt":1788000000001}`)
}

func (r *Rig) StoredRunCount() int { return int(r.Metric("rpdag_log_runs")) }

func (r *Rig) AnalysisSource() analysis.Source {
	return analysis.Source{Tree: r.Client.Tree, List: r.Client.Runs, Entry: func(ctx context.Context, req wire.EntryRequest) (wire.EntryChunk, error) {
		return client.Ask(ctx, r.Client, wire.GetEntry, req)
	}}
}

// RawReply asks a query as a program in another language does.
func (r *Rig) RawReply(query, body string) string {
	r.T.Helper()
	msg, err := r.NC.Request(wire.QueryPrefix+query, []byte(body), testenv.Patience)
	require.NoError(r.T, err)
	require.True(r.T, utf8.Valid(msg.Data))
	return string(msg.Data)
}

func (r *Rig) TreeOf(id string) wire.Tree {
	r.T.Helper()
	return Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: id})
}

// StartRecorder returns a Recorder on the rig's servers, which is closed when the test ends.
func (r *Rig) StartRecorder(config client.RecorderConfig) *client.Recorder {
	r.T.Helper()
	config.Valkey = valkey.MustParseURL(r.ValkeyURL)
	recorder, err := r.Client.NewRecorder(config)
	require.NoError(r.T, err)
	r.T.Cleanup(func() { _ = recorder.Close(r.T.Context()) })
	return recorder
}

// AwaitRecorded returns when queries can see all that was recorded so far.
func (r *Rig) AwaitRecorded(recorder *client.Recorder) {
	r.T.Helper()
	require.NoError(r.T, recorder.Flush(r.Ctx()))
	Send(r, wire.CommitLog, wire.Announcement{Keys: []string{}})
}

// AwaitPacking returns when the Recorder has heard that the worker takes packs.
func (r *Rig) AwaitPacking(recorder *client.Recorder) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if !recorder.Stats().Packing {
			return errors.New("the Recorder writes single keys")
		}
		return nil
	})
}
