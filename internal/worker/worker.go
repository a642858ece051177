// Package worker wires the feeds, their stores and the servers into one runnable value.
package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/cache"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A Worker is one rp-dag process.
type Worker struct {
	config  Config
	log     zerolog.Logger
	started time.Time
	metrics *prometheus.Registry
	table   *query.Table

	listener  net.Listener
	bus       *bus.Bus
	cache     *cache.Cache
	stores    []*store.DB
	consumers []*consumer.Consumer
	tasks     []func(context.Context) error
}

// Open takes the data folder and the ports, and prepares every part. Nothing is consumed until Run.
func Open(config Config, log zerolog.Logger) (*Worker, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	config.NATS.Dir = filepath.Join(config.Data, "nats")
	w := &Worker{config: config, log: log, started: time.Now(), metrics: prometheus.NewRegistry()}
	w.table = query.NewTable(log, w.metrics)
	if err := w.open(); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (w *Worker) open() error {
	// First, since its lock is what keeps a second process out of the whole folder.
	logStore, err := w.openStore(runlog.Format)
	if err != nil {
		return err
	}
	if w.cache, err = cache.New(w.config.Valkey, w.log); err != nil {
		return err
	}
	if w.listener, err = net.Listen("tcp", w.config.HTTP); err != nil {
		return fmt.Errorf("cannot serve HTTP: %w; choose another address with --http", err)
	}
	if w.bus, err = bus.Open(w.config.NATS, w.log); err != nil {
		return err
	}
	w.start(func(ctx context.Context) error {
		w.cache.Watch(ctx)
		return nil
	})
	w.wireLog(logStore)
	for _, wire := range []func() error{w.wireTriggers, w.wireDictionaries, w.wireStatus, w.wireQueries, w.wireHTTP} {
		if err := wire(); err != nil {
			return err
		}
	}
	return nil
}

// openStore opens a file that Close will close.
func (w *Worker) openStore(format store.Format) (*store.DB, error) {
	db, err := store.Open(w.config.Data, format)
	if err == nil {
		w.stores = append(w.stores, db)
	}
	return db, err
}

// newConsumer completes a feed's consumer settings. The caller starts it.
func (w *Worker) newConsumer(stream jetstream.StreamConfig, config consumer.Config) *consumer.Consumer {
	config.Stream, config.Conn, config.Log = stream.Name, w.bus.Conn, w.log
	config.EnsureStream = func(ctx context.Context) (jetstream.Stream, error) { return w.bus.EnsureStream(ctx, stream) }
	c := consumer.New(config)
	w.consumers = append(w.consumers, c)
	return c
}

// valkey is how the feeds reach Valkey. They ask again before each round trip.
func (w *Worker) valkey() (valkey.Client, error) { return w.cache.Client() }

// start adds a task to Run. A task returns nil when its context ends; an error stops the worker.
func (w *Worker) start(task func(context.Context) error) { w.tasks = append(w.tasks, task) }

// Run works until ctx ends, then stops intake and commits what it holds.
func (w *Worker) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range w.tasks {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

// HTTPAddr is the address of the console.
func (w *Worker) HTTPAddr() string { return w.listener.Addr().String() }

// ValkeyAddr is the address of Valkey, or of its stand-in.
func (w *Worker) ValkeyAddr() string { return w.cache.Addr() }

// EmbeddedNATSURL is where clients reach the embedded NATS, or empty with an outside one.
func (w *Worker) EmbeddedNATSURL() string { return w.bus.EmbeddedURL() }

// Close releases what Open took. Call it after Run has returned.
func (w *Worker) Close() (err error) {
	if w.listener != nil {
		_ = w.listener.Close()
	}
	if w.bus != nil {
		w.bus.Close()
	}
	if w.cache != nil {
		w.cache.Close()
	}
	for _, db := range slices.Backward(w.stores) {
		err = errors.Join(err, db.Close())
	}
	return err
}
