package client

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A recorderRig has real servers and no worker, so what a Recorder writes stays to be looked at.
type recorderRig struct {
	t      *testing.T
	nats   *testenv.NATS
	valkey *testenv.Valkey
	kv     valkey.Client
	client *Client
}

func newRecorderRig(t *testing.T, changes ...func(*server.Options)) *recorderRig {
	r := &recorderRig{t: t, nats: testenv.StartNATS(t, changes...), valkey: testenv.StartValkey(t)}
	r.kv = r.valkey.Connect()
	var err error
	r.client, err = New(testenv.Connect(t, r.nats.URL))
	require.NoError(t, err)
	r.createStream(0)
	return r
}

func (r *recorderRig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	r.t.Cleanup(cancel)
	return ctx
}

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (r *recorderRig) createStream(partition int) {
	_, err := r.client.js.CreateStream(r.ctx(), jetstream.StreamConfig{Name: wire.LogStream(partition), Subjects: []string{wire.LogSubject(partition)}})
	require.NoError(r.t, err)
}

func (r *recorderRig) recorder(config RecorderConfig) *Recorder {
	if config.Valkey.InitAddress == nil {
		config.Valkey.InitAddress = []string{r.valkey.Addr}
	}
	recorder, err := r.client.NewRecorder(config)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		_ = recorder.Close(endedContext())
		testenv.Receive(r.t, recorder.disconnected)
	})
	return recorder
}

func (r *recorderRig) flush(recorder *Recorder) {
	r.t.Helper()
	require.NoError(r.t, recorder.Flush(r.ctx()))
}

// value is what Valkey holds for a run or node.
func (r *recorderRig) value(id string, seq int) (value string) {
	r.t.Helper()
	testenv.Eventually(r.t, func() (err error) {
		value, err = r.kv.Do(r.ctx(), r.kv.B().Get().Key(wire.Key{ExecutionID: id, Seq: seq}.String()).Build()).ToString()
		require.False(r.t, valkey.IsValkeyNil(err), "no entry %d of %s", seq, id)
		return err
	})
	require.True(r.t, json.Valid([]byte(value)))
	return value
}

// announced lists the keys in a partition's stream, in order. It passes over a message that repeats
// the one before, as a late confirmation causes.
func (r *recorderRig) announced(partition int) (keys []string) {
	r.t.Helper()
	stream, err := r.client.js.Stream(r.ctx(), wire.LogStream(partition))
	require.NoError(r.t, err)
	var last []byte
	for seq := range stream.CachedInfo().State.LastSeq {
		msg, err := stream.GetMsg(r.ctx(), seq+1)
		require.NoError(r.t, err)
		require.Empty(r.t, msg.Header.Get(jetstream.MsgIDHeader))
		var announcement wire.Announcement
		require.NoError(r.t, wire.Decode(msg.Data, &announcement))
		if !bytes.Equal(msg.Data, last) {
			keys, last = append(keys, announcement.Keys...), msg.Data
		}
	}
	return keys
}

// recorderErrors returns an OnError, and a function that waits until it is told of an error with this text.
func (r *recorderRig) recorderErrors() (onError func(error), await func(text string)) {
	errs := make(chan error, 1000)
	return func(err error) { errs <- err }, func(text string) {
		r.t.Helper()
		for err := testenv.Receive(r.t, errs); !strings.Contains(err.Error(), text); err = testenv.Receive(r.t, errs) {
			r.t.Log("another error:", err)
		}
	}
}
