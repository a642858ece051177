// Package retry repeats work through an outage, and remembers its cause meanwhile. The client and the
// worker share it; it is no part of the API that programs may rely on.
package retry

import (
	"context"
	"sync"
	"time"
)

const (
	firstDelay = 20 * time.Millisecond
	maxDelay   = time.Second
	// remindEvery is how often an outage that goes on is told again.
	remindEvery = time.Minute
)

// An Outage is a run of failed attempts.
type Outage struct {
	// Err is the latest failure, and nil once the outage is over.
	Err   error
	Since time.Time
	// Reminder is set when the outage has been told before, and goes on.
	Reminder bool
}

// A Loop holds the current outage of one activity. It is safe for concurrent use.
type Loop struct {
	// Tell, if set, hears when an outage starts and ends, and once a minute in between.
	Tell func(Outage)

	mu     sync.Mutex
	outage Outage
	toldAt time.Time
}

// Outage returns the current outage, whose Err is nil if there is none.
func (l *Loop) Outage() Outage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.outage
}

// Err returns the current failure, or nil.
func (l *Loop) Err() error { return l.Outage().Err }

// Report records the result of the latest attempt.
func (l *Loop) Report(err error) {
	if news, due := l.record(err); due && l.Tell != nil {
		l.Tell(news)
	}
}

func (l *Loop) record(err error) (news Outage, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failed, fails := l.outage.Err != nil, err != nil
	if fails && !failed {
		l.outage.Since = time.Now()
	}
	l.outage.Err = err
	due = fails != failed || fails && time.Since(l.toldAt) >= remindEvery
	if due {
		l.toldAt = time.Now()
	}
	return Outage{Err: err, Since: l.outage.Since, Reminder: failed && fails}, due
}

// Retry calls attempt until it succeeds, and returns an error only when ctx ends first.
func (l *Loop) Retry(ctx context.Context, attempt func() error) error {
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		l.Report(err)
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
