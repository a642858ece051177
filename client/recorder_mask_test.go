package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
)

func TestRecorderMasksBeforeValkey(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	// record returns the labels, params, input, result and error that reach Valkey.
	record := func(id string, config RecorderConfig) string {
		rec := r.recorder(config)
		run := rec.Start("wf.js", RunOptions{ID: id, Labels: map[string]string{"token": "t"}, Params: json.RawMessage(`{"api_key":1}`)})
		run.Open("pay", []map[string]string{{"Password": "p"}}).Close("card 4242", errors.New("card 4242 declined"))
		r.flush(rec)
		return gjson.Get(r.value(id, wire.RunSeq), "[labels,params]").Raw + gjson.Get(r.value(id, 1), "[input,result,error]").Raw
	}
	const masked = `[{"token":"[masked]"},{"api_key":"[masked]"}][[{"Password":"[masked]"}],`
	require.Equal(t, masked+`"card 4242","card 4242 declined"]`, record("default", RecorderConfig{}))
	require.Equal(t, `[{"token":"t"},{"api_key":1}][[{"Password":"p"}],"card 4242","card 4242 declined"]`,
		record("off", RecorderConfig{Mask: mask.Off()}))

	redacted := record("hook", RecorderConfig{Redact: func(field string, value json.RawMessage) json.RawMessage {
		return bytes.ReplaceAll(value, []byte("4242"), []byte("in "+field))
	}})
	require.Equal(t, masked+`"card in result","card in error declined"]`, redacted)

	const omitted = `{"notRecorded":"Redact panicked or returned no JSON"}`
	for id, broken := range map[string]func(string, json.RawMessage) json.RawMessage{
		"panics":  func(_ string, value json.RawMessage) json.RawMessage { panic(string(value)) },
		"no JSON": func(_ string, value json.RawMessage) json.RawMessage { return value[1:] },
	} {
		require.Equal(t, `[{"token":"[masked]"},`+omitted+`][`+omitted+`,`+omitted+`,"[masked]"]`, record(id, RecorderConfig{Redact: broken}))
	}
}
