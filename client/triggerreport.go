package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// farewellTimeout bounds how long a stopping cache tries to tell the worker so.
const farewellTimeout = 500 * time.Millisecond

// A runtimeStatus is what a TriggerCache has to say of itself.
type runtimeStatus struct {
	instance string
	// changed makes reportChanges tell the worker.
	changed chan struct{}

	mu sync.Mutex
	// failures has, by id, why a trigger cannot be served, and untold those that OnError has yet to hear of.
	failures map[string]error
	untold   []error
}

func newRuntimeStatus() *runtimeStatus {
	host, _ := os.Hostname()
	return &runtimeStatus{
		instance: fmt.Sprintf("%s/%d/%s", host, os.Getpid(), strings.ToLower(rand.Text()[:4])),
		changed:  make(chan struct{}, 1), failures: map[string]error{},
	}
}

func (s *runtimeStatus) noteChange() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// noteFailure records why a trigger cannot be served, or with nil that it can. It does not block.
func (tc *TriggerCache) noteFailure(trigger string, err error) {
	s := tc.status
	s.mu.Lock()
	defer s.mu.Unlock()
	if (s.failures[trigger] == nil) == (err == nil) {
		return
	}
	delete(s.failures, trigger)
	if err != nil {
		s.failures[trigger], s.untold = err, append(s.untold, err)
	}
	s.noteChange()
}

func (tc *TriggerCache) report() *wire.RuntimeReport {
	s := tc.status
	report := &wire.RuntimeReport{
		Name: tc.config.Name, Instance: s.instance, Revision: tc.Set().Revision, Firings: tc.config.Handle != nil,
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.failures))[:min(len(s.failures), wire.MaxListenerFailures)] {
		report.Failures = append(report.Failures, wire.ListenerFailure{Trigger: id, Error: s.failures[id].Error()})
	}
	return report
}

// reportChanges keeps listRuntimes current between fetches, since a fetch tells of the set that it replaces.
// When ctx ends it says that the runtime is leaving.
func (tc *TriggerCache) reportChanges(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-tc.status.changed:
			tc.status.mu.Lock()
			untold := tc.status.untold
			tc.status.untold = nil
			tc.status.mu.Unlock()
			for _, err := range untold {
				tc.tellError(err)
			}
			// If this is lost, the next fetch says the same.
			_, _ = tc.fetch(ctx)
		case <-ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	farewell := tc.report()
	farewell.Leaving = true
	if tc.client.nc.IsConnected() {
		_, _ = Ask(ctx, tc.client, wire.ActiveTriggersFor, wire.ActiveRequest{Runtime: farewell})
	}
}

// tellError makes the calls of OnError one at a time.
func (tc *TriggerCache) tellError(err error) {
	if tc.config.OnError != nil {
		tc.telling.Lock()
		defer tc.telling.Unlock()
		tc.config.OnError(err)
	}
}
