// Package valkeyconn connects to Valkey or Redis, whenever it comes up, and watches its health.
package valkeyconn

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/health"
)

// A Conn is a connection to Valkey that need not exist yet. It is safe for concurrent use.
type Conn struct {
	usual, bounded lazyClient
	embedded       *embedded
	log            zerolog.Logger

	// What Watch has found.
	probed            atomic.Bool
	reaching, writing *health.Monitor
	memory            atomic.Pointer[Memory]
	memoryReader      MemoryReader
}

// New checks the URL and connects to nothing. The URL "embedded" starts an in-process stand-in.
func New(url string, credentials Credentials, log zerolog.Logger) (*Conn, error) {
	c := &Conn{
		log:      log,
		reaching: health.NewMonitor(log, "reaching Valkey"),
		writing:  health.NewMonitor(log, "writing to Valkey"),
	}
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

// named says which Valkey an error is from.
func (c *Conn) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("valkey at %s: %w", c.Addr(), err)
}

// Client returns the connection, and makes it on first use. Ask again for each round trip, since a
// failover replaces it, and give each call a deadline.
func (c *Conn) Client() (valkey.Client, error) {
	client, err := c.usual.get()
	return client, c.named(err)
}

// Bounded is like Client, but a reply over ReplyBytes breaks its connection before it takes any memory.
func (c *Conn) Bounded() (valkey.Client, error) {
	client, err := c.bounded.get()
	return client, c.named(err)
}

// CloseBounded ends the connections of the Bounded client. Bounded then makes a new one.
func (c *Conn) CloseBounded() { c.bounded.drop() }

// Close ends the connection, and the stand-in if there is one.
func (c *Conn) Close() {
	c.bounded.drop()
	if client := c.usual.take(); client != nil {
		client.Close()
	}
	if c.embedded != nil {
		c.embedded.stop()
	}
}

// A lazyClient connects on first use.
type lazyClient struct {
	option valkey.ClientOption
	mu     sync.Mutex
	client valkey.Client
}

func (c *lazyClient) get() (valkey.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	client, err := valkey.NewClient(c.option)
	if err == nil {
		c.client = client
		return client, nil
	}
	if c.option.ForceSingleClient && client != nil {
		client.Close()
	}
	if refusedWith(err, "NOAUTH") && c.option.Password != "" && !c.option.AlwaysRESP2 {
		// The password goes with HELLO. Where that is unknown, it is the next command that fails.
		return nil, fmt.Errorf("it does not take the password with HELLO; add ?protocol=2 to the URL (%w)", err)
	}
	return nil, err
}

func (c *lazyClient) take() valkey.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	client := c.client
	c.client = nil
	return client
}

// drop ends the connections, each as soon as it is idle. It does not wait, since a silent server takes
// a second for each.
func (c *lazyClient) drop() {
	if client := c.take(); client != nil {
		go client.Close()
	}
}
