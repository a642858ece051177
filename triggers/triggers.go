// Package triggers stores what operators say should run on which topic or schedule: it applies their commands
// from the stream, keeps the history, announces changes and answers the queries. The firings of durable triggers
// are the work of package firing. Neither runs a workflow.
package triggers

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/triggers/firing"
)

// GroupBytes bounds the commands of one transaction: about a thousand ordinary ones.
const GroupBytes = 256 << 10

// Config connects a Service to the rest of the worker.
type Config struct {
	Store *store.DB
	Bus   *bus.Bus
	Log   zerolog.Logger
	// CaughtUp is closed once the store reflects what the stream held at the start.
	CaughtUp <-chan struct{}
	// Announce tells runtimes of a revision. It must not block.
	Announce func(wire.TriggersChanged)
	// Catalogue decides which scripts are flagged in listings.
	Catalogue wire.Catalogue
	Mask      *mask.Masker

	// The rest is for the firing engine, whose Config describes it.
	Timing      firing.Timing
	NewConsumer func(consumer.Config) *consumer.Consumer
	Owner       func() error
}

// A Service is the feed of the trigger stream, and answers the queries on triggers.
type Service struct {
	Firings *firing.Engine

	config  Config
	scripts map[string]bool
	current atomic.Pointer[set]
	// unreadable is why the store could not be read at the start.
	unreadable error
	// announcing keeps announced revisions in order.
	announcing sync.Mutex
	// converting has, for the id of each trigger that was made durable, the engine's number for that edit.
	converting sync.Map
	runtimes   runtimes
	// milestones belongs to Prepare, which reads it when it is first called.
	milestones *milestones
}

// New loads the stored triggers. If it cannot, every query says why.
func New(config Config) *Service {
	s := &Service{config: config, scripts: map[string]bool{}}
	for _, workflow := range config.Catalogue.Items {
		s.scripts[workflow.Script] = true
	}
	s.Firings = firing.New(firing.Config{
		Timing: config.Timing, Store: config.Store, Triggers: storedTriggers{}, Bus: config.Bus, Log: config.Log, Mask: config.Mask,
		NewConsumer: config.NewConsumer, Owner: config.Owner, Announce: s.Announce, RuntimeTakesFirings: s.runtimes.anyTakesFirings,
	})
	s.runtimes.presume(runtimeSilence)
	s.current.Store(&set{})
	s.unreadable = config.Store.View(func(tx *bolt.Tx) error {
		s.current.Store(readSet(tx))
		s.runtimes.firingsSeen.Store(store.Counter(tx, countFiringsSeen) > 0)
		return nil
	})
	return s
}

func (s *Service) storeErr() error {
	if err := cmp.Or(s.unreadable, s.config.Store.Err()); err != nil {
		return wire.Errorf(wire.Unavailable, "%v", err)
	}
	return nil
}

// Announce tells runtimes the current revision, unless the store is still catching up.
func (s *Service) Announce() {
	s.announcing.Lock()
	defer s.announcing.Unlock()
	if s.caughtUp() {
		s.config.Announce(wire.TriggersChanged{Revision: s.current.Load().revision})
	}
}

func (s *Service) caughtUp() bool {
	select {
	case <-s.config.CaughtUp:
		return true
	default:
		return false
	}
}

// isConverting reports whether a trigger has been made durable, and its events are not captured yet. Until they
// are, runtimes must go on hearing them by themselves.
func (s *Service) isConverting(id string, captured uint64) bool {
	edit, found := s.converting.Load(id)
	return found && edit.(uint64) > captured
}

// RunFirings runs the firing engine until ctx ends.
func (s *Service) RunFirings(ctx context.Context) error {
	select {
	case <-s.config.CaughtUp:
		return s.Firings.Run(ctx)
	case <-ctx.Done():
		return nil
	}
}
