package projection

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A harness drives an Engine by hand, so that a test decides when the writer takes a step.
type harness struct {
	t require.TestingT
	*Engine
	kv     valkey.Client
	writer *writer
	// now and sequence are those of the latest message.
	now      time.Time
	sequence uint64
}

var ctx = context.Background()

// A fixedDeployment has an id that never changes, and is also its location.
type fixedDeployment string

func (d fixedDeployment) Deployment() (id, former string) { return string(d), "" }
func (d fixedDeployment) Location() string                { return string(d) }
func (fixedDeployment) ForgetFormer()                     {}
func (fixedDeployment) Adopts() bool                      { return false }

func newHarness(t require.TestingT, db *store.DB, kv valkey.Client) *harness {
	h := &harness{t: t, kv: kv, now: time.Date(2026, 8, 29, 12, 0, 0, 0, time.UTC)}
	caughtUp := make(chan struct{})
	close(caughtUp)
	h.Engine = New(Config{Store: db, Deployment: fixedDeployment(db.ID()), CaughtUp: caughtUp, Announce: func(wire.Job) {}, Log: zerolog.Nop(), Valkey: func() (valkey.Client, error) {
		return kv, nil
	}})
	h.probeTimeout = testenv.Patience
	h.restart()
	return h
}

func openHarness(t *testing.T, kv valkey.Client) *harness { return openHarnessIn(t, t.TempDir(), kv) }

func openHarnessIn(t *testing.T, dir string, kv valkey.Client) *harness {
	db, err := store.Open(dir, Format)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, db.View(Check))
		require.NoError(t, db.Close())
	})
	return newHarness(t, db, kv)
}

// restart forgets what a crash would.
func (h *harness) restart() { h.writer = h.newWriter() }

func command[Req, Outcome any](h *harness, fn func(*edit, Req) (Outcome, error), req Req) (outcome Outcome) {
	require.NoError(h.t, h.update(func(ed *edit) (err error) {
		outcome, err = fn(ed, req)
		return err
	}))
	return outcome
}

// define takes a definition of bundle b, without its braces.
func (h *harness) define(fields string) wire.DefineOutcome {
	var req wire.DefineRequest
	require.NoError(h.t, wire.Decode([]byte(`{"bundle":"b",`+fields+`}`), &req))
	return command(h, func(ed *edit, req wire.DefineRequest) (wire.DefineOutcome, error) {
		return ed.define(h.message(nil), req)
	}, req)
}

// message returns the stream's next message, which comes a second after the last.
func (h *harness) message(data []byte) *consumer.Message {
	h.sequence++
	h.now = h.now.Add(time.Second)
	return &consumer.Message{Data: data, Sequence: h.sequence, Time: h.now}
}

func (h *harness) change(dictionary string, changes ...string) (applied int) {
	return h.send(fmt.Sprintf(`"dictionary":%q`, dictionary), 1, changes...).Applied
}

// send is attempt for changes of which none may fail.
func (h *harness) send(fields string, parts int, changes ...string) wire.ChangesOutcome {
	outcome := h.attempt(fields, parts, changes...)
	require.Empty(h.t, outcome.Failed)
	return outcome
}

// attempt applies a message with these fields beside its changes, in this many transactions.
func (h *harness) attempt(fields string, parts int, changes ...string) wire.ChangesOutcome {
	m := h.message(fmt.Appendf(nil, `{"bundle":"b",%s,"changes":[%s]}`, fields, strings.Join(changes, ",")))
	list := parseChanges(m.Data)
	for part := 1; part < parts; part++ {
		require.NoError(h.t, h.update(func(ed *edit) error { return ed.beginChanges(m, list, float64(part)/float64(parts)) }))
	}
	return command(h, func(ed *edit, list *changeList) (wire.ChangesOutcome, error) { return ed.changeRecords(m, list) }, list)
}

func put(key, data string) string { return fmt.Sprintf(`{"key":%q,"data":%s}`, key, data) }
func remove(key string) string    { return fmt.Sprintf(`{"key":%q,"delete":true}`, key) }

func (h *harness) backfill(dictionary string, repair bool) wire.Job {
	return command(h, (*edit).backfill, wire.BackfillRequest{Bundle: "b", Dictionary: dictionary, Repair: repair}).Job
}

func (h *harness) drop(dictionary string) {
	command(h, (*edit).drop, wire.DropRequest{Bundle: "b", Dictionary: dictionary})
}

func (h *harness) step() (busy bool) {
	busy, err := h.writer.step(ctx)
	require.NoError(h.t, err)
	return busy
}

// batchWithoutCommit lets Valkey take a batch that the store never hears of.
func (h *harness) batchWithoutCommit() error {
	return h.view(func(s snapshot) error {
		t := h.writer.newBatch(ctx, s)
		return t.out.finish(t.plan(ctx))
	})
}

// settle lets the writer look at Valkey and work until it rests.
func (h *harness) settle() {
	h.writer.checkedAt = h.writer.checkedAt.Add(-checkEvery)
	for steps := 0; h.step(); steps++ {
		require.Less(h.t, steps, 10_000, "the writer never rests")
	}
}

func (h *harness) status() wire.ProjectionStatus {
	status, err := h.Status(ctx, wire.Empty{})
	require.NoError(h.t, err)
	return status
}

func (h *harness) verify(dictionary string) (total wire.Verification) {
	for {
		step, err := h.Verify(ctx, wire.VerifyRequest{Bundle: "b", Dictionary: dictionary, Cursor: total.NextCursor})
		require.NoError(h.t, err)
		if total.Add(step); total.NextCursor == "" {
			return total
		}
	}
}

func (h *harness) misses(dictionary string) []wire.Miss {
	page, err := h.Misses(ctx, wire.ListMissesRequest{Bundle: "b", Dictionary: dictionary, Paging: wire.Paging{Limit: new(wire.MaxLimit)}})
	require.NoError(h.t, err)
	require.Len(h.t, page.Items, page.TotalCount)
	return page.Items
}

func (h *harness) do(name, key string, args ...string) valkey.ValkeyResult {
	result := h.kv.Do(ctx, h.kv.B().Arbitrary(name).Keys(key).Args(args...).Build())
	if !valkey.IsValkeyNil(result.Error()) {
		require.NoError(h.t, result.Error())
	}
	return result
}

func (h *harness) get(key string) string {
	value, _ := h.do("GET", key).ToString()
	return value
}

func (h *harness) flush() {
	for _, node := range h.kv.Nodes() {
		require.NoError(h.t, node.Do(ctx, node.B().Flushall().Build()).Error())
	}
}

// contents is all that Valkey holds but the writer's own keys: records decoded, and sets sorted.
func (h *harness) contents() map[string]any {
	all := map[string]any{}
	for _, node := range h.kv.Nodes() {
		keys, err := node.Do(ctx, node.B().Keys().Pattern("*").Build()).AsStrSlice()
		require.NoError(h.t, err)
		for _, key := range keys {
			switch kind, _ := h.do("TYPE", key).ToString(); {
			case strings.HasPrefix(key, ownKeys):
			case strings.HasPrefix(key, "dict:"):
				all[key] = decode(h.t, h.get(key))
			case kind == "string":
				all[key] = h.get(key)
			default:
				members, _ := h.do("SMEMBERS", key).AsStrSlice()
				slices.Sort(members)
				all[key] = members
			}
		}
	}
	return all
}

func decode(t require.TestingT, text string) (object map[string]any) {
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	require.NoError(t, dec.Decode(&object), text)
	return object
}

func (h *harness) bytesListed(dictionary string) int64 {
	page, err := h.Dictionaries(ctx, wire.ListDictionariesRequest{Bundle: "b", Dictionary: dictionary})
	require.NoError(h.t, err)
	return page.Items[0].Bytes
}

func (h *harness) bytesInValkey(dictionary string) (n int64) {
	for key := range h.contents() {
		if strings.HasPrefix(key, "dict:b:"+dictionary+":") {
			n += int64(len(h.get(key)))
		}
	}
	return n
}
