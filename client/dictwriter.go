package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// changeMessageBytes is where a message is cut, unless one change alone is larger.
	changeMessageBytes = 256 << 10
	// changeWindow is how many messages may wait for their outcome.
	changeWindow = 16
	changesEnd   = "]}"
)

// A ChangeWriter streams changes to one dictionary in bounded memory. It packs them into messages
// and sends each once the stream has stored the one before, without waiting for the worker, so they
// take effect once and in order. In the dictionary's history they are all one change. It is not safe
// for concurrent use.
//
// After an error, every call returns that error. ErrQueued means that the changes sent so far will
// take effect; those still buffered will not.
type ChangeWriter struct {
	// Timeout bounds each wait for the stream or the worker. It starts as DefaultTimeout.
	Timeout time.Duration

	client *Client
	// envelope is what its messages share.
	envelope wire.RecordChanges
	// head is the length of a message before its first change.
	head    int
	encoded []byte
	open    *changeMessage
	waiting []*changeMessage
	outcome wire.ChangesOutcome
	err     error
}

type changeMessage struct {
	// body lacks changesEnd.
	body      []byte
	head      int
	changes   int
	requestID string
	results   *nats.Subscription
}

// NewChangeWriter returns a writer that the caller must Close.
func (c *Client) NewChangeWriter(id wire.DictionaryID) *ChangeWriter {
	outcome := wire.ChangesOutcome{Result: wire.Accepted, Failed: []wire.Failure{}}
	// People type a change's id to revert it, so it is short.
	changeID := strings.ToLower(rand.Text()[:12])
	w := &ChangeWriter{Timeout: DefaultTimeout, client: c, outcome: outcome, envelope: wire.RecordChanges{
		ChangeID: changeID, Bundle: id.Bundle, Dictionary: id.Dictionary, Changes: []wire.Change{},
	}}
	w.Attribute(wire.Attribution{})
	return w
}

// Attribute says who makes the changes and why, for the history. Call it before the first Write.
func (w *ChangeWriter) Attribute(by wire.Attribution) {
	w.envelope.Attribution = by
	w.head = w.newMessage().head
}

// ChangeRecords sends any number of changes, in order, and adds up their outcomes.
func (c *Client) ChangeRecords(ctx context.Context, id wire.DictionaryID, changes ...wire.Change) (wire.ChangesOutcome, error) {
	w := c.NewChangeWriter(id)
	defer w.Close()
	for _, change := range changes {
		if err := w.Write(ctx, change); err != nil {
			return w.outcome, err
		}
	}
	return w.Flush(ctx)
}

// Write adds a change. One that Check refuses counts as failed and costs only itself.
func (w *ChangeWriter) Write(ctx context.Context, change wire.Change) error {
	if w.err != nil {
		return w.err
	}
	if err := w.encode(change); err != nil {
		w.add(wire.ChangesOutcome{FailedCount: 1, Failed: []wire.Failure{{Key: change.Key, Reason: err.Error()}}})
		return nil
	}
	if w.open != nil && len(w.open.body)+1+len(w.encoded) > min(changeMessageBytes, w.maxBody()) {
		w.err = w.send(ctx)
		if w.err != nil {
			return w.err
		}
	}
	if w.open == nil {
		w.open = w.newMessage()
	} else {
		w.open.body = append(w.open.body, ',')
	}
	w.open.body = append(w.open.body, w.encoded...)
	w.open.changes++
	return nil
}

// Check says why a change cannot be sent: it is not JSON, which would take its whole message with
// it, or it fits no message.
func (w *ChangeWriter) Check(change wire.Change) error { return w.encode(change) }

func (w *ChangeWriter) encode(change wire.Change) error {
	if !utf8.ValidString(change.Key) {
		return errors.New("the key is not UTF-8")
	}
	w.encoded = appendChange(w.encoded[:0], change)
	if room := w.maxBody() - w.head; len(w.encoded) > room {
		return fmt.Errorf("the change has %d bytes, and a message to this NATS server has room for %d", len(w.encoded), room)
	}
	// The size comes first: it bounds how deep this check recurses.
	if len(change.Data) > 0 && !gjson.ValidBytes(change.Data) {
		return fmt.Errorf("the data is not JSON: %w", json.Unmarshal(change.Data, new(any)))
	}
	return nil
}

func (w *ChangeWriter) maxBody() int { return int(w.client.nc.MaxPayload()) - len(changesEnd) }

// Flush waits until the worker has committed every change, and returns the sum of all outcomes so
// far. Valkey follows a moment later.
func (w *ChangeWriter) Flush(ctx context.Context) (wire.ChangesOutcome, error) {
	if w.err == nil && w.open != nil {
		w.err = w.send(ctx)
	}
	for w.err == nil && len(w.waiting) > 0 {
		w.err = w.collect(ctx)
	}
	return w.outcome, w.err
}

// Close stops listening for outcomes. It sends nothing.
func (w *ChangeWriter) Close() {
	for _, m := range w.waiting {
		_ = m.results.Unsubscribe()
	}
	w.open, w.waiting, w.err = nil, nil, errors.New("the change writer is closed")
}

func (w *ChangeWriter) newMessage() *changeMessage {
	w.envelope.RequestID = rand.Text()
	// Nothing here can fail to encode.
	empty, _ := wire.Encode(w.envelope)
	head := len(empty) - len(changesEnd)
	return &changeMessage{body: empty[:head], head: head, requestID: w.envelope.RequestID}
}

func (w *ChangeWriter) add(more wire.ChangesOutcome) {
	w.outcome.ChangeID = cmp.Or(more.ChangeID, w.outcome.ChangeID)
	w.outcome.Applied += more.Applied
	w.outcome.Stale += more.Stale
	w.outcome.FailedCount += more.FailedCount
	room := wire.MaxOutcomeList - len(w.outcome.Failed)
	w.outcome.Failed = append(w.outcome.Failed, more.Failed[:min(room, len(more.Failed))]...)
}

// send returns when the stream has the open message. The worker ignores a repeat of its requestId.
func (w *ChangeWriter) send(ctx context.Context) (err error) {
	m := w.open
	m.results, err = w.client.nc.SubscribeSync(wire.ResultPrefix + m.requestID)
	if err != nil {
		return err
	}
	w.open, w.waiting = nil, append(w.waiting, m)
	if err := w.store(ctx, append(m.body, changesEnd...)); err != nil {
		return err
	}
	if len(w.waiting) < changeWindow {
		return nil
	}
	return w.collect(ctx)
}

func (w *ChangeWriter) store(ctx context.Context, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	for {
		err := w.client.publish(ctx, wire.ChangeRecords.Subject, body)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(publishRetry):
		case <-ctx.Done():
			return wire.Errorf(wire.Unavailable, "no stream confirmed the changes on %s: %v", wire.ChangeRecords.Subject, err)
		}
	}
}

// collect waits for the oldest message's outcome. It asks again with the same requestId and no
// changes, which cannot overtake anything or fill the stream.
func (w *ChangeWriter) collect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	m := w.waiting[0]
	reply := nextWithin(ctx, m.results, firstResend)
	for wait := firstResend; reply == nil; wait *= 2 {
		if ctx.Err() != nil || !m.results.IsValid() {
			return ErrQueued
		}
		_ = w.client.publish(ctx, wire.ChangeRecords.Subject, append(m.body[:m.head:m.head], changesEnd...))
		reply = nextWithin(ctx, m.results, wait)
	}
	_ = m.results.Unsubscribe()
	w.waiting = w.waiting[1:]
	var outcome wire.ChangesOutcome
	if err := decodeOutcome(reply.Data, &outcome); err != nil {
		return err
	}
	if counted := outcome.Applied + outcome.Stale + outcome.FailedCount; counted != m.changes {
		return wire.Errorf(wire.Unavailable, "the worker accounts for %d of a message's %d changes; send them again", counted, m.changes)
	}
	w.add(outcome)
	return nil
}

func appendChange(out []byte, change wire.Change) []byte {
	out = wire.AppendJSONString(append(out, `{"key":`...), change.Key)
	if len(change.Data) > 0 {
		out = append(append(out, `,"data":`...), change.Data...)
	}
	if change.Delete {
		out = append(out, `,"delete":true`...)
	}
	if change.Version != nil {
		out = strconv.AppendInt(append(out, `,"version":`...), *change.Version, 10)
	}
	if change.IfStored != "" {
		out = wire.AppendJSONString(append(out, `,"ifStored":`...), change.IfStored)
	}
	return append(out, '}')
}
