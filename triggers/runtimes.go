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
)

const (
	// runtimeSilence is when a runtime is taken for gone. It fetches every 30 s.
	runtimeSilence = 75 * time.Second
	maxRuntimes    = 1000
	// countFiringsSeen is 1 once a runtime has said that it takes firings.
	countFiringsSeen = "runtimes.firings-seen"
)

// runtimes holds what each runtime last said of itself.
type runtimes struct {
	firingsSeen atomic.Bool

	mu      sync.Mutex
	reports map[runtimeID]wire.Runtime
}

type runtimeID struct{ name, instance string }

func (s *Service) noteRuntime(report *wire.RuntimeReport) {
	if report == nil {
		return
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

// RuntimeProblems is a health.Check that names a runtime which cannot serve some trigger.
func (s *Service) RuntimeProblems() []wire.Problem {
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
