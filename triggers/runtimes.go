package triggers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/triggers/firing"
)

const (
	// runtimeSilence is when a runtime is taken for gone. It fetches every 30 s.
	runtimeSilence = 75 * time.Second
	// restartGrace lets the last runtime restart without a problem showing.
	restartGrace = 10 * time.Second
	maxRuntimes  = 1000
	// countFiringsSeen is 1 once a runtime has said that it takes firings.
	countFiringsSeen = "runtimes.firings-seen"
)

// runtimes holds what each runtime last said of itself.
type runtimes struct {
	firingsSeen atomic.Bool

	mu      sync.Mutex
	reports map[runtimeID]wire.Runtime
	// presumedUntil is how long some runtime may listen that reports lacks: one that does not say who it is, has
	// not fetched since the worker started, or restarts.
	presumedUntil time.Time
}

type runtimeID struct{ name, instance string }

func (s *Service) noteRuntime(report *wire.RuntimeReport) {
	if report == nil {
		s.runtimes.presume(runtimeSilence)
		return
	}
	if report.Leaving {
		s.runtimes.presume(restartGrace)
	}
	s.runtimes.note(*report)
	if !report.Firings || s.runtimes.firingsSeen.Swap(true) {
		return
	}
	err := s.config.Store.Update(func(tx *bolt.Tx) error { return store.SetCounter(tx, countFiringsSeen, 1) })
	if err != nil {
		// The runtime needs its triggers all the same, and the next fetch tries again.
		s.runtimes.firingsSeen.Store(false)
	}
}

func (r *runtimes) note(report wire.RuntimeReport) {
	report.Name, report.Instance = wire.Clip(report.Name, 200), wire.Clip(report.Instance, 200)
	report.Failures = slices.Clone(report.Failures[:min(len(report.Failures), wire.MaxListenerFailures)])
	for i, failure := range report.Failures {
		report.Failures[i] = wire.ListenerFailure{Trigger: wire.Clip(failure.Trigger, maxIDBytes), Error: wire.Clip(failure.Error, 300)}
	}
	id := runtimeID{report.Name, report.Instance}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reports == nil {
		r.reports = map[runtimeID]wire.Runtime{}
	}
	delete(r.reports, id)
	if !report.Leaving && len(r.reports) < maxRuntimes {
		r.reports[id] = wire.Runtime{RuntimeReport: report, SeenAt: time.Now()}
	}
}

func (r *runtimes) presume(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if until := time.Now().Add(d); until.After(r.presumedUntil) {
		r.presumedUntil = until
	}
}

func (r *runtimes) allGone() bool {
	if len(r.connected()) > 0 {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().After(r.presumedUntil)
}

// connected forgets the runtimes that have fallen silent, and returns the others by name.
func (r *runtimes) connected() []wire.Runtime {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.reports, func(_ runtimeID, runtime wire.Runtime) bool { return time.Since(runtime.SeenAt) > runtimeSilence })
	return slices.SortedFunc(maps.Values(r.reports), func(a, b wire.Runtime) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Instance, b.Instance))
	})
}

func (r *runtimes) anyTakesFirings() bool {
	return slices.ContainsFunc(r.connected(), func(runtime wire.Runtime) bool { return runtime.Firings })
}

// ListRuntimes answers wire.ListRuntimes.
func (s *Service) ListRuntimes(_ context.Context, paging wire.Paging) (wire.RuntimeList, error) {
	page, err := wire.PageOf(s.runtimes.connected(), paging)
	return wire.RuntimeList{Page: page, Revision: s.current.Load().revision}, err
}

// isUnheard reports whether a trigger misses its events for want of a runtime.
func (s *Service) isUnheard(t wire.Trigger) bool {
	return t.Enabled && !t.Durable && s.runtimes.allGone()
}

// RuntimeProblems is a health.Check that names a runtime which cannot serve some trigger, or a best-effort trigger
// that has no runtime.
func (s *Service) RuntimeProblems() []wire.Problem {
	if s.runtimes.allGone() {
		var unheard []string
		for _, t := range s.current.Load().triggers {
			if s.isUnheard(t) {
				unheard = append(unheard, t.ID)
			}
		}
		if len(unheard) > 0 {
			return []wire.Problem{{
				Part: wire.PartTriggers, Code: "triggers_unheard",
				Cause:  "no runtime is connected, so the events of " + firing.NameTriggers(unheard) + " are missed",
				Remedy: "Start a runtime. 'rp-dag triggers convert' makes a trigger durable, so that its events wait for one.",
			}}
		}
	}
	for _, runtime := range s.runtimes.connected() {
		if len(runtime.Failures) > 0 {
			failure := runtime.Failures[0]
			return []wire.Problem{{
				Part: wire.PartTriggers, Code: "runtime_cannot_listen",
				Cause:  fmt.Sprintf("the runtime %q cannot serve trigger %q: %s", runtime.Name, failure.Trigger, failure.Error),
				Remedy: "Check that runtime's NATS permissions. 'rp-dag runtimes' lists every such failure.",
			}}
		}
	}
	return nil
}
