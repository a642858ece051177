// Package health remembers why a part of the worker is not working, and retries it calmly.
package health

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	firstDelay = 20 * time.Millisecond
	maxDelay   = time.Second
	// remindEvery is how often an outage that goes on is logged again.
	remindEvery = time.Minute
)

// A Monitor holds one part's current fault. It logs when an outage starts and when it ends, and
// seldom in between, however often it is told.
type Monitor struct {
	log  zerolog.Logger
	what string

	mu       sync.Mutex
	fault    error
	since    time.Time
	loggedAt time.Time
}

// NewMonitor returns a healthy Monitor for an activity, such as "reading from Valkey".
func NewMonitor(log zerolog.Logger, activity string) *Monitor {
	return &Monitor{log: log, what: activity}
}

// Err returns the current fault, or nil.
func (m *Monitor) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fault
}

// Report records the result of the latest attempt.
func (m *Monitor) Report(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err == nil && m.fault != nil:
		m.log.Info().Stringer("after", time.Since(m.since).Round(time.Millisecond)).Msg(m.what + " works again")
	case err != nil && m.fault == nil:
		m.since, m.loggedAt = time.Now(), time.Now()
		m.log.Warn().Err(err).Msg(m.what + " fails; retrying")
	case err != nil && time.Since(m.loggedAt) >= remindEvery:
		m.loggedAt = time.Now()
		m.log.Warn().Err(err).Stringer("for", time.Since(m.since).Round(time.Second)).Msg(m.what + " still fails")
	}
	m.fault = err
}

// Retry calls attempt until it succeeds, and returns an error only when ctx ends first.
func (m *Monitor) Retry(ctx context.Context, attempt func() error) error {
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		m.Report(err)
		if err == nil {
			return nil
		}
		if err := Pause(ctx, delay); err != nil {
			return err
		}
	}
}

// Pause waits for d, and returns an error if ctx ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
