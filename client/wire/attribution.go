package wire

// These bounds let a history entry fit one reply together with what it describes.
const (
	maxActorBytes  = 1 << 10
	maxReasonBytes = 16 << 10
)

// Check returns a bad_request if the actor or the reason is too long for a history.
func (by Attribution) Check() error {
	const tooLong = "field %q has %d bytes and may have %d"
	if len(by.Actor) > maxActorBytes {
		return Errorf(BadRequest, tooLong, "actor", len(by.Actor), maxActorBytes)
	}
	if len(by.Reason) > maxReasonBytes {
		return Errorf(BadRequest, tooLong, "reason", len(by.Reason), maxReasonBytes)
	}
	return nil
}
