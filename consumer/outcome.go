package consumer

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// maxRejectKeys is how many failed keys a reject lists.
const maxRejectKeys = 10

type outcome struct {
	requestID string
	body      []byte
}

// Each calls apply for the messages that the batch completes, in order; i counts them from zero. It
// passes over a message whose requestId is invalid or was answered before.
//
// apply returns the message's outcome. A *wire.Error refuses the message, and apply must then have
// changed nothing for it. Any other error abandons the transaction.
func (tx *Tx) Each(apply func(i int, m *Message) (any, error)) error {
	for i, m := range tx.messages {
		id, err := RequestID(m.Data)
		if id != "" && tx.config.RememberOutcomes {
			if first := store.Outcome(tx.Tx, id); first != nil {
				tx.outcomes = append(tx.outcomes, outcome{id, bytes.Clone(first)})
				continue
			}
		}
		var result any
		if err == nil {
			result, err = apply(i, m)
		}
		if refusal, ok := errors.AsType[*wire.Error](err); ok {
			result, err = wire.Result{Error: refusal}, tx.Reject(m, string(refusal.Code)+": "+refusal.Message, nil, 0)
		}
		if err != nil {
			return err
		}
		if id != "" && !m.Repeat {
			if err := tx.answer(id, result); err != nil {
				return err
			}
		}
	}
	return nil
}

func (tx *Tx) answer(requestID string, result any) error {
	body, err := wire.Encode(result)
	if err != nil {
		return err
	}
	tx.outcomes = append(tx.outcomes, outcome{requestID, body})
	if !tx.config.RememberOutcomes {
		return nil
	}
	return store.RememberOutcome(tx.Tx, requestID, body)
}

// Reject lists a message for operators to see. Each does so for a refused message; a feed does for
// one that took effect but for some of its keys, of which it gives the first and the number.
func (tx *Tx) Reject(m *Message, reason string, keys []wire.Failure, keyCount int) error {
	if m.Repeat {
		return nil
	}
	tx.rejected++
	return store.AddReject(tx.Tx, wire.Reject{
		Stream:   tx.config.Stream,
		Sequence: m.Sequence,
		Time:     m.Time.UTC(),
		Subject:  m.Subject,
		Reason:   reason,
		Keys:     keys[:min(len(keys), maxRejectKeys)],
		KeyCount: keyCount,
		About:    about(m.Data),
	})
}

// about is the dictionary or the trigger that a command names, as far as its body can be read.
func about(body []byte) string {
	named := gjson.GetManyBytes(body, "bundle", "dictionary", "id", "trigger", "name")
	bundle, name := named[0].Str, cmp.Or(named[1].Str, named[2].Str, named[3].Str, named[4].Str)
	if bundle != "" {
		name = bundle + "/" + name
	}
	return wire.Clip(name, 300)
}

// RequestID returns a message's requestId, which may be absent, or a bad_request.
func RequestID(body []byte) (string, error) {
	// The opening quote is left out: the search would stop at each one in the body.
	if !bytes.Contains(body, []byte(`requestId"`)) {
		return "", nil
	}
	id := gjson.GetBytes(body, "requestId")
	if id.Type == gjson.Null {
		return "", nil
	}
	if err := wire.CheckRequestID(id.Str); err != nil {
		return "", err
	}
	return id.Str, nil
}
