package wire_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestMalformedFields(t *testing.T) {
	const start, end = `"startedAt":1788000000009`, `"endedAt":1788000000010.5`
	for entry, want := range map[string][]string{
		`{"status":"running",` + start + `,"endedAt":null,"error":null,"own":1}`:    nil,
		`{"status":"canceled",` + start + `,` + end + `}`:                           nil,
		`{"status":"canceled",` + start + `}`:                                       {"endedAt"},
		`{"state":"done",` + start + `,` + end + `}`:                                {"status"},
		`{"status":"done","startedAt":1788000000,"endedAt":1788000000009000}`:       {"startedAt", "endedAt"},
		`{"status":"waiting","startedAt":"2026-08-29T10:40:00Z","wakeAt":"soon"}`:   {"startedAt", "wakeAt"},
		`{"status":"running",` + start + `,"error":{},"labels":[],"parentSeq":"1"}`: {"error", "labels", "parentSeq"},
		`{"status":7,"status":"running","startedAt":"noon",` + start + `}`:          nil,
		`{}`: {"status", "startedAt"},
	} {
		assert.Equal(t, want, wire.MalformedFields(wire.RunKey("a"), []byte(entry)), entry)
	}
	node := []byte(`{"status":"done","attempt":0,` + start + `}`)
	assert.Equal(t, []string{"state", "attempt"}, wire.MalformedFields(wire.Key{ExecutionID: "a", Seq: 1}, node))
}

func TestFaultsAreTheWorkersToWrite(t *testing.T) {
	run := wire.ReadRun("a", []byte(`{"status":"canceled","damaged":true,"malformed":3,"refused":"x"}`))
	assert.Equal(t, wire.Cancelled, run.Status)
	assertSurvives(t, run, `{"id":"a","status":"canceled"}`)

	run.Faults = wire.Faults{Refused: wire.ReasonBadEntry, Malformed: []string{"startedAt"}, Damaged: true}
	assertSurvives(t, run, `{"id":"a","status":"canceled","refused":"bad_entry","malformed":["startedAt"],"damaged":true}`)
}

func TestOfANameGivenTwiceTheLastCounts(t *testing.T) {
	entry := []byte(`{"state":"running","own":1,"st\u0061te":"failed"}`)
	assert.Equal(t, wire.Failed, wire.ReadRow(wire.Key{}, entry).State)
	var fields []string
	for name, value := range wire.Fields(entry) {
		fields = append(fields, name+"="+string(value))
	}
	assert.Equal(t, []string{"own=1", `state="failed"`}, fields)
}
