package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const (
	projCountries = `"name":"countries","locales":["ru","en"],"schema":{"properties":{"name":{"x-localized":true}}}`
	projCraft     = `"name":"craft","projection":true,"locales":["ru","en"],"defaultLocale":"ru","schema":{"type":"object","properties":{
		"name":{"type":"string","x-localized":true},"mass":{"type":"number"},
		"country":{"type":["string","null"],"x-references":"countries","x-resolve-label":true}}}`
	projRussia = `{"name":{"ru":"Россия","en":"Russia"}}`
)

// startSpace runs a worker with countries and craft defined.
func startSpace(t testing.TB) rig.DictRig {
	p := rig.DictRig{Rig: rig.Start(t)}
	p.Define(projCountries)
	p.Define(projCraft)
	return p
}
func projDelete(key string) string { return fmt.Sprintf(`{"key":%q,"delete":true}`, key) }

func TestProjectionFollowsAForeignKey(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	const cascaded = `rpdag_projection_cascade_invalidation_total{trigger_dict="countries"}`
	p.Apply("countries", rig.DictPut("RU", projRussia))

	p.Apply("craft", rig.DictPut("ISS", `{"name":{"ru":"МКС","en":"ISS"},"country":null}`))
	require.Equal(t, `{"businessKey":"ISS","name":"МКС","country":null}`, p.Read("craft:ru:ISS"))
	p.Apply("craft", rig.DictPut("ISS", `{"name":{"ru":"МКС","en":"ISS"},"country":"RU"}`))
	require.Equal(t, `{"businessKey":"ISS","name":"ISS","country":"RU","_resolved":{"country":"Russia"}}`, p.Read("craft:en:ISS"))
	require.Equal(t, []string{"craft:ISS"}, p.List("SMEMBERS", "fk:space:countries:RU"))
	require.EqualValues(t, len(p.Read("craft:en:ISS"))+len(p.Read("craft:ru:ISS")), p.Metric(`rpdag_projection_bytes{dict="craft"}`))

	p.Apply("countries", rig.DictPut("RU", `{"capital":"Moscow","name":{"de":"Russland","en":"Russia","ru":"Россия"}}`))
	require.Zero(t, p.Metric(cascaded), "no label that craft shows has changed")

	p.Apply("craft", rig.DictPut("ISS", `{"country":null}`))
	p.Apply("countries", rig.DictPut("RU", `{"name":"РФ"}`))
	require.Equal(t, `{"businessKey":"ISS","country":null}`, p.Read("craft:en:ISS"))
	require.Empty(t, p.List("KEYS", "fk:*"))
	require.Zero(t, p.Metric(cascaded))

	p.Apply("craft", rig.DictPut("ISS", `{"country":"XX"}`))
	require.Equal(t, `{"businessKey":"ISS","country":"XX"}`, p.Read("craft:en:ISS"))
	require.Equal(t, []wire.Miss{{Key: "ISS", Field: "country", Value: "XX", Reason: "absent"}}, p.Misses("craft"))
	p.Apply("countries", rig.DictPut("XX", `{"name":"Xanadu"}`))
	require.Equal(t, `{"businessKey":"ISS","country":"XX","_resolved":{"country":"Xanadu"}}`, p.Read("craft:ru:ISS"))
	require.Empty(t, p.Misses("craft"))

	p.Apply("countries", projDelete("XX"))
	require.Equal(t, `{"businessKey":"ISS","country":"XX"}`, p.Read("craft:ru:ISS"))
	p.Apply("craft", projDelete("ISS"))
	require.Empty(t, p.List("KEYS", "[df]*"))

	require.EqualValues(t, 2, p.Metric(cascaded))
	require.EqualValues(t, 2, p.Metric(`rpdag_projection_fk_resolved_total{dict="craft",fk_field="country"}`))
	require.EqualValues(t, 2, p.Metric(`rpdag_projection_fk_resolve_miss_total{dict="craft",fk_field="country"}`))
	require.Positive(t, p.Metric(`rpdag_projection_fk_resolve_duration_seconds_count`))
	require.Zero(t, p.Metric(`rpdag_projection_lag_seconds`))
	require.Zero(t, p.Metric(`rpdag_projection_bytes{dict="craft"}`))
}

func TestProjectionAppliesChangesInOrderAndOneByOne(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Apply("craft", rig.DictPut("1", `{}`), rig.DictPut("2", `{}`))
	p.Apply("craft", projDelete("2"), rig.DictPut("3", `{}`), projDelete("1"), rig.DictPut("2", `{}`))
	require.Equal(t, []string{"2", "3"}, p.List("SMEMBERS", "dictidx:space:craft"))

	require.JSONEq(t, `{"ok":true,"changeId":"mixed","applied":3,"stale":3,"failedCount":9,"failed":[
		{"key":"a","reason":"field \"mass\": got string, want number"},
		{"key":"b","reason":"field \"name.en\": got number, want string"},
		{"key":"c","reason":"data: must be a JSON object"},
		{"key":"d","reason":"unknown field \"dat\""},
		{"key":"e","reason":"\"version\" must be a whole number of 64 bits, not \"3\""},
		{"key":"f","reason":"a change needs \"data\" or \"delete\":true"},
		{"key":"g","reason":"a change has \"data\" or \"delete\", not both"},
		{"key":"","reason":"a key must have 1 to 512 bytes, not 0"},
		{"key":"","reason":"a change must be a JSON object"}]}`,
		p.Submit("records", `"changeId":"mixed",`+rig.DictChanges("craft",
			rig.DictPut("a", `{"mass":"heavy"}`), rig.DictPut("b", `{"name":{"ru":"x","en":1}}`), rig.DictPut("c", `[]`), `{"dat":{},"key":"d"}`,
			`{"key":"e","data":{},"version":"3"}`, `{"key":"f"}`, `{"key":"g","data":{},"delete":true}`, `{"data":{}}`, `7`,
			`{"key":"v","data":{"mass":9007199254740993},"version":3}`, `{"key":"v","data":{},"version":3}`, `{"key":"v","delete":true,"version":2}`,
			`{"key":"gone","delete":true,"version":5}`, `{"key":"gone","data":{},"version":4}`, rig.DictPut("last", `{}`))))
	p.Settle()
	require.Equal(t, []string{"2", "3", "last", "v"}, p.List("SMEMBERS", "dictidx:space:craft"))
	require.Equal(t, `{"businessKey":"v","mass":9007199254740993}`, p.Read("craft:en:v"))
	require.EqualValues(t, 12, p.Metric(`rpdag_projection_records_skipped_total{dict="craft"}`))
	require.Equal(t, "9 of 15 changes to space/craft were refused", rig.Ask(p.Rig, wire.ListRejects, wire.Paging{}).Items[0].Reason)

	many := p.Change("craft", slices.Repeat([]string{`{"key":"k"}`}, 150)...)
	require.Equal(t, 150, many.FailedCount)
	require.Len(t, many.Failed, wire.MaxOutcomeList)
}

func TestProjectionRefusesBadCommandsAndChangesNothing(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	before := rig.Ask(p.Rig, wire.ListDictionaries, wire.ListDictionariesRequest{})
	for _, c := range []struct{ verb, fields, code, cause string }{
		{"define", `"name":"craft","schema":{"properties":{"a":{"x-resolve-label":true}}}`, "bad_request", "needs x-references"},
		{"define", `"name":"craft","locale":["en"]`, "bad_request", `unknown field \"locale\"`},
		{"records", rig.DictChanges("nowhere"), "not_found", "space/nowhere is not defined"},
		{"records", rig.DictChanges("craft") + `,"extra":1`, "bad_request", `unknown field \"extra\"`},
		{"records", `"dictionary":"craft"`, "bad_request", `\"changes\"`},
		{"records", `"dictionary":"craft","changes":{}`, "bad_request", "must be an array"},
		{"records", `"dictionary":"craft","changes":[{]`, "bad_request", "invalid JSON"},
		{"backfill", `"dictionary":"nowhere"`, "not_found", "not defined"},
		{"drop", `"dictionary":"a:b"`, "bad_request", "dictionary must be"},
	} {
		outcome := p.Submit(c.verb, c.fields)
		require.Contains(t, outcome, `{"ok":false,"error":{"code":"`+c.code)
		require.Contains(t, outcome, c.cause)
	}
	require.Equal(t, before, rig.Ask(p.Rig, wire.ListDictionaries, wire.ListDictionariesRequest{}))
	require.Equal(t, `{"ok":true,"dropped":false}`, p.Submit("drop", `"dictionary":"nowhere"`))
}

func TestProjectionLeavesValkeyAloneUntilSomethingIsProjected(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.Start(t)}
	p.Define(projCountries)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	require.Empty(t, p.List("KEYS", "*"))
	require.NotContains(t, p.Valkey.Command("INFO", "commandstats"), "cmdstat_get")

	p.Do("SET", "session:1", "kept")
	p.Define(projCraft)
	p.Apply("craft", rig.DictPut("ISS", `{"country":"RU"}`))
	require.True(t, rig.DictAccepted[wire.DropOutcome](p, "drop", `"dictionary":"craft"`).Dropped)
	testenv.Eventually(t, func() error {
		if keys := p.List("KEYS", "*"); !slices.Equal(keys, []string{"session:1"}) {
			return fmt.Errorf("Valkey holds %q", keys)
		}
		return nil
	})
}

func TestProjectionBackfillsOnRequestAndReportsProgress(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Fill(5000, "RU")
	events, err := p.NC.SubscribeSync(wire.SubjectBackfillEvents)
	require.NoError(t, err)

	wider := strings.Replace(projCraft, `"en"]`, `"en","pt_br"]`, 1)
	widened := p.Define(wider)
	require.NotEmpty(t, widened.ChangeID)
	require.Equal(t, wire.DefineOutcome{Result: wire.Accepted, Changed: true, BackfillNeeded: true, ChangeID: widened.ChangeID}, widened)
	require.Equal(t, wire.DefineOutcome{Result: wire.Accepted, BackfillNeeded: true}, p.Define(wider))
	require.Equal(t, []wire.DictionaryID{{Bundle: "space", Dictionary: "craft"}}, p.Status().BackfillNeeded)
	require.Equal(t, 5000, p.Verify("craft").Missing.Count)

	started := rig.DictAccepted[wire.BackfillOutcome](p, "backfill", `"dictionary":"craft"`).Job
	var progress []int
	for job := started; job.State == wire.Running; progress = append(progress, job.Processed) {
		msg, err := events.NextMsg(testenv.Patience)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(msg.Data, &job))
		require.Equal(t, []any{started.ID, 5000}, []any{job.ID, job.Total})
	}
	require.Equal(t, []int{0, 2048, 4096, 5000}, slices.Compact(progress))
	status := p.Status()
	require.Empty(t, status.BackfillNeeded)
	require.Equal(t, wire.Done, status.Jobs[0].State)
	require.Contains(t, p.Read("craft:pt-BR:c004999"), `"Россия"`)
	p.Settle()

	require.Equal(t, wire.JobRewrite, p.Define(projCraft).Job.Kind)
	p.Settle()
	require.Empty(t, p.List("KEYS", "dict:space:craft:pt-BR:*"))
}

func TestProjectionQueries(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Apply("craft", rig.DictPut("a", `{"country":"1"}`), rig.DictPut("b1", `{"country":"2"}`), rig.DictPut("b2", `{"country":"3"}`),
		rig.DictPut("b3", `{}`), `{"key":"c","version":7,"data":{ "country": "RU" }}`)

	keys := func(req wire.ListRecordsRequest) string {
		req.Bundle, req.Dictionary = "space", "craft"
		page := rig.Ask(p.Rig, wire.ListRecords, req)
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
	}, rig.Ask(p.Rig, wire.GetRecord, wire.RecordRequest{Bundle: "space", Dictionary: "craft", Key: "c", Locale: "en_gb"}))
	_, err := client.Ask(p.Ctx(), p.Client, wire.GetRecord, wire.RecordRequest{Bundle: "space", Dictionary: "craft", Key: "z"})
	require.True(t, wire.HasCode(err, wire.NotFound), err)

	misses := rig.Ask(p.Rig, wire.ListMisses, wire.ListMissesRequest{Bundle: "space", Dictionary: "craft", Paging: wire.Paging{Offset: 1, Limit: new(1)}})
	require.Equal(t, wire.Page[wire.Miss]{Items: []wire.Miss{{Key: "b1", Field: "country", Value: "2", Reason: "absent"}}, TotalCount: 3}, misses)

	listed := rig.Ask(p.Rig, wire.ListDictionaries, wire.ListDictionariesRequest{Bundle: "space", Dictionary: "craft"}).Items
	require.Len(t, listed, 1)
	require.Equal(t, []any{5, 3, "name", true}, []any{listed[0].Records, listed[0].Misses, listed[0].LabelField, *listed[0].Fallback})
}
