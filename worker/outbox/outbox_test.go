package outbox

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// withoutBus opens an outbox whose bus is down.
func withoutBus(t *testing.T, dir string) *Outbox {
	db, err := store.Open(dir, Format)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	o, err := New(Config{
		DB: db, Log: zerolog.Nop(),
		BusErr:     func() error { return errors.New("nats: not connected") },
		MaxMessage: func() int { return 1 << 20 },
		Validate:   func(string, []byte) error { return nil },
	})
	require.NoError(t, err)
	return o
}

func submit(t *testing.T, o *Outbox, body string) error {
	_, err := o.Submit(t.Context(), wire.UpdateTrigger.Subject, []byte(body))
	return err
}

func requireQueued(t *testing.T, err error) {
	t.Helper()
	var queued *Queued
	require.ErrorAs(t, err, &queued)
}

func TestAFullOutboxRefusesAndKeepsItsOrderAcrossARestart(t *testing.T) {
	dir := t.TempDir()
	o := withoutBus(t, dir)
	for i := range MaxEdits {
		requireQueued(t, submit(t, o, fmt.Sprintf(`{"requestId":"r%d"}`, i)))
	}
	require.NoError(t, o.DB.Close())

	o = withoutBus(t, dir)
	require.ErrorContains(t, submit(t, o, `{}`), "the outbox is full")
	requireQueued(t, submit(t, o, `{"requestId":"r7"}`))
	contents, err := o.Contents()
	require.NoError(t, err)
	require.Len(t, contents.Items, MaxEdits)
	for i, c := range contents.Items {
		require.Equal(t, fmt.Sprint("r", i), c.RequestID)
	}
}

func TestTheOutboxIsBoundedInBytes(t *testing.T) {
	o := withoutBus(t, t.TempDir())
	sized := func(n int) string { return `{"name":"` + strings.Repeat("x", n) + `"}` }
	require.True(t, wire.HasCode(submit(t, o, sized(1<<20)), wire.TooLarge))
	for range MaxBytes >> 20 {
		requireQueued(t, submit(t, o, sized(1<<20-100)))
	}
	require.ErrorContains(t, submit(t, o, sized(1<<19)), "the outbox is full")
}

func TestACommandGainsOnlyARequestID(t *testing.T) {
	for body, rest := range map[string]string{
		`{"params":{"z":9007199254740993, "a":"<b>"},"requestId":null,"unknown":null}`: `,"params":{"z":9007199254740993,"a":"<b>"},"unknown":null`,

		`{"changes":[1],"changes":[]}`: `,"changes":[1],"changes":[]`,
		" {}":                          "",
		"":                             "",
	} {
		c, err := newCommand("s", []byte(body))
		require.NoError(t, err)
		require.Equal(t, `{"requestId":"`+c.RequestID+`"`+rest+`}`, string(c.Body))
	}

	for _, body := range []string{`{"requestId":7}`, `{"requestId":"a.>"}`, `[]`, `{"id":`} {
		_, err := newCommand("s", []byte(body))
		require.True(t, wire.HasCode(err, wire.BadRequest), body)
	}
}
