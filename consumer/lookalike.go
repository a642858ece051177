package consumer

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
)

// maxLookalikes bounds what one session reads by sequence before its deliveries begin.
const maxLookalikes = 256

// readLookalikes takes the messages after a sequence that have no body and a header named Status, and
// returns the sequence of the last. The client library takes such a message for a notice of the
// server's and never hands it over. That ends the session, and would end each later one as well.
func (s *session) readLookalikes(ctx context.Context, stream jetstream.Stream, after uint64) uint64 {
	for after < stream.CachedInfo().State.LastSeq && len(s.lookalikes) < maxLookalikes {
		// After an error the message is left to the deliveries.
		msg, _ := messageFrom(ctx, stream, after+1)
		if msg == nil || len(msg.Data) > 0 || msg.Header.Get("Status") == "" {
			break
		}
		after = msg.Sequence
		s.lookalikes = append(s.lookalikes, &Message{Subject: msg.Subject, Sequence: after, Time: msg.Time, Repeat: after <= s.start.Sequence})
	}
	return after
}
