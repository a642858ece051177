package wire_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// assertSurvives checks a run's or row's JSON, and that a client which decodes it encodes the same.
func assertSurvives[T any](t *testing.T, v T, want string) {
	t.Helper()
	encoded, err := wire.Encode(v)
	require.NoError(t, err)
	assert.Equal(t, want, string(encoded))
	var decoded T
	require.NoError(t, json.Unmarshal(encoded, &decoded))
	assert.Equal(t, v, decoded)
}

func TestRunKeepsWhatWasWritten(t *testing.T) {
	run := wire.ReadRun(`a"b`, []byte(`{"id":"other","status":"failed","startedAt":"noon","endedAt":1.5e3,"error":{"code":7},`+
		`"labels":{"order":42,"who":"\u00e4"},"params":{"n":9007199254740993},"own":[1.10,"}"],"st\u0061lled":true}`))
	assertSurvives(t, run, `{"id":"a\"b","status":"failed","startedAt":"noon","endedAt":1.5e3,"error":{"code":7},`+
		`"labels":{"order":42,"who":"\u00e4"},"params":{"n":9007199254740993},"own":[1.10,"}"]}`)
	run.Written = nil
	assert.Equal(t, wire.Run{
		ID: `a"b`, Status: wire.Failed, EndedAt: new(int64(1500)), Error: `{"code":7}`,
		Labels: map[string]string{"order": "42", "who": "ä"}, Params: json.RawMessage(`{"n":9007199254740993}`),
	}, run)

	assertSurvives(t, wire.ReadRun("a", []byte(`{"params":1}`), "params"), `{"id":"a"}`)
}

func TestRowMarksWinOverTheEntry(t *testing.T) {
	row := wire.ReadRow(wire.Key{ExecutionID: "a", Seq: 3}, []byte("{\"seq\":9,\"depth\":9,\"link\":\"x\",\"node\":\"cut \xd0\",\"result\":null}"))
	assertSurvives(t, row, `{"seq":3,"node":"cut �","result":null,"depth":0,"executionId":"a"}`)

	row.Depth, row.Interrupted, row.GapBefore, row.Link, row.PairedChild = 1, true, 2, wire.LinkCycle, "b"
	row.Omitted = map[string]int{"input": 5000, "error": 6000}
	assertSurvives(t, row, `{"seq":3,"node":"cut �","result":null,"depth":1,"executionId":"a","interrupted":true,`+
		`"gapBefore":2,"link":"cycle","pairedChild":"b","omitted":{"error":6000,"input":5000}}`)
}

func TestRowMadeInGoEncodesItsFields(t *testing.T) {
	encoded, err := wire.Encode(wire.Row{Seq: 1, Node: "<a>", State: wire.Running})
	require.NoError(t, err)
	assert.Equal(t, `{"seq":1,"node":"<a>","kind":"","state":"running","startedAt":0,"endedAt":null,"depth":0,"executionId":""}`, string(encoded))
}

// FuzzReadRow holds the codec against encoding/json: every member but the marks comes back.
func FuzzReadRow(f *testing.F) {
	for _, seed := range []string{`{}`, ` { "a" : [ {"b":"\\"} ] ,` + "\n" + `"seq":1 , "node" : -1e9 } `, `{"":"\"","result":{"v":"a\u0000b"}}`, `{"a":`} {
		f.Add([]byte(seed))
	}
	decode := func(data []byte) (fields map[string]any) {
		dec := json.NewDecoder(bytes.NewReader(data))
		dec.UseNumber()
		_ = dec.Decode(&fields)
		for _, mark := range []string{"seq", "depth", "executionId", "interrupted", "gapBefore", "link", "pairedChild", "omitted",
			"removedBefore", "refused", "malformed", "damaged"} {
			delete(fields, mark)
		}
		return fields
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		row := wire.ReadRow(wire.Key{ExecutionID: "a"}, entry)
		want := decode(bytes.ToValidUTF8(entry, []byte("\uFFFD")))
		if !json.Valid(entry) || want == nil {
			return
		}
		encoded, err := wire.Encode(row)
		require.NoError(t, err)
		require.True(t, utf8.Valid(encoded))
		require.Equal(t, want, decode(encoded))
	})
}

func TestMergedHistogramsKeepTheirPercentiles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var all []int64
	var merged wire.WorkflowStats
	for part := range int64(3) {
		stat := wire.WorkflowStat{Workflow: "w", RunCounts: wire.RunCounts{Total: 1000, Done: 750, Failed: 250}}
		for range 1000 {
			all = append(all, random.Int64N(1000<<(4*part)))
			stat.Durations.Observe(all[len(all)-1])
		}
		merged.Merge(wire.WorkflowStats{Workflows: []wire.WorkflowStat{{Workflow: "idle"}, stat}, OldestStartedAt: 2 - part})
	}
	slices.Sort(all)
	require.Len(t, merged.Workflows, 2)
	assert.EqualValues(t, 1, merged.OldestStartedAt)
	stat := merged.Workflows[0]
	assert.Equal(t, 3000, stat.Total)
	assert.Equal(t, 0.25, stat.FailureRate())
	for _, p := range []int{1, 50, 95, 100} {
		assert.InEpsilon(t, all[p*30-1], stat.Durations.Percentile(float64(p)).Milliseconds(), 0.05, "p%d", p)
	}
	assert.Equal(t, time.Duration(0), merged.Workflows[1].Durations.Percentile(50))
}
