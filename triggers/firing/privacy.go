package firing

import (
	"bytes"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/triggers/condition"
)

func (e *Engine) maskedHeader(header nats.Header) (masked nats.Header) {
	for name, values := range header {
		if masked == nil {
			masked = nats.Header{}
		}
		if e.config.Mask.Hides(name) {
			masked[name] = []string{mask.Text}
			continue
		}
		for _, value := range values {
			masked.Add(name, string(e.config.Mask.InText([]byte(value))))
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
