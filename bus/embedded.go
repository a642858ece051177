package bus

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/internal/disk"
)

const (
	// startTimeout allows for recovering large streams after a crash.
	startTimeout = 10 * time.Minute
	// drainTimeout is how long a stopping server may take to store the messages that it has accepted.
	drainTimeout = 15 * time.Second
)

// embedded is the NATS server inside the worker.
type embedded struct {
	options *server.Options
	log     zerolog.Logger
	current atomic.Pointer[server.Server]
	// overrun has the names of the streams for which the server has dropped messages.
	overrun sync.Map
}

func startEmbedded(config Config, log zerolog.Logger) (*embedded, error) {
	options, err := embeddedOptions(config)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(config.Dir, 0o700), os.Chmod(config.Dir, 0o700)); err != nil {
		return nil, fmt.Errorf("cannot make a private folder for the embedded NATS: %w", err)
	}
	calm := zerolog.LevelSampler{WarnSampler: calmSampler(), ErrorSampler: calmSampler()}
	e := &embedded{options: options, log: log.With().Str("from", "nats").Logger().Sample(calm)}
	if err := e.start(); err != nil {
		return nil, fmt.Errorf("cannot start the embedded NATS on %s: %w; "+
			"choose another address with --nats-listen, or use a running server with --nats", config.Listen, err)
	}
	// A later start takes the same port, also if this one was chosen by the system.
	options.Port = e.current.Load().Addr().(*net.TCPAddr).Port
	return e, nil
}

func embeddedOptions(config Config) (*server.Options, error) {
	host, portText, _ := net.SplitHostPort(config.Listen)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("--nats-listen must be host:port, such as 127.0.0.1:4222, not %q", config.Listen)
	}
	c := config.Credentials
	if c.Creds != "" || c.CA != "" || c.Cert != "" {
		return nil, errors.New("--nats-creds, --nats-ca and --nats-cert are for an outside server; name it with --nats")
	}
	client, err := c.options()
	if err != nil {
		return nil, err
	}
	loopback := host == "localhost" || net.ParseIP(host).IsLoopback()
	if !loopback && c.Token+c.User+c.NKey == "" {
		return nil, fmt.Errorf("--nats-listen %s is open to other machines, so it needs credentials: "+
			"set --nats-token, --nats-user and --nats-password, or --nats-nkey", config.Listen)
	}
	options := &server.Options{
		ServerName: "rp-dag",
		Host:       host,
		Port:       int(port),
		NoSigs:     true,

		Authorization: c.Token,
		Username:      c.User,
		Password:      c.Password,

		JetStream:       true,
		JetStreamDomain: config.Domain,
		StoreDir:        config.Dir,
		// Every message is fsynced before it is acknowledged. The server's only exemption, AsyncPersistMode,
		// also defers the write, so that even a killed process would lose acknowledged messages.
		SyncAlways: true,
		// By default the limit is a share of the space that is free at start, and streams that once
		// fitted would not be opened again on a fuller disk.
		JetStreamMaxStore: math.MaxInt64 / 2,
		// The server would end its lame duck mode by itself after this.
		LameDuckGracePeriod: 2 * drainTimeout,
	}
	if applied, _ := apply(client); applied.Nkey != "" {
		options.Nkeys = []*server.NkeyUser{{Nkey: applied.Nkey}}
	}
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	return options, nil
}

func (e *embedded) start() error {
	s, err := server.NewServer(e.options.Clone())
	if err != nil {
		return err
	}
	logger := &serverLogger{log: e.log, overrun: &e.overrun, fatal: make(chan error, 1)}
	s.SetLogger(logger, false, false)
	s.Start()
	for deadline := time.Now().Add(startTimeout); err == nil; {
		select {
		case err = <-logger.fatal:
		default:
			if s.ReadyForConnections(50 * time.Millisecond) {
				e.current.Store(s)
				return nil
			}
			if time.Now().After(deadline) {
				err = errors.New("it did not become ready")
			}
		}
	}
	s.Shutdown()
	return err
}

// InProcessConn connects the worker to the server that runs now, which after a restart is a new one.
func (e *embedded) InProcessConn() (net.Conn, error) {
	run := e.current.Load()
	if !run.Running() {
		return nil, errors.New("the embedded server is stopped")
	}
	return run.InProcessConn()
}

// revive starts the server anew if a failed write has disabled JetStream or a stream, which
// otherwise lasts for good. It waits until the disk has room.
func (e *embedded) revive() error {
	run := e.current.Load()
	if run.Running() && run.JetStreamEnabled() && !strings.Contains(run.Healthz(nil).Error, "write error") {
		return nil
	}
	usage, err := disk.Measure(e.options.StoreDir)
	if err != nil || usage.Free < usage.Reserve()/4 {
		return errors.Join(errors.New("it cannot write, and will restart when the disk has room"), err)
	}
	e.log.Warn().Msg("restarting the embedded NATS after a failed write")
	e.stop()
	return e.start()
}

// drain turns away all clients but one, and waits until the streams have stored what the server took from them.
// A message waits in memory for its turn to be synced, and a shutdown would drop it. The client that stays keeps
// the server from shutting down by itself.
func (e *embedded) drain(stays uint64) {
	run := e.current.Load()
	deadline := time.Now().Add(drainTimeout)
	await := func(done func() bool) bool {
		for !done() && run.Running() && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		return done()
	}
	// Only this mode closes the port, so that a client which reconnects at once keeps what it has buffered.
	go run.LameDuckShutdown()
	await(func() bool { return run.Addr() == nil })
	clients, err := run.Connz(&server.ConnzOptions{Limit: server.DEFAULT_MAX_CONNECTIONS})
	if err == nil {
		for _, client := range clients.Conns {
			if client.Cid != stays {
				_ = run.DisconnectClientByID(client.Cid) // It fails for one that has left.
			}
		}
	}
	// A stream's queue is named "[ACC:…] stream '…' messages", and is listed only while it is not empty.
	stored := func() bool { return len(*run.Ipqueuesz(&server.IpqueueszOptions{Filter: "' messages"})) == 0 }
	if !await(stored) {
		e.log.Error().Msg("the embedded NATS stops with messages that it has not stored; those that awaited no answer are lost")
	}
}

func (e *embedded) stop() {
	run := e.current.Load()
	run.Shutdown()
	run.WaitForShutdown()
}

// serverLogger passes on the server's warnings, and catches the fatal error that Start does not return.
type serverLogger struct {
	log     zerolog.Logger
	overrun *sync.Map
	fatal   chan error
}

// overrunWarning is the only sign that a stream has dropped a message which awaits no answer.
var overrunWarning = regexp.MustCompile(`excessive stream ingest rate on '[^']*' > '([^']*)'`)

func (l *serverLogger) Noticef(format string, v ...any) {
	l.log.Debug().Msgf(format, v...)
}

func (l *serverLogger) Warnf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	if match := overrunWarning.FindStringSubmatch(text); match != nil {
		l.overrun.Store(match[1], true)
	}
	l.log.Warn().Msg(text)
}

func (l *serverLogger) Errorf(format string, v ...any) { l.log.Error().Msgf(format, v...) }
func (l *serverLogger) Debugf(string, ...any)          {}
func (l *serverLogger) Tracef(string, ...any)          {}

func (l *serverLogger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
