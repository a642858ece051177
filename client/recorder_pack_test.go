package client

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// packingRecorder has heard once that packs are taken.
func (r *recorderRig) packingRecorder(config RecorderConfig) *Recorder {
	sub, err := r.client.nc.Subscribe(wire.QueryPrefix+wire.GetLogIntake.Name, func(msg *nats.Msg) {
		_ = msg.Respond([]byte(`{"packs":true}`))
	})
	require.NoError(r.t, err)
	recorder := r.recorder(config)
	testenv.Eventually(r.t, func() error {
		if !recorder.Stats().Packing {
			return errors.New("it writes single keys")
		}
		return nil
	})
	require.NoError(r.t, sub.Unsubscribe())
	return recorder
}

func TestRecorderWritesEachPackOnceThroughARefusal(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	onError, awaitError := r.recorderErrors()
	recorder := r.packingRecorder(RecorderConfig{OnError: onError})
	r.valkey.Command("CONFIG", "SET", "maxmemory", "1")
	run := recorder.Start("w.js", RunOptions{ID: "a \"run\"\n"})
	want := []string{wire.RunKey(run.ID()).String()}
	awaitError("OOM")
	// With its escapes each name is six times as long as the queue reckons.
	for i, size := range []int{10, packBytes / 3, packBytes / 3, packBytes / 3, 3 * packBytes, 10} {
		run.Open(strings.Repeat("\x00", 4000), nil).Close(strings.Repeat("x", size), nil)
		want = append(want, wire.Key{ExecutionID: run.ID(), Seq: i + 1}.String())
	}
	r.valkey.Command("CONFIG", "SET", "maxmemory", "0")
	r.flush(recorder)

	var got []string
	packs := r.announced(0)
	for _, key := range packs {
		require.True(t, wire.IsPackKey(key), key)
		for line := range wire.PackLines(r.valkey.Command("GET", key)) {
			parsed, _ := wire.ParseKey(line.Key)
			require.Empty(t, wire.MalformedFields(parsed, []byte(line.Entry)))
			if len(got) == 0 || got[len(got)-1] != line.Key {
				got = append(got, line.Key)
			}
		}
	}
	require.Equal(t, want, got)
	held, err := r.kv.Do(r.ctx(), r.kv.B().Keys().Pattern("*").Build()).AsStrSlice()
	require.NoError(t, err)
	require.ElementsMatch(t, packs, held)
}

func TestRecorderGoesBackToSingleKeysWhenNoWorkerSaysThatItTakesPacks(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	recorder := r.packingRecorder(RecorderConfig{})
	run := recorder.Start("w.js", RunOptions{})
	r.flush(recorder)
	recorder.packsUntil.Store(new(time.Now()))
	run.Close(nil)
	r.flush(recorder)
	announced := r.announced(0)
	require.True(t, wire.IsPackKey(announced[0]))
	require.Equal(t, []string{wire.RunKey(run.ID()).String()}, announced[1:])
	require.Contains(t, r.value(run.ID(), wire.RunSeq), wire.Done)
}
