package firing

import (
	"bytes"

	"github.com/nats-io/nats.go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers/condition"
)

const reasonErased = "its event was erased"

// Erase carries out wire.EraseFirings. The records stay, so that a firing is still known to have happened.
func (e *Engine) Erase(tx *bolt.Tx, req *wire.FiringErasure) (wire.FiringErasureOutcome, error) {
	outcome := wire.FiringErasureOutcome{Result: wire.Accepted}
	for _, id := range req.IDs {
		r, _ := getRecord(tx, id)
		if r == nil || r.reason == reasonErased {
			continue
		}
		if r.isOpen() {
			r.phase = skipped
		}
		r.event, r.reason = event{}, reasonErased
		if err := e.putRecords(tx, r); err != nil {
			return outcome, err
		}
		outcome.Erased++
	}
	return outcome, nil
}

func (e *Engine) maskedHeader(header nats.Header) (masked nats.Header) {
	for name, values := range header {
		if masked == nil {
			masked = nats.Header{}
		}
		if masked[name] = values; e.config.Mask.Hides(name) {
			masked[name] = []string{mask.Text}
		}
	}
	return masked
}

// explainError says why a condition failed, without a secret. CEL quotes values in its errors, so the text is that
// of another try on masked copies.
func (e *Engine) explainError(v *version, ev *condition.Event) string {
	masked := *v
	if params := e.config.Mask.JSON(v.Params); !bytes.Equal(params, v.Params) {
		masked.params = condition.NewParams(params)
	}
	cause, reason := masked.judge(&condition.Event{Subject: ev.Subject, Header: e.maskedHeader(ev.Header), Body: e.config.Mask.JSON(ev.Body)})
	if cause != conditionFailed {
		return "error in the condition, which involves a masked value"
	}
	return reason
}
