package valkeyconn

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/valkey-io/valkey-go"
)

// ReplyBytes is the most that the strings of one reply to the Bounded client may hold.
const ReplyBytes = 6 << 20

// ErrReplyTooLarge ends a connection of the Bounded client.
var ErrReplyTooLarge = errors.New("the reply is too large")

// bounded returns the options of a client for many dedicated connections with replies up to ReplyBytes.
func bounded(option valkey.ClientOption) valkey.ClientOption {
	option.PipelineMultiplex, option.RingScaleEachConn = -1, 2
	option.ReadBufferEachConn, option.WriteBufferEachConn = 128<<10, 128<<10
	option.BlockingPoolCleanup, option.BlockingPoolMinSize = time.Minute, 2
	dial := option.DialCtxFn
	if dial == nil {
		dial = dialTCP
	}
	option.DialCtxFn = func(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
		conn, err := dial(ctx, addr, dialer, config)
		if err != nil {
			return nil, err
		}
		return &boundedConn{Conn: conn}, nil
	}
	return option
}

func dialTCP(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	if config != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", addr)
	}
	return dialer.DialContext(ctx, "tcp", addr)
}

// A boundedConn adds up the lengths that a reply declares. It fails before the client library sees
// the one that is too much, since the library allocates whatever is declared.
type boundedConn struct {
	net.Conn
	// kind is the first byte of the line being read, and number its digits so far.
	kind   byte
	number int
	// skip is what is left of the current string, and total the strings of the reply so far.
	skip, total int
}

func (c *boundedConn) Read(p []byte) (int, error) {
	if c.total > ReplyBytes {
		return 0, ErrReplyTooLarge
	}
	n, err := c.Conn.Read(p)
	for at := c.skip; at < n; at++ {
		switch b := p[at]; {
		case c.kind == 0:
			c.kind, c.number = b, 0
		case b == '-':
			c.kind = b // a null, which has no string
		case b >= '0' && b <= '9':
			c.number = 10*c.number + int(b-'0')
		case b != '\n':
		case c.kind == '$':
			if c.total += c.number; c.total > ReplyBytes {
				return 0, ErrReplyTooLarge
			}
			at += c.number + len("\r\n")
			c.kind, c.skip = 0, at+1
		case c.kind == '*' || c.kind == '>':
			c.kind, c.total = 0, 0
		default:
			c.kind = 0
		}
	}
	c.skip = max(0, c.skip-n)
	return n, err
}
