// Package valkeyconn connects to Valkey or Redis, whenever it comes up, and watches its health.
package valkeyconn

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/health"
)

const (
	pingEvery   = 500 * time.Millisecond
	pingTimeout = 3 * time.Second
)

// A Conn is a connection to Valkey that need not exist yet. It is safe for concurrent use.
type Conn struct {
	usual, bounded lazyClient
	embedded       *embedded
	health         *health.Monitor
	pinged         atomic.Bool
}

// A lazyClient connects on first use.
type lazyClient struct {
	option valkey.ClientOption
	mu     sync.Mutex
	client valkey.Client
}

// New checks the URL and connects to nothing. The URL "embedded" starts an in-process stand-in.
func New(url string, credentials Credentials, log zerolog.Logger) (*Conn, error) {
	c := &Conn{health: health.NewMonitor(log, "reaching Valkey")}
	var err error
	if url == Embedded {
		if c.embedded, err = startEmbedded(); err != nil {
			return nil, err
		}
		url = "valkey://" + c.embedded.Addr()
		credentials = Credentials{}
	}
	if c.usual.option, err = Options(url, credentials); err != nil {
		return nil, err
	}
	// The stand-in answers CLUSTER SLOTS and would pass for a cluster.
	c.usual.option.ForceSingleClient = c.embedded != nil
	c.bounded.option = bounded(c.usual.option)
	return c, nil
}

// Addr is where Valkey is expected, without credentials.
func (c *Conn) Addr() string { return c.usual.option.InitAddress[0] }

// Client returns the connection, and makes it on first use. Give each call on it a deadline.
func (c *Conn) Client() (valkey.Client, error) { return c.usual.get() }

// Bounded is like Client, but a reply over ReplyBytes breaks its connection before it takes any memory.
func (c *Conn) Bounded() (valkey.Client, error) { return c.bounded.get() }

// CloseBounded ends the connections of the Bounded client, each as soon as it is idle. It does not
// wait, since a silent server takes a second for each. Bounded then makes a new client.
func (c *Conn) CloseBounded() {
	c.bounded.mu.Lock()
	defer c.bounded.mu.Unlock()
	if c.bounded.client != nil {
		go c.bounded.client.Close()
		c.bounded.client = nil
	}
}

func (c *lazyClient) get() (valkey.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client == nil {
		client, err := valkey.NewClient(c.option)
		if err != nil {
			if c.option.ForceSingleClient && client != nil {
				client.Close()
			}
			return nil, fmt.Errorf("valkey at %s: %w", c.option.InitAddress[0], err)
		}
		c.client = client
	}
	return c.client, nil
}

// Watch pings Valkey until ctx ends, and so keeps Err current.
func (c *Conn) Watch(ctx context.Context) {
	for {
		err := c.ping(ctx)
		if ctx.Err() != nil {
			return
		}
		c.health.Report(err)
		c.pinged.Store(true)
		if health.Pause(ctx, pingEvery) != nil {
			return
		}
	}
}

func (c *Conn) ping(ctx context.Context) error {
	client, err := c.Client()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := client.Do(ctx, client.B().Ping().Build()).Error(); err != nil {
		return fmt.Errorf("valkey at %s: %w", c.Addr(), err)
	}
	return nil
}

// Err says why Valkey did not answer the latest ping, or is nil.
func (c *Conn) Err() error {
	if !c.pinged.Load() {
		return fmt.Errorf("valkey at %s: connecting", c.Addr())
	}
	return c.health.Err()
}

// Close ends the connection, and the stand-in if there is one.
func (c *Conn) Close() {
	c.CloseBounded()
	c.usual.mu.Lock()
	defer c.usual.mu.Unlock()
	if c.usual.client != nil {
		c.usual.client.Close()
	}
	if c.embedded != nil {
		c.embedded.stop()
	}
}
