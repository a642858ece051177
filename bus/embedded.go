package bus

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
)

// startTimeout allows for recovering large streams after a crash.
const startTimeout = 10 * time.Minute

func startEmbedded(config Config, log zerolog.Logger) (*server.Server, error) {
	host, portText, _ := net.SplitHostPort(config.Listen)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("--nats-listen must be host:port, such as 127.0.0.1:4222, not %q", config.Listen)
	}
	options := &server.Options{
		ServerName: "rp-dag",
		Host:       host,
		Port:       int(port),
		JetStream:  true,
		StoreDir:   config.Dir,
		NoSigs:     true,
	}
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start the embedded NATS: %w", err)
	}
	logger := &serverLogger{log: log.With().Str("from", "nats").Logger(), fatal: make(chan error, 1)}
	s.SetLogger(logger, false, false)
	s.Start()
	for deadline := time.Now().Add(startTimeout); err == nil; {
		select {
		case err = <-logger.fatal:
		default:
			if s.ReadyForConnections(50 * time.Millisecond) {
				return s, nil
			}
			if time.Now().After(deadline) {
				err = errors.New("it did not become ready")
			}
		}
	}
	s.Shutdown()
	return nil, fmt.Errorf("cannot start the embedded NATS on %s: %w; choose another address with --nats-listen, or use a running server with --nats", config.Listen, err)
}

// serverLogger passes on the server's warnings, and catches the fatal error that Start does not return.
type serverLogger struct {
	log   zerolog.Logger
	fatal chan error
}

func (l *serverLogger) Noticef(format string, v ...any) { l.log.Debug().Msgf(format, v...) }
func (l *serverLogger) Warnf(format string, v ...any)   { l.log.Warn().Msgf(format, v...) }
func (l *serverLogger) Errorf(format string, v ...any)  { l.log.Error().Msgf(format, v...) }
func (l *serverLogger) Debugf(string, ...any)           {}
func (l *serverLogger) Tracef(string, ...any)           {}

func (l *serverLogger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
