// Package web is the worker's HTTP server: the health checks, the metrics, the API and the console,
// behind one set of guards.
package web

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
)

const (
	// maxBody is the largest max_payload that NATS advises. A command must also fit the bus.
	maxBody = 8 << 20
	// shutdownGrace is how long requests, which are cancelled at once, have to write their answers.
	shutdownGrace = 2 * time.Second
)

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Config is the parts of the server, and who may reach them.
type Config struct {
	Gate *access.Gate

	// Ready says why the worker is not ready, or is nil.
	Ready            func() error
	API              *api.API
	Metrics, Console http.Handler
}

// Handler routes every request, once it has passed the guards.
func Handler(c Config) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := c.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	mux.Handle("GET /metrics", c.forReaders(c.Metrics))
	mux.Handle("/api/", c.forReaders(c.API))
	mux.Handle("/", c.Console) // shows strangers its sign-in page
	return c.guard(mux)
}

func (c Config) guard(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		role, err := c.admit(r, origins)
		if err != nil {
			c.API.Refuse(w, r, err)
			return
		}
		ctx := access.WithRole(r.Context(), role)
		if role == access.Writer {
			ctx = query.WithReveal(ctx)
		}
		r = r.WithContext(ctx)
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		next.ServeHTTP(w, r)
	})
}

func (c Config) admit(r *http.Request, origins *http.CrossOriginProtection) (access.Role, error) {
	// A page that points its own name at this machine gets no cookie, so with a token any Host is safe.
	if err := access.CheckHost(r.Host); !c.Gate.Required() && err != nil {
		return access.Stranger, err
	}
	if origins.Check(r) != nil && origins.Check(beforeProxy(r)) != nil {
		return access.Stranger, wire.Errorf(access.Forbidden, "a %s from another site is refused", r.Method)
	}
	if r.ContentLength > maxBody {
		return access.Stranger, api.BodyError(&http.MaxBytesError{Limit: maxBody})
	}
	return c.Gate.Identify(r)
}

// beforeProxy is the request with the Host that the browser asked for. No other site can make it send that header.
func beforeProxy(r *http.Request) *http.Request {
	return &http.Request{Method: r.Method, URL: r.URL, Header: r.Header, Host: cmp.Or(r.Header.Get("X-Forwarded-Host"), r.Host)}
}

func (c Config) forReaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := access.Require(r.Context(), access.Reader); err != nil {
			c.API.Refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Serve answers requests until ctx ends, which also cancels those under way.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, logger zerolog.Logger) error {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          log.New(logger.With().Str("level", "warn").Str("from", "http").Logger(), "", 0),
		MaxHeaderBytes:    64 << 10,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
	}
	defer func() { _ = server.Close() }()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	_ = server.Shutdown(grace)
	return nil
}
