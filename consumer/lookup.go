package consumer

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxUndeliverable bounds what one session reads by sequence before its deliveries begin.
const maxUndeliverable = 256

// A storedMessage is a message as the stream keeps it.
type storedMessage struct {
	Subject  string    `json:"subject"`
	Sequence uint64    `json:"seq"`
	Header   []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

// messageFrom returns the first message at or after a sequence, or nil. Stream.GetMsg would fail for
// good on one whose sender wrote a malformed header.
func (c *Consumer) messageFrom(ctx context.Context, sequence uint64) (*storedMessage, error) {
	var reply struct {
		Message *storedMessage      `json:"message"`
		Error   *jetstream.APIError `json:"error"`
	}
	msg, err := c.config.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+c.config.Stream,
		fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">"}`, sequence))
	if err == nil {
		err = json.Unmarshal(msg.Data, &reply)
	}
	if reply.Error != nil && reply.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
		err = reply.Error
	}
	if err != nil {
		return nil, fmt.Errorf("read message %d: %w", sequence, err)
	}
	return reply.Message, nil
}

// readUndeliverable takes the messages after a sequence that have no body and a header named Status, and
// returns the sequence of the last. The client library takes such a message for a notice of the
// server's and never hands it over. That ends the session, and would end each later one as well.
func (s *session) readUndeliverable(ctx context.Context, after uint64) (uint64, error) {
	for after < s.tail && len(s.undeliverable) < maxUndeliverable {
		msg, err := s.messageFrom(ctx, after+1)
		if msg == nil || len(msg.Data) > 0 || len(msg.Header) == 0 {
			return after, err
		}
		if header, _ := nats.DecodeHeadersMsg(msg.Header); header.Get("Status") == "" {
			break
		}
		after = msg.Sequence
		s.undeliverable = append(s.undeliverable, &Message{
			Subject: msg.Subject, Sequence: after, Time: msg.Time, Repeat: after <= s.start.Sequence,
		})
	}
	return after, nil
}
