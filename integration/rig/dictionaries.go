package rig

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A DictRig is a rig that speaks raw JSON about the bundle "space", as an outside program would.
type DictRig struct{ *Rig }

// Submit sends a command's fields and returns its outcome.
func (p DictRig) Submit(verb, fields string) string {
	p.T.Helper()
	id := rand.Text()
	sub, err := p.NC.SubscribeSync(wire.ResultPrefix + id)
	require.NoError(p.T, err)
	defer func() { _ = sub.Unsubscribe() }()
	p.Publish("dag.dict."+verb, fmt.Sprintf(`{"requestId":%q,"bundle":"space",%s}`, id, fields))
	msg, err := sub.NextMsg(testenv.Patience)
	require.NoError(p.T, err)
	return string(msg.Data)
}

func DictAccepted[Outcome any](p DictRig, verb, fields string) (outcome Outcome) {
	p.T.Helper()
	raw := p.Submit(verb, fields)
	require.Contains(p.T, raw, `"ok":true`)
	require.NoError(p.T, json.Unmarshal([]byte(raw), &outcome))
	return outcome
}

func (p DictRig) Define(fields string) wire.DefineOutcome {
	p.T.Helper()
	return DictAccepted[wire.DefineOutcome](p, "define", fields)
}

func DictChanges(dictionary string, changes ...string) string {
	return fmt.Sprintf(`"dictionary":%q,"changes":[%s]`, dictionary, strings.Join(changes, ","))
}

func DictPut(key, data string) string { return fmt.Sprintf(`{"key":%q,"data":%s}`, key, data) }

func (p DictRig) Change(dictionary string, changes ...string) wire.ChangesOutcome {
	p.T.Helper()
	return DictAccepted[wire.ChangesOutcome](p, "records", DictChanges(dictionary, changes...))
}

// Apply makes changes that must all be taken, and waits until Valkey reflects them.
func (p DictRig) Apply(dictionary string, changes ...string) {
	p.T.Helper()
	outcome := p.Change(dictionary, changes...)
	require.Equal(p.T, len(changes), outcome.Applied, outcome)
	p.Settle()
}

// Fill stores n craft of one country, with the keys c000000 and up.
func (p DictRig) Fill(n int, country string) {
	p.T.Helper()
	changes := make([]string, n)
	for i := range changes {
		changes[i] = DictPut(fmt.Sprintf("c%06d", i), fmt.Sprintf(`{"country":%q}`, country))
	}
	for part := range slices.Chunk(changes, 5000) {
		p.Change("craft", part...)
	}
	p.Settle()
}

func (p DictRig) Status() wire.ProjectionStatus {
	p.T.Helper()
	return Ask(p.Rig, wire.GetProjectionStatus, wire.Empty{})
}

func (p DictRig) Settle() {
	p.T.Helper()
	testenv.Eventually(p.T, func() error {
		if status := p.Status(); status.Dirty > 0 {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
}

func (p DictRig) Do(name, key string, args ...string) valkey.ValkeyResult {
	p.T.Helper()
	result := p.KV.Do(context.Background(), p.KV.B().Arbitrary(name).Keys(key).Args(args...).Build())
	if !valkey.IsValkeyNil(result.Error()) {
		require.NoError(p.T, result.Error())
	}
	return result
}

// Read returns the value of dict:space:<key>, or "".
func (p DictRig) Read(key string) string {
	p.T.Helper()
	value, _ := p.Do("GET", "dict:space:"+key).ToString()
	return value
}

// List returns, sorted, the reply to KEYS or SMEMBERS.
func (p DictRig) List(name, argument string) []string {
	p.T.Helper()
	all, _ := p.Do(name, argument).AsStrSlice()
	slices.Sort(all)
	return all
}

func (p DictRig) Misses(dictionary string) []wire.Miss {
	p.T.Helper()
	return Ask(p.Rig, wire.ListMisses, wire.ListMissesRequest{Bundle: "space", Dictionary: dictionary}).Items
}

func (p DictRig) Verify(dictionary string) (total wire.Verification) {
	p.T.Helper()
	for {
		total.Add(Ask(p.Rig, wire.VerifyDictionary, wire.VerifyRequest{Bundle: "space", Dictionary: dictionary, Cursor: total.NextCursor}))
		if total.NextCursor == "" {
			return total
		}
	}
}

func (p DictRig) RequireClean(dictionary string, records int) {
	p.T.Helper()
	found := p.Verify(dictionary)
	require.True(p.T, found.Clean(), "%+v", found)
	require.Equal(p.T, records, found.Checked)
}

// DefineForConsole defines a projected dictionary with records, given as key and JSON in turn.
func (r *Rig) DefineForConsole(name, schema string, records ...string) {
	r.T.Helper()
	Send(r, wire.DefineDictionary, wire.DefineRequest{Definition: wire.Definition{
		Bundle: "space", Name: name, Projection: true, Locales: []string{"en", "ru"}, Schema: json.RawMessage(schema),
	}})
	var changes []wire.Change
	for i := 0; i < len(records); i += 2 {
		changes = append(changes, wire.Change{Key: records[i], Data: json.RawMessage(records[i+1])})
	}
	require.Empty(r.T, Send(r, wire.ChangeRecords, wire.RecordChanges{Bundle: "space", Dictionary: name, Changes: changes}).Failed)
}

const ClusterCraft = 1500

// ExpectCraftLabel reads every craft as a reader would, once the worker says that nothing is dirty.
func (p DictRig) ExpectCraftLabel(label string) {
	p.T.Helper()
	p.Settle()
	var results []valkey.ValkeyResult
	require.NoError(p.T, Persist(func(ctx context.Context) error {
		gets := make(valkey.Commands, ClusterCraft)
		for i := range gets {
			gets[i] = p.KV.B().Get().Key(fmt.Sprintf("dict:space:craft:en:c%06d", i)).Build()
		}
		results = p.KV.DoMulti(ctx, gets...)
		for _, result := range results {
			if err := result.Error(); err != nil && !valkey.IsValkeyNil(err) {
				return err
			}
		}
		return nil
	}))
	for i, result := range results {
		value, _ := result.ToString()
		require.Contains(p.T, value, `"_resolved":{"country":"`+label+`"}`, "craft %d", i)
	}
	require.Len(p.T, p.List("SMEMBERS", "fk:space:countries:RU"), ClusterCraft)
	p.RequireClean("craft", ClusterCraft)
}

func (p DictRig) RenameRussia(label string) {
	p.Change("countries", DictPut("RU", `{"name":"`+label+`"}`))
}

// AwaitLabel watches Valkey alone, as a reader would.
func (p DictRig) AwaitLabel(key, label string) {
	p.T.Helper()
	testenv.Eventually(p.T, func() error {
		if value := p.Read(key); !strings.Contains(value, label) {
			return fmt.Errorf("%s holds %q", key, value)
		}
		return nil
	})
}
