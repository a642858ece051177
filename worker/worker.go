// Package worker wires the feeds, their stores and the servers into one runnable value.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog/tally"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
	"github.com/rp-dag/rp-dag/otlp"
	"github.com/rp-dag/rp-dag/worker/checkpoint"
	"github.com/rp-dag/rp-dag/worker/lease"
	"github.com/rp-dag/rp-dag/worker/partition"
)

// A Worker is one rp-dag process.
type Worker struct {
	config  Config
	log     zerolog.Logger
	started time.Time
	metrics *prometheus.Registry
	table   *query.Table
	// problems is the one account of health. Each part adds its own while it is wired.
	problems health.List

	folder     *store.Folder
	listener   net.Listener
	bus        *bus.Bus
	cache      *valkeyconn.Conn
	lease      *lease.Lease
	logStore   *store.DB
	partitions *partition.Group
	stores     []*store.DB
	streams    []jetstream.StreamConfig
	storeOf    map[string]*store.DB
	consumers  []*consumer.Consumer
	tasks      []task
	// outboxStore is no feed's, and so has no place in status, backups or the lease.
	outboxStore *store.DB
	// traces is nil unless there is a collector to send to.
	traces otlptrace.Client
	// checkpoints is nil on every partition but the first.
	checkpoints *checkpoint.Keeper
	// fullSince has, by name, when a status first found a stream nearly full.
	fullSince sync.Map
	// answering is closed once the queries are served over NATS.
	answering chan struct{}
}

// Open takes the data folder and the ports, and prepares every part. Nothing is consumed until Run.
func Open(config Config, log zerolog.Logger) (*Worker, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	config.Mask = cmp.Or(config.Mask, mask.Default())
	config.NATS.Dir = bus.EmbeddedDir(config.Data)
	w := &Worker{
		config: config, log: log, started: time.Now(), metrics: prometheus.NewRegistry(),
		storeOf: map[string]*store.DB{}, answering: make(chan struct{}),
	}
	w.table = query.NewTable(log, w.metrics)
	if err := w.open(); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (w *Worker) open() (err error) {
	if w.traces, err = otlp.NewClient(w.config.OTLPEndpoint, w.config.Getenv); err != nil {
		return err
	}
	if w.cache, err = valkeyconn.New(w.config.Valkey, w.config.ValkeyCredentials, w.log); err != nil {
		return err
	}
	if w.folder, err = store.Lock(w.config.Data); err != nil {
		return err
	}
	if w.logStore, err = w.openStore(tally.LogFormat); err != nil {
		return err
	}
	if w.listener, err = net.Listen("tcp", w.config.HTTP); err != nil {
		return fmt.Errorf("cannot serve HTTP: %w; choose another address with --http", err)
	}
	if w.bus, err = bus.Open(w.config.NATS, w.log); err != nil {
		return err
	}
	folder, err := filepath.Abs(w.config.Data)
	if err != nil {
		return err
	}
	w.lease = lease.New(lease.Config{
		Bus: w.bus, Partition: w.config.Partition, Partitions: w.config.Partitions,
		Folder: folder, Stores: w.storeOf, Adopt: w.config.Adopt, Log: w.log,
		AcceptLoss: w.config.AcceptLoss, Checkpoint: w.checkpointPosition,
	})
	return w.wire()
}

func (w *Worker) wire() error {
	w.addOwnProblems()
	w.wirePartitions()
	w.wireLog(w.logStore)
	for _, wirePart := range []func() error{w.wireTriggers, w.wireDictionaries, w.wireStatus} {
		if err := wirePart(); err != nil {
			return err
		}
	}
	w.wireQueries()
	w.completeStreams()
	w.startAtOnce(w.createStreams)
	w.startAtOnce(w.bus.Watch)
	return w.wireHTTP()
}

// newConsumer completes a feed's consumer settings. The caller starts it.
func (w *Worker) newConsumer(stream jetstream.StreamConfig, config consumer.Config) *consumer.Consumer {
	config.Stream, config.Conn, config.Log = stream.Name, w.bus.Conn, w.log
	config.Domain, config.Dir = w.config.NATS.Domain, w.config.Data
	config.EnsureStream = func(ctx context.Context) (jetstream.Stream, error) { return w.bus.EnsureStream(ctx, stream) }
	config.Permit = func() error { return cmp.Or(w.roomFor(stream.Name, config.Store), w.lease.Err()) }
	w.streams, w.storeOf[stream.Name] = append(w.streams, stream), config.Store
	c := consumer.New(config)
	w.consumers = append(w.consumers, c)
	return c
}

// valkey is how the feeds reach Valkey. They ask again before each round trip, and so stop
// writing and deleting when the lease lapses.
func (w *Worker) valkey() (valkey.Client, error) {
	if err := w.lease.Err(); err != nil {
		return nil, err
	}
	return w.cache.Client()
}

// A task is a part of Run. It returns nil when its context ends; an error stops the worker.
type task func(context.Context) error

// startAtOnce adds a task that runs whether or not the worker owns its partition.
func (w *Worker) startAtOnce(t task) { w.tasks = append(w.tasks, t) }

// Run works until ctx ends, then stops intake and commits what it holds.
func (w *Worker) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	// The lease is kept until the last task has finished.
	leased, release := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return w.lease.Run(leased) })
	group.Go(func() error {
		defer release()
		tasks, ctx := errgroup.WithContext(ctx)
		for _, task := range w.tasks {
			tasks.Go(func() error { return task(ctx) })
		}
		return tasks.Wait()
	})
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
	if w.outboxStore != nil {
		err = w.outboxStore.Close()
	}
	for _, db := range slices.Backward(w.stores) {
		err = errors.Join(err, db.Close())
	}
	if w.folder != nil {
		w.folder.Unlock()
	}
	return err
}
