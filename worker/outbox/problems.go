package outbox

import "github.com/rp-dag/rp-dag/client/wire"

// UsualWait is how long edits may be on their way before that is a problem.
const UsualWait = patience

// Problems counts the edits that have not taken effect yet.
func (o *Outbox) Problems() []wire.Problem {
	waiting := o.Len()
	if waiting == 0 {
		return nil
	}
	cause := "trigger edits made over HTTP wait on the worker's disk"
	if err := o.health.Err(); err != nil {
		cause += ": " + err.Error()
	}
	return []wire.Problem{{
		Part: wire.PartTriggers, Code: "trigger_edits_queued", Cause: cause, Waiting: uint64(waiting), Unit: "edit",
		Remedy: "Bring NATS back. They then take effect in order.",
	}}
}
