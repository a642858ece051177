package client

import (
	"encoding/json"
	"fmt"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
)

// hide masks a payload by name and then gives it to Redact. If Redact fails, the payload is left out, and nothing
// of the failure is recorded: it may quote the payload.
func (r *Recorder) hide(field string, payload []byte) []byte {
	if r.config.Mask.Hides(field) {
		return wire.AppendJSONString(nil, mask.Text)
	}
	payload = r.config.Mask.Fields(payload)
	if r.config.Redact == nil {
		return payload
	}
	redacted, ok := r.redact(field, payload)
	if !ok {
		return r.omit("Redact panicked or returned no JSON")
	}
	return redacted
}

func (r *Recorder) redact(field string, value []byte) (redacted []byte, ok bool) {
	defer func() { _ = recover() }()
	// Encoding checks the JSON, puts it on one line, and copies it out of the hook's hands.
	redacted, err := wire.Encode(r.config.Redact(field, value))
	return redacted, err == nil
}

// errorText is what an entry says of an error.
func (r *Recorder) errorText(err error) string {
	if err == nil {
		return ""
	}
	// Unlike err.Error, Sprint survives a nil pointer inside the interface.
	text := fmt.Sprint(err)
	if r.config.Redact != nil {
		redacted, ok := r.redact("error", wire.AppendJSONString(nil, text))
		text = mask.Text
		if ok {
			// Anything but a string leaves the text masked.
			_ = json.Unmarshal(redacted, &text)
		}
	}
	return wire.ClipMiddle(text, maxErrorBytes)
}
