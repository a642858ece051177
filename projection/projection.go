// Package projection keeps dictionaries in bbolt and their rendered records in Valkey.
//
// The feed changes records, their indexes and a queue of what Valkey lacks in one transaction. One
// writer drains that queue. It renders from the current state and never from the event, so an older
// value cannot overtake a newer one, and doing anything twice does no harm.
//
// A file's name gives its part: feed applies the stream's commands, store is dict.db, render turns a
// record into what readers get, query answers from the store, and writer is all that talks to Valkey.
package projection

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// GroupBytes is how much of the stream the feed should be given at once.
const GroupBytes = 4 << 20

// Config is what an Engine works with.
type Config struct {
	Store *store.DB
	// Valkey returns the current client. It is called before each round trip.
	Valkey     func() (valkey.Client, error)
	Deployment Deployment
	// CaughtUp is closed once the store is as new as the stream. Nothing is written to Valkey before.
	CaughtUp <-chan struct{}
	// Announce is told of a job's progress.
	Announce func(wire.Job)
	Log      zerolog.Logger
}

// A Deployment is in whose name the Engine owns keys in Valkey.
type Deployment interface {
	// Deployment returns the id, and that of the deployment from which the store was copied or restored. The
	// writer settles who has that one's keys, and then calls ForgetFormer.
	Deployment() (id, former string)
	ForgetFormer()
	// Adopts reports whether the operator has said that this deployment takes the former one's place.
	Adopts() bool
	// Location tells people where the worker is.
	Location() string
}

// An Engine is the feed of the dictionary stream, the writer to Valkey and the queries on both.
type Engine struct {
	// Sources has the reports of 'dict sync'.
	Sources *Sources

	config  Config
	metrics *metrics
	writing *health.Monitor
	wake    chan struct{}
	// page is how much the jobs together may queue between two batches of the writer.
	page budget
	// share is how much a batch takes from the queue, and again from the cascades, so that neither
	// holds up the other.
	share budget
	sizer txSizer
	// segmentBits sets the size of the index's smallest segments.
	segmentBits int
	// Tests lower these two.
	historyBytes   int64
	misfitStepTime time.Duration
	// probeTimeout keeps a status report quick while Valkey is frozen.
	probeTimeout time.Duration
	// latest is the catalog that was loaded last, by whichever transaction.
	latest       atomic.Pointer[catalog]
	memoryReader valkeyconn.MemoryReader
	suspected    atomic.Pointer[suspicions]
	lastCount    atomic.Pointer[prefixCount]
}

// New returns an Engine that writes nothing to Valkey until Write.
func New(config Config) *Engine {
	e := &Engine{
		Sources:        newSources(config.Store),
		config:         config,
		writing:        health.NewMonitor(config.Log, "writing dictionaries to Valkey"),
		wake:           make(chan struct{}, 1),
		page:           budget{weight: 4096, bytes: 4 << 20},
		share:          budget{weight: 2048, bytes: 32 << 20},
		segmentBits:    13,
		historyBytes:   historyBytes,
		misfitStepTime: misfitStepTime,
		probeTimeout:   time.Second,
	}
	e.metrics = newMetrics(e)
	e.latest.Store(&catalog{})
	e.suspected.Store(&suspicions{})
	return e
}

// Metrics collects the rpdag_projection_ series.
func (e *Engine) Metrics() prometheus.Collector { return e.metrics }

func (e *Engine) wakeWriter() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

func (e *Engine) caughtUp() bool {
	select {
	case <-e.config.CaughtUp:
		return true
	default:
		return false
	}
}

// A snapshot is a transaction and the dictionaries as it sees them.
type snapshot struct {
	tx *bolt.Tx
	*catalog
}

func (e *Engine) view(fn func(snapshot) error) error {
	return e.config.Store.View(func(tx *bolt.Tx) error {
		c, err := e.loadCatalog(tx)
		if err != nil {
			return err
		}
		return fn(snapshot{tx, c})
	})
}

func (e *Engine) update(fn func(*edit) error) error {
	return e.config.Store.Update(func(tx *bolt.Tx) error { return e.edit(tx, fn) })
}
