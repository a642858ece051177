// Package bus connects to NATS or embeds it, and declares the streams that rp-dag consumes.
package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
)

// Config says which NATS to use.
type Config struct {
	// URL names one or more outside servers. Without it a server is embedded.
	URL         string
	Credentials Credentials
	// Domain names the JetStream to use, where that is not the one of the server that is dialled.
	Domain string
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

	config   Config
	embedded *embedded
	log      zerolog.Logger
	health   *health.Monitor
	denial   atomic.Pointer[denial]
	// missedAt has, for each stream that was ever seen, since when it is absent, or the zero time.
	missedAt sync.Map
	// editing has a mutex for each stream whose settings were changed.
	editing sync.Map
	// creating is held while a stream is made. It guards limited, which is set once the server has refused
	// a stream for a limit. Only then is the account asked for its limits, which needs a permission.
	creating chan struct{}
	limited  bool

	mu        sync.Mutex
	onConnect []func()
}

// A denial is the server's refusal of a subject. The call that it cut short only sees a timeout.
type denial struct {
	err error
	at  time.Time
}

func calmSampler() zerolog.Sampler { return &zerolog.BurstSampler{Burst: 5, Period: time.Minute} }

// Open starts or dials NATS. An outside server that is down is no error: Err names it meanwhile.
func Open(config Config, log zerolog.Logger) (_ *Bus, err error) {
	b := &Bus{config: config, log: log, health: health.NewMonitor(log, "reaching NATS"), creating: make(chan struct{}, 1)}
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	calm := log.Sample(calmSampler())
	options := []nats.Option{
		nats.Name("rp-dag"),
		nats.RetryOnFailedConnect(true),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond),
		// A frozen server is noticed within three pings.
		nats.PingInterval(2 * time.Second),
		nats.NoCallbacksAfterClientClose(),
		nats.ConnectHandler(b.connected),
		nats.ReconnectHandler(b.connected),
		nats.DisconnectErrHandler(b.disconnected),
		nats.ReconnectErrHandler(b.disconnected),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				b.denial.Store(&denial{err, time.Now()})
			}
			calm.Warn().Err(err).Msg("NATS reports an error")
		}),
	}
	if config.URL == "" {
		if b.embedded, err = startEmbedded(config, log); err != nil {
			return nil, err
		}
		options = append(options, nats.InProcessServer(b.embedded))
	}
	if b.Conn, err = Dial(config, options...); err != nil {
		return nil, err
	}
	if b.JetStream, err = NewJetStream(b.Conn, config.Domain); err != nil {
		return nil, err
	}
	return b, nil
}

// APIPrefix starts the subjects of the JetStream API in a domain, or in the server's own if that is empty.
func APIPrefix(domain string) string {
	if domain == "" {
		return jetstream.DefaultAPIPrefix
	}
	return "$JS." + domain + ".API."
}

// NewJetStream returns the JetStream of a domain, or the server's own if that is empty.
func NewJetStream(conn *nats.Conn, domain string) (jetstream.JetStream, error) {
	return jetstream.NewWithAPIPrefix(conn, APIPrefix(domain))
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

// Explain adds the likely cause to the error of a call, if the server has just denied a subject.
func (b *Bus) Explain(err error) error {
	d := b.denial.Load()
	if err != nil && d != nil && time.Since(d.at) < 15*time.Second {
		return fmt.Errorf("%w (%w)", err, d.err)
	}
	return err
}

// Watch keeps the embedded server working until ctx ends. It fails if the client library gives up on
// the connection, as it does after an error from the server that it does not know.
func (b *Bus) Watch(ctx context.Context) error {
	storing := health.NewMonitor(b.log, "the embedded NATS")
	for retry.Pause(ctx, time.Second) == nil {
		if b.Conn.IsClosed() {
			return fmt.Errorf("NATS has ended the connection for good: %w", b.Conn.LastError())
		}
		if b.embedded != nil {
			storing.Report(b.embedded.revive())
		}
	}
	return nil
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

// Embedded reports whether the server runs inside this process.
func (b *Bus) Embedded() bool { return b.embedded != nil }

// EmbeddedURL is where clients reach the embedded server, or empty with an outside one.
func (b *Bus) EmbeddedURL() string {
	if b.embedded == nil {
		return ""
	}
	return b.embedded.current.Load().ClientURL()
}

// Overran reports whether the embedded server has dropped messages for a stream since the last call, because
// they came faster than it could store them. An outside server tells only its own log.
func (b *Bus) Overran(stream string) bool {
	if b.embedded == nil {
		return false
	}
	_, overran := b.embedded.overrun.LoadAndDelete(stream)
	return overran
}

// Close sends what is buffered, disconnects and stops the embedded server, once that has stored what it accepted.
func (b *Bus) Close() {
	if b.Conn != nil {
		if b.Conn.IsConnected() {
			_ = b.Conn.FlushTimeout(time.Second)
		}
		if own, err := b.Conn.GetClientID(); err == nil && b.embedded != nil {
			b.embedded.drain(own)
		}
		b.Conn.Close()
	}
	if b.embedded != nil {
		b.embedded.stop()
	}
}
