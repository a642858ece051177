package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
)

// maxUndeliverable bounds what one session looks up before its deliveries begin.
const maxUndeliverable = 256

// lookUp gives each the stream's messages from a start on, without their bodies, until it returns false.
//
// It reads through a consumer because the server's other way, STREAM.MSG.GET, always sends the body, and
// in base64. That can outgrow max_payload, for which a leaf node's link is cut for all its clients. The
// consumer takes the place of the feed's own, the only one that the worker must be permitted, so no
// session may be running.
func (c *Consumer) lookUp(
	ctx context.Context, stream jetstream.Stream, start jetstream.ConsumerConfig, each func(*Message) bool,
) error {
	start.HeadersOnly = true
	if _, err := c.resetConsumer(ctx, stream, start); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	// The client library's own calls take a message without a body for a notice, if it has a Status header.
	replies := make(chan *nats.Msg, 1)
	sub, err := c.config.Conn.ChanSubscribe(c.config.Conn.NewInbox(), replies)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	next := bus.APIPrefix(c.config.Domain) + "CONSUMER.MSG.NEXT." + c.config.Stream + "." + c.name()
	for {
		if err := c.config.Conn.PublishRequest(next, sub.Subject, []byte(`{"batch":1,"no_wait":true}`)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("look a message up: %w", ctx.Err())
		case reply := <-replies:
			m, err := lookedUp(reply)
			if m == nil || !each(m) {
				return err
			}
		}
	}
}

// lookedUp returns no message at the stream's end.
func lookedUp(reply *nats.Msg) (*Message, error) {
	if reply.Reply == "" {
		status := reply.Header.Get("Status")
		if status == "404" || status == "408" {
			return nil, nil
		}
		return nil, fmt.Errorf("look a message up: NATS answers %s %s", status, reply.Header.Get("Description"))
	}
	meta, err := reply.Metadata()
	if err != nil {
		return nil, err
	}
	return &Message{Subject: reply.Subject, Header: reply.Header, Sequence: meta.Sequence.Stream, Time: meta.Timestamp}, nil
}

func fromSequence(sequence uint64) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: sequence}
}

func fromTime(start time.Time) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &start}
}

// firstMessage returns the first message from a start on, or nil.
func (c *Consumer) firstMessage(
	ctx context.Context, stream jetstream.Stream, start jetstream.ConsumerConfig,
) (first *Message, err error) {
	err = c.lookUp(ctx, stream, start, func(m *Message) bool {
		first = m
		return false
	})
	return first, err
}

// timeOf returns when the stream stored a message, or zero if it does not hold that one.
func (c *Consumer) timeOf(ctx context.Context, stream jetstream.Stream, sequence uint64) (int64, error) {
	state := stream.CachedInfo().State
	if state.Msgs == 0 || sequence < state.FirstSeq || sequence > state.LastSeq {
		return 0, nil
	}
	m, err := c.firstMessage(ctx, stream, fromSequence(sequence))
	if m == nil || m.Sequence != sequence {
		return 0, err
	}
	return m.Time.UnixNano(), nil
}

// readUndeliverable takes the messages after a sequence that have no body and a header named Status, and
// returns the sequence of the last. The client library takes such a message for a notice of the
// server's and never hands it over. That ends the session, and would end each later one as well.
func (s *session) readUndeliverable(ctx context.Context, stream jetstream.Stream, after uint64) (uint64, error) {
	start := fromSequence(after + 1)
	start.FilterSubjects = s.subjects()
	err := s.lookUp(ctx, stream, start, func(m *Message) bool {
		// The server adds the body's size last, after any header of that name that the sender wrote.
		sizes := m.Header.Values(nats.MsgSize)
		if len(sizes) == 0 || sizes[len(sizes)-1] != "0" || m.Header.Get("Status") == "" {
			return false
		}
		m.Header.Del(nats.MsgSize)
		m.Repeat = m.Sequence <= s.start.Sequence
		after = m.Sequence
		s.undeliverable = append(s.undeliverable, m)
		return len(s.undeliverable) < maxUndeliverable
	})
	return after, err
}
