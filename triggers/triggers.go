// Package triggers stores what operators say should run on which topic: it applies their commands
// from the stream, keeps the history, announces changes and answers the queries. It runs nothing.
package triggers

import (
	"context"
	"sync"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

var (
	// triggersBucket maps an id to its wire.Trigger.
	triggersBucket = []byte("triggers")
	// historyBucket maps a revision of the set to its wire.TriggerChange. Its sequence is the revision.
	historyBucket = []byte("history")
	// indexBucket maps an indexKey to a key of historyBucket.
	indexBucket = []byte("history-by-id")
)

// countBytes is the sum of Size over all triggers.
const countBytes = "triggers.bytes"

// Format is the layout of triggers.db.
var Format = store.Format{Name: "triggers", Version: 1, Buckets: [][]byte{triggersBucket, historyBucket, indexBucket}}

// GroupBytes bounds the commands of one transaction: about a thousand ordinary ones.
const GroupBytes = 256 << 10

// Config connects a Service to the rest of the worker.
type Config struct {
	Store *store.DB
	// CaughtUp is closed once the store reflects what the stream held at the start.
	CaughtUp <-chan struct{}
	// Connected reports whether NATS can be reached.
	Connected func() bool
	// Announce tells runtimes of a revision. It must not block.
	Announce func(wire.TriggersChanged)
	// Catalogue decides which scripts are flagged in listings.
	Catalogue wire.Catalogue
}

// A Service is the feed of the trigger stream, and answers the queries on triggers.
type Service struct {
	config  Config
	scripts map[string]bool
	current atomic.Pointer[set]
	// announcing keeps announced revisions in order.
	announcing sync.Mutex
}

// Open loads the stored triggers.
func Open(config Config) (*Service, error) {
	s := &Service{config: config, scripts: map[string]bool{}}
	for _, workflow := range config.Catalogue.Items {
		s.scripts[workflow.Script] = true
	}
	// A store that has failed stops the triggers alone: their queries say why, and nothing is announced.
	if config.Store.Err() != nil {
		s.current.Store(&set{})
		return s, nil
	}
	return s, config.Store.View(func(tx *bolt.Tx) error {
		stored, err := readSet(tx)
		s.current.Store(stored)
		return err
	})
}

// Prepare checks a group of commands and makes one transaction of it.
func (s *Service) Prepare(_ context.Context, group []*consumer.Message, emit func(consumer.Batch) error) error {
	commands, refusals := make([]any, len(group)), make([]error, len(group))
	for i, m := range group {
		commands[i], refusals[i] = parse(m.Subject, m.Data)
	}
	return emit(consumer.Batch{Completes: len(group), Apply: func(tx *consumer.Tx) error {
		e := &edit{tx: tx.Tx, changed: map[string]*wire.Trigger{}}
		err := tx.Each(func(i int, m *consumer.Message) (any, error) {
			if refusals[i] != nil {
				return nil, refusals[i]
			}
			return e.apply(commands[i], m)
		})
		if len(e.changed) > 0 {
			revision := tx.Bucket(historyBucket).Sequence()
			// Before the outcomes, so that runtimes have been told by the time the operator is.
			tx.OnCommit(func() {
				s.current.Store(s.current.Load().with(e.changed, revision))
				s.Announce()
			})
		}
		return err
	}})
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
