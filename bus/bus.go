// Package bus connects to NATS or embeds it, and declares the streams that rp-dag consumes.
package bus

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
)

// Config says which NATS to use.
type Config struct {
	// URL names one or more outside servers. Without it a server is embedded.
	URL string
	// Listen and Dir are the embedded server's address and folder.
	Listen string
	Dir    string
	// Replicas is the number of copies of each stream that the worker creates.
	Replicas int
}

// A Bus is the worker's connection to NATS. It reconnects for ever.
type Bus struct {
	Conn      *nats.Conn
	JetStream jetstream.JetStream

	config Config
	server *server.Server
	health *health.Monitor

	mu        sync.Mutex
	onConnect []func()
}

// Open starts or dials NATS. An outside server that is down is no error: Err names it meanwhile.
func Open(config Config, log zerolog.Logger) (_ *Bus, err error) {
	b := &Bus{config: config, health: health.NewMonitor(log, "reaching NATS")}
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	calm := log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	options := []nats.Option{
		nats.Name("rp-dag"),
		nats.RetryOnFailedConnect(true),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		// A frozen server is noticed within three pings.
		nats.PingInterval(2 * time.Second),
		nats.NoCallbacksAfterClientClose(),
		nats.ConnectHandler(b.connected),
		nats.ReconnectHandler(b.connected),
		nats.DisconnectErrHandler(b.disconnected),
		nats.ReconnectErrHandler(b.disconnected),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			calm.Warn().Err(err).Msg("NATS reports an error")
		}),
	}
	if config.URL == "" {
		if b.server, err = startEmbedded(config, log); err != nil {
			return nil, err
		}
		options = append(options, nats.InProcessServer(b.server))
	}
	if b.Conn, err = nats.Connect(config.URL, options...); err != nil {
		// The cause would quote the URL, which may hold a password.
		return nil, errors.New("--nats must be one or more URLs such as nats://host:4222, separated by commas")
	}
	if b.JetStream, err = jetstream.New(b.Conn); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Bus) connected(*nats.Conn) {
	b.health.Report(nil)
	b.mu.Lock()
	hooks := slices.Clone(b.onConnect)
	b.mu.Unlock()
	for _, hook := range hooks {
		hook()
	}
}

func (b *Bus) disconnected(_ *nats.Conn, err error) {
	if err != nil {
		b.health.Report(err)
	}
}

// OnReconnect calls hook, which must not block, each time that the connection comes up from now on.
func (b *Bus) OnReconnect(hook func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onConnect = append(b.onConnect, hook)
}

// Err says why NATS cannot be reached, or is nil.
func (b *Bus) Err() error {
	if b.Conn.IsConnected() {
		return nil
	}
	if err := b.health.Err(); err != nil {
		return fmt.Errorf("nats: not connected: %w", err)
	}
	return errors.New("nats: not connected")
}

// Announce publishes v as JSON, at most once and without waiting.
func (b *Bus) Announce(subject string, v any) error {
	body, err := wire.Encode(v)
	if err != nil {
		return err
	}
	return b.Conn.Publish(subject, body)
}

// MaxReply is the size that no reply body may exceed.
func (b *Bus) MaxReply() int {
	const headroom = 256
	if limit := int(b.Conn.MaxPayload()); limit > headroom {
		return limit - headroom
	}
	return server.MAX_PAYLOAD_SIZE - headroom
}

// EmbeddedURL is where clients reach the embedded server, or empty with an outside one.
func (b *Bus) EmbeddedURL() string {
	if b.server == nil {
		return ""
	}
	return b.server.ClientURL()
}

// Close sends what is buffered, disconnects and stops the embedded server.
func (b *Bus) Close() {
	if b.Conn != nil {
		if b.Conn.IsConnected() {
			_ = b.Conn.FlushTimeout(time.Second)
		}
		b.Conn.Close()
	}
	if b.server != nil {
		b.server.Shutdown()
		b.server.WaitForShutdown()
	}
}
