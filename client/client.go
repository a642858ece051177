// Package client is the Go API of rp-dag: the Recorder that a runtime logs with, its trigger cache,
// and typed commands and queries. It needs only a NATS connection and, for some parts, Valkey.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/rp-dag/rp-dag/client/wire"
)

// DefaultTimeout bounds a call whose context has no deadline.
const DefaultTimeout = 30 * time.Second

// A Client sends commands and queries over a NATS connection. It is safe for concurrent use.
type Client struct {
	nc *nats.Conn
	js jetstream.JetStream
	// queryTimeout, if set, bounds each query, whatever its context allows.
	queryTimeout time.Duration
}

// New returns a Client on nc, which stays the caller's to close.
func New(nc *nats.Conn) (*Client, error) { return NewWithDomain(nc, "") }

// NewWithDomain is New for streams in a JetStream domain, which the worker's --nats-domain names. A program
// needs it where it connects to a leaf node, and the streams are beyond that. An empty domain is the server's own.
func NewWithDomain(nc *nats.Conn, domain string) (*Client, error) {
	js, err := jetstream.New(nc)
	if domain != "" {
		js, err = jetstream.NewWithDomain(nc, domain)
	}
	if err != nil {
		return nil, err
	}
	return &Client{nc: nc, js: js}, nil
}

// WithQueryTimeout returns a Client on the same connection that waits at most d for each reply.
// Use it with calls that fetch many pages, where a context would bound them all together.
func (c *Client) WithQueryTimeout(d time.Duration) *Client {
	bounded := *c
	bounded.queryTimeout = d
	return &bounded
}

// Ask runs a query. The worker's refusals, and the absence of a worker, are a *wire.Error.
func Ask[Req, Reply any](ctx context.Context, c *Client, q wire.Query[Req, Reply], req Req) (Reply, error) {
	var reply Reply
	err := c.Request(ctx, wire.QueryPrefix+q.Name, req, &reply)
	return reply, err
}

// Request is Ask without types. Pass a *json.RawMessage as reply to get the body as it came.
func (c *Client) Request(ctx context.Context, subject string, req, reply any) error {
	body, err := wire.Encode(req)
	if err != nil {
		return err
	}
	if c.queryTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.queryTimeout)
		defer cancel()
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	msg, err := c.nc.RequestMsgWithContext(ctx, c.queryMessage(ctx, subject, body))
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return wire.Errorf(wire.Unavailable, "no rp-dag worker answers on %s", subject)
	case errors.Is(err, nats.ErrMaxPayload):
		return c.tooLarge(body)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer in time on %s: %w", subject, err)
	case err != nil:
		return fmt.Errorf("%s: %w", subject, err)
	}
	if code := msg.Header.Get(micro.ErrorCodeHeader); code != "" {
		failed := wire.ErrorReply{Error: &wire.Error{Code: wire.Code(code)}}
		if err := json.Unmarshal(msg.Data, &failed); err != nil || failed.Error == nil {
			return wire.Errorf(wire.Internal, "%s: %s", subject, msg.Header.Get(micro.ErrorHeader))
		}
		return failed.Error
	}
	return json.Unmarshal(msg.Data, reply)
}

// queryMessage tells the worker how long the caller waits, so that it drops a query that nobody awaits.
func (c *Client) queryMessage(ctx context.Context, subject string, body []byte) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Data: body}
	// A connection takes no headers until it has first reached a server.
	if deadline, ok := ctx.Deadline(); ok && c.nc.HeadersSupported() {
		ms := time.Until(deadline).Milliseconds() + 1
		msg.Header = nats.Header{wire.HeaderTimeout: {strconv.FormatInt(ms, 10)}}
	}
	return msg
}

func (c *Client) tooLarge(body []byte) error {
	return wire.Errorf(wire.TooLarge, "the message has %d bytes and the NATS server takes %d", len(body), c.nc.MaxPayload())
}

func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, DefaultTimeout)
}
