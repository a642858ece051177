package integration

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const (
	projCountries = `"name":"countries","locales":["ru","en"],"schema":{"properties":{"name":{"x-localized":true}}}`
	projCraft     = `"name":"craft","projection":true,"locales":["ru","en"],"defaultLocale":"ru","schema":{"type":"object","properties":{
		"name":{"type":"string","x-localized":true},"mass":{"type":"number"},
		"country":{"type":["string","null"],"x-references":"countries","x-resolve-label":true}}}`
	projRussia = `{"name":{"ru":"Россия","en":"Russia"}}`
)

// A projRig is a rig that speaks raw JSON about the bundle "space", as an outside program would.
type projRig struct{ *rig }

// startSpace runs a worker with countries and craft defined.
func startSpace(t testing.TB) projRig {
	p := projRig{startRig(t)}
	p.define(projCountries)
	p.define(projCraft)
	return p
}

// submit sends a command's fields and returns its outcome.
func (p projRig) submit(verb, fields string) string {
	p.t.Helper()
	id := rand.Text()
	sub, err := p.nc.SubscribeSync(wire.ResultPrefix + id)
	require.NoError(p.t, err)
	defer func() { _ = sub.Unsubscribe() }()
	p.publish("dag.dict."+verb, fmt.Sprintf(`{"requestId":%q,"bundle":"space",%s}`, id, fields))
	msg, err := sub.NextMsg(testenv.Patience)
	require.NoError(p.t, err)
	return string(msg.Data)
}

func projAccepted[Outcome any](p projRig, verb, fields string) (outcome Outcome) {
	p.t.Helper()
	raw := p.submit(verb, fields)
	require.Contains(p.t, raw, `"ok":true`)
	require.NoError(p.t, json.Unmarshal([]byte(raw), &outcome))
	return outcome
}

func (p projRig) define(fields string) wire.DefineOutcome {
	p.t.Helper()
	return projAccepted[wire.DefineOutcome](p, "define", fields)
}

func projChanges(dictionary string, changes ...string) string {
	return fmt.Sprintf(`"dictionary":%q,"changes":[%s]`, dictionary, strings.Join(changes, ","))
}

func projPut(key, data string) string { return fmt.Sprintf(`{"key":%q,"data":%s}`, key, data) }
func projDelete(key string) string    { return fmt.Sprintf(`{"key":%q,"delete":true}`, key) }

func (p projRig) change(dictionary string, changes ...string) wire.ChangesOutcome {
	p.t.Helper()
	return projAccepted[wire.ChangesOutcome](p, "records", projChanges(dictionary, changes...))
}

// apply makes changes that must all be taken, and waits until Valkey reflects them.
func (p projRig) apply(dictionary string, changes ...string) {
	p.t.Helper()
	outcome := p.change(dictionary, changes...)
	require.Equal(p.t, len(changes), outcome.Applied, outcome)
	p.settle()
}

// fill stores n craft of one country, with the keys c000000 and up.
func (p projRig) fill(n int, country string) {
	p.t.Helper()
	changes := make([]string, n)
	for i := range changes {
		changes[i] = projPut(fmt.Sprintf("c%06d", i), fmt.Sprintf(`{"country":%q}`, country))
	}
	for part := range slices.Chunk(changes, 5000) {
		p.change("craft", part...)
	}
	p.settle()
}

func (p projRig) status() wire.ProjectionStatus {
	p.t.Helper()
	return ask(p.rig, wire.GetProjectionStatus, wire.Empty{})
}

func (p projRig) settle() {
	p.t.Helper()
	testenv.Eventually(p.t, func() error {
		if status := p.status(); status.Dirty > 0 {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
}

func (p projRig) do(name, key string, args ...string) valkey.ValkeyResult {
	p.t.Helper()
	result := p.kv.Do(context.Background(), p.kv.B().Arbitrary(name).Keys(key).Args(args...).Build())
	if !valkey.IsValkeyNil(result.Error()) {
		require.NoError(p.t, result.Error())
	}
	return result
}

// read returns the value of dict:space:<key>, or "".
func (p projRig) read(key string) string {
	p.t.Helper()
	value, _ := p.do("GET", "dict:space:"+key).ToString()
	return value
}

// list returns, sorted, the reply to KEYS or SMEMBERS.
func (p projRig) list(name, argument string) []string {
	p.t.Helper()
	all, _ := p.do(name, argument).AsStrSlice()
	slices.Sort(all)
	return all
}

func (p projRig) misses(dictionary string) []wire.Miss {
	p.t.Helper()
	return ask(p.rig, wire.ListMisses, wire.ListMissesRequest{Bundle: "space", Dictionary: dictionary}).Items
}

func (p projRig) verify(dictionary string) (total wire.Verification) {
	p.t.Helper()
	for {
		total.Add(ask(p.rig, wire.VerifyDictionary, wire.VerifyRequest{Bundle: "space", Dictionary: dictionary, Cursor: total.NextCursor}))
		if total.NextCursor == "" {
			return total
		}
	}
}

func (p projRig) requireClean(dictionary string, records int) {
	p.t.Helper()
	found := p.verify(dictionary)
	require.True(p.t, found.Clean(), "%+v", found)
	require.Equal(p.t, records, found.Checked)
}

func TestProjectionFollowsAForeignKey(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	const cascaded = `rpdag_projection_cascade_invalidation_total{trigger_dict="countries"}`
	p.apply("countries", projPut("RU", projRussia))

	p.apply("craft", projPut("ISS", `{"name":{"ru":"МКС","en":"ISS"},"country":null}`))
	require.Equal(t, `{"businessKey":"ISS","name":"МКС","country":null}`, p.read("craft:ru:ISS"))
	p.apply("craft", projPut("ISS", `{"name":{"ru":"МКС","en":"ISS"},"country":"RU"}`))
	require.Equal(t, `{"businessKey":"ISS","name":"ISS","country":"RU","_resolved":{"country":"Russia"}}`, p.read("craft:en:ISS"))
	require.Equal(t, []string{"craft:ISS"}, p.list("SMEMBERS", "fk:space:countries:RU"))
	require.EqualValues(t, len(p.read("craft:en:ISS"))+len(p.read("craft:ru:ISS")), p.metric(`rpdag_projection_bytes{dict="craft"}`))

	p.apply("countries", projPut("RU", `{"capital":"Moscow","name":{"de":"Russland","en":"Russia","ru":"Россия"}}`))
	require.Zero(t, p.metric(cascaded), "no label that craft shows has changed")

	p.apply("craft", projPut("ISS", `{"country":null}`))
	p.apply("countries", projPut("RU", `{"name":"РФ"}`))
	require.Equal(t, `{"businessKey":"ISS","country":null}`, p.read("craft:en:ISS"))
	require.Empty(t, p.list("KEYS", "fk:*"))
	require.Zero(t, p.metric(cascaded))

	p.apply("craft", projPut("ISS", `{"country":"XX"}`))
	require.Equal(t, `{"businessKey":"ISS","country":"XX"}`, p.read("craft:en:ISS"))
	require.Equal(t, []wire.Miss{{Key: "ISS", Field: "country", Value: "XX", Reason: "absent"}}, p.misses("craft"))
	p.apply("countries", projPut("XX", `{"name":"Xanadu"}`))
	require.Equal(t, `{"businessKey":"ISS","country":"XX","_resolved":{"country":"Xanadu"}}`, p.read("craft:ru:ISS"))
	require.Empty(t, p.misses("craft"))

	p.apply("countries", projDelete("XX"))
	require.Equal(t, `{"businessKey":"ISS","country":"XX"}`, p.read("craft:ru:ISS"))
	p.apply("craft", projDelete("ISS"))
	require.Equal(t, []string{"rpdag:projection:writes"}, p.list("KEYS", "*"))

	require.EqualValues(t, 2, p.metric(cascaded))
	require.EqualValues(t, 2, p.metric(`rpdag_projection_fk_resolved_total{dict="craft",fk_field="country"}`))
	require.EqualValues(t, 2, p.metric(`rpdag_projection_fk_resolve_miss_total{dict="craft",fk_field="country"}`))
	require.Positive(t, p.metric(`rpdag_projection_fk_resolve_duration_seconds_count`))
	require.Zero(t, p.metric(`rpdag_projection_lag_seconds`))
	require.Zero(t, p.metric(`rpdag_projection_bytes{dict="craft"}`))
}

func TestProjectionAppliesChangesInOrderAndOneByOne(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.apply("craft", projPut("1", `{}`), projPut("2", `{}`))
	p.apply("craft", projDelete("2"), projPut("3", `{}`), projDelete("1"), projPut("2", `{}`))
	require.Equal(t, []string{"2", "3"}, p.list("SMEMBERS", "dictidx:space:craft"))

	require.JSONEq(t, `{"ok":true,"applied":3,"stale":3,"failedCount":9,"failed":[
		{"key":"a","reason":"field \"mass\": got string, want number"},
		{"key":"b","reason":"field \"name.en\": got number, want string"},
		{"key":"c","reason":"data: must be a JSON object"},
		{"key":"d","reason":"unknown field \"dat\""},
		{"key":"e","reason":"\"version\" must be a whole number of 64 bits, not \"3\""},
		{"key":"f","reason":"a change needs \"data\" or \"delete\":true"},
		{"key":"g","reason":"a change has \"data\" or \"delete\", not both"},
		{"key":"","reason":"a key must have 1 to 512 bytes, not 0"},
		{"key":"","reason":"a change must be a JSON object"}]}`,
		p.submit("records", projChanges("craft",
			projPut("a", `{"mass":"heavy"}`), projPut("b", `{"name":{"ru":"x","en":1}}`), projPut("c", `[]`), `{"dat":{},"key":"d"}`,
			`{"key":"e","data":{},"version":"3"}`, `{"key":"f"}`, `{"key":"g","data":{},"delete":true}`, `{"data":{}}`, `7`,
			`{"key":"v","data":{"mass":9007199254740993},"version":3}`, `{"key":"v","data":{},"version":3}`, `{"key":"v","delete":true,"version":2}`,
			`{"key":"gone","delete":true,"version":5}`, `{"key":"gone","data":{},"version":4}`, projPut("last", `{}`))))
	p.settle()
	require.Equal(t, []string{"2", "3", "last", "v"}, p.list("SMEMBERS", "dictidx:space:craft"))
	require.Equal(t, `{"businessKey":"v","mass":9007199254740993}`, p.read("craft:en:v"))
	require.EqualValues(t, 12, p.metric(`rpdag_projection_records_skipped_total{dict="craft"}`))
	require.Equal(t, "9 of 15 changes to space/craft were refused", ask(p.rig, wire.ListRejects, wire.Paging{}).Items[0].Reason)

	many := p.change("craft", slices.Repeat([]string{`{"key":"k"}`}, 150)...)
	require.Equal(t, 150, many.FailedCount)
	require.Len(t, many.Failed, wire.MaxOutcomeList)
}

func TestProjectionRefusesBadCommandsAndChangesNothing(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	before := ask(p.rig, wire.ListDictionaries, wire.ListDictionariesRequest{})
	for _, c := range []struct{ verb, fields, code, cause string }{
		{"define", `"name":"craft","schema":{"properties":{"a":{"x-resolve-label":true}}}`, "bad_request", "needs x-references"},
		{"define", `"name":"craft","locale":["en"]`, "bad_request", `unknown field \"locale\"`},
		{"records", projChanges("nowhere"), "not_found", "space/nowhere is not defined"},
		{"records", projChanges("craft") + `,"extra":1`, "bad_request", `unknown field \"extra\"`},
		{"records", `"dictionary":"craft"`, "bad_request", `\"changes\"`},
		{"records", `"dictionary":"craft","changes":{}`, "bad_request", "must be an array"},
		{"records", `"dictionary":"craft","changes":[{]`, "bad_request", "invalid JSON"},
		{"backfill", `"dictionary":"nowhere"`, "not_found", "not defined"},
		{"drop", `"dictionary":"a:b"`, "bad_request", "dictionary must be"},
	} {
		outcome := p.submit(c.verb, c.fields)
		require.Contains(t, outcome, `{"ok":false,"error":{"code":"`+c.code)
		require.Contains(t, outcome, c.cause)
	}
	require.Equal(t, before, ask(p.rig, wire.ListDictionaries, wire.ListDictionariesRequest{}))
	require.Equal(t, `{"ok":true,"dropped":false}`, p.submit("drop", `"dictionary":"nowhere"`))
}

func TestProjectionLeavesValkeyAloneUntilSomethingIsProjected(t *testing.T) {
	t.Parallel()
	p := projRig{startRig(t)}
	p.define(projCountries)
	p.apply("countries", projPut("RU", projRussia))
	require.Empty(t, p.list("KEYS", "*"))
	require.NotContains(t, p.valkey.Command("INFO", "commandstats"), "cmdstat_get")

	p.do("SET", "session:1", "kept")
	p.define(projCraft)
	p.apply("craft", projPut("ISS", `{"country":"RU"}`))
	require.True(t, projAccepted[wire.DropOutcome](p, "drop", `"dictionary":"craft"`).Dropped)
	testenv.Eventually(t, func() error {
		if keys := p.list("KEYS", "*"); !slices.Equal(keys, []string{"session:1"}) {
			return fmt.Errorf("Valkey holds %q", keys)
		}
		return nil
	})
}

func TestProjectionBackfillsOnRequestAndReportsProgress(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.apply("countries", projPut("RU", projRussia))
	p.fill(5000, "RU")
	events, err := p.nc.SubscribeSync(wire.SubjectBackfillEvents)
	require.NoError(t, err)

	wider := strings.Replace(projCraft, `"en"]`, `"en","pt_br"]`, 1)
	require.Equal(t, wire.DefineOutcome{Result: wire.Accepted, Changed: true, BackfillNeeded: true}, p.define(wider))
	require.Equal(t, wire.DefineOutcome{Result: wire.Accepted, BackfillNeeded: true}, p.define(wider))
	require.Equal(t, []wire.DictionaryID{{Bundle: "space", Dictionary: "craft"}}, p.status().BackfillNeeded)
	require.Equal(t, 5000, p.verify("craft").Missing.Count)

	started := projAccepted[wire.BackfillOutcome](p, "backfill", `"dictionary":"craft"`).Job
	var progress []int
	for job := started; job.State == wire.Running; progress = append(progress, job.Processed) {
		msg, err := events.NextMsg(testenv.Patience)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(msg.Data, &job))
		require.Equal(t, []any{started.ID, 5000}, []any{job.ID, job.Total})
	}
	require.Equal(t, []int{0, 2048, 4096, 5000}, slices.Compact(progress))
	status := p.status()
	require.Empty(t, status.BackfillNeeded)
	require.Equal(t, wire.Done, status.Jobs[0].State)
	require.Contains(t, p.read("craft:pt-BR:c004999"), `"Россия"`)
	p.settle()

	require.Equal(t, wire.JobRewrite, p.define(projCraft).Job.Kind)
	p.settle()
	require.Empty(t, p.list("KEYS", "dict:space:craft:pt-BR:*"))
}

func TestProjectionQueries(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.apply("countries", projPut("RU", projRussia))
	p.apply("craft", projPut("a", `{"country":"1"}`), projPut("b1", `{"country":"2"}`), projPut("b2", `{"country":"3"}`),
		projPut("b3", `{}`), `{"key":"c","version":7,"data":{ "country": "RU" }}`)

	keys := func(req wire.ListRecordsRequest) string {
		req.Bundle, req.Dictionary = "space", "craft"
		page := ask(p.rig, wire.ListRecords, req)
		listed := []string{fmt.Sprint(page.TotalCount, ":")}
		for _, r := range page.Items {
			listed = append(listed, r.Key)
		}
		return strings.Join(listed, " ")
	}
	require.Equal(t, "5: a b1 b2 b3 c", keys(wire.ListRecordsRequest{}))
	require.Equal(t, "5: b1 b2", keys(wire.ListRecordsRequest{Paging: wire.Paging{Offset: 1, Limit: new(2)}}))
	require.Equal(t, "5: b3 c", keys(wire.ListRecordsRequest{After: "b2"}))
	require.Equal(t, "3: b1 b2 b3", keys(wire.ListRecordsRequest{Prefix: "b"}))
	require.Equal(t, "3: b2 b3", keys(wire.ListRecordsRequest{Prefix: "b", After: "b1"}))
	require.Equal(t, "1: c", keys(wire.ListRecordsRequest{Prefix: "c", After: "a"}))

	require.Equal(t, wire.Record{
		Key: "c", Version: new(int64(7)), Data: []byte(`{"country":"RU"}`),
		Rendered: []byte(`{"businessKey":"c","country":"RU","_resolved":{"country":"Russia"}}`),
	}, ask(p.rig, wire.GetRecord, wire.RecordRequest{Bundle: "space", Dictionary: "craft", Key: "c", Locale: "en_gb"}))
	_, err := client.Ask(p.ctx(), p.client, wire.GetRecord, wire.RecordRequest{Bundle: "space", Dictionary: "craft", Key: "z"})
	require.True(t, wire.HasCode(err, wire.NotFound), err)

	misses := ask(p.rig, wire.ListMisses, wire.ListMissesRequest{Bundle: "space", Dictionary: "craft", Paging: wire.Paging{Offset: 1, Limit: new(1)}})
	require.Equal(t, wire.Page[wire.Miss]{Items: []wire.Miss{{Key: "b1", Field: "country", Value: "2", Reason: "absent"}}, TotalCount: 3}, misses)

	listed := ask(p.rig, wire.ListDictionaries, wire.ListDictionariesRequest{Bundle: "space", Dictionary: "craft"}).Items
	require.Len(t, listed, 1)
	require.Equal(t, []any{5, 3, "name", true}, []any{listed[0].Records, listed[0].Misses, listed[0].LabelField, *listed[0].Fallback})
}
