package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
)

// ErrQueued means that the stream has stored the command but no worker answered in time.
// The command will take effect, in order, when a worker runs.
var ErrQueued = errors.New("queued: the stream has the command, but no worker has answered yet")

const (
	firstResend    = time.Second
	publishTimeout = 2 * time.Second
	publishRetry   = 250 * time.Millisecond
)

// A Message is a pointer to a command's body.
type Message interface {
	EnsureRequestID(id string) string
}

// Send publishes a command and waits for its outcome, resending the same requestId until it has one.
// A refusal is a *wire.Error. When ctx ends first, the error is ErrQueued if the stream took the
// command, and unavailable if it never confirmed that.
func Send[Req, Outcome any, P interface {
	*Req
	Message
}](ctx context.Context, c *Client, cmd wire.Command[Req, Outcome], req Req) (Outcome, error) {
	var outcome Outcome
	err := c.Submit(ctx, cmd.Subject, P(&req), &outcome)
	return outcome, err
}

// Submit is Send without types.
func (c *Client) Submit(ctx context.Context, subject string, req Message, outcome any) error {
	return c.submit(ctx, subject, req, outcome, "")
}

// SubmitOnce is Submit for a caller to whom ErrQueued will do. The stream gets one copy of the command however
// long the worker takes, so an outcome that is lost on its way is not asked for again.
func (c *Client) SubmitOnce(ctx context.Context, subject string, req Message, outcome any) error {
	return c.submit(ctx, subject, req, outcome, rand.Text())
}

// submit resends until it has an outcome. Given a messageID, it stops once the stream has confirmed a copy, and
// the stream drops any other.
func (c *Client) submit(ctx context.Context, subject string, req Message, outcome any, messageID string) error {
	id := req.EnsureRequestID(rand.Text())
	if err := wire.CheckRequestID(id); err != nil {
		return err
	}
	body, err := wire.Encode(req)
	if err != nil {
		return err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	sub, err := c.nc.SubscribeSync(wire.ResultPrefix + id)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()

	var unanswered error
	for resend := firstResend; ; {
		wait := publishRetry
		err := c.publish(ctx, subject, body, jetstream.WithMsgID(messageID))
		switch {
		case err == nil && messageID != "":
			unanswered, wait = ErrQueued, math.MaxInt64
		case err == nil:
			unanswered, wait = ErrQueued, resend
			resend *= 2
		case errors.Is(err, nats.ErrMaxPayload):
			return c.tooLarge(body)
		case errors.Is(unanswered, ErrQueued):
			// The stream has an earlier copy, whatever became of this one.
		case unanswered == nil || ctx.Err() == nil:
			// An attempt that ctx cut short says less about the cause than the one before it.
			unanswered = wire.Errorf(wire.Unavailable, "no stream confirmed the command on %s: %v", subject, err)
		}
		if msg := nextWithin(ctx, sub, wait); msg != nil {
			return decodeOutcome(msg.Data, outcome)
		}
		if ctx.Err() != nil || !sub.IsValid() {
			return unanswered
		}
	}
}

// publish sets no Nats-Msg-Id by itself: the stream would drop a resend, and no outcome would follow it.
func (c *Client) publish(ctx context.Context, subject string, body []byte, options ...jetstream.PublishOpt) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	_, err := c.js.Publish(ctx, subject, body, options...)
	return err
}

func nextWithin(ctx context.Context, sub *nats.Subscription, wait time.Duration) *nats.Msg {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	msg, err := sub.NextMsgWithContext(ctx)
	// A subscription that NATS has refused can fail at once, which must not hasten the resends.
	if err != nil && sub.IsValid() {
		<-ctx.Done()
	}
	return msg
}

func decodeOutcome(data []byte, outcome any) error {
	var result wire.Result
	if err := json.Unmarshal(data, &result); err != nil {
		return fmt.Errorf("read the outcome: %w", err)
	}
	if result.Error != nil {
		return result.Error
	}
	return json.Unmarshal(data, outcome)
}
