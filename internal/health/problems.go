package health

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

// lookEvery is how exactly a List knows when a problem began, if its Check does not say.
const lookEvery = time.Second

// A Check gives a part's present problems. It is called for each probe and each page, so it answers
// from what the part knows and waits for no server. It may leave Since unset.
type Check func() []wire.Problem

// If gives p with err as its cause, or nothing if err is nil.
func If(err error, p wire.Problem) []wire.Problem {
	if err == nil {
		return nil
	}
	p.Cause = err.Error()
	return []wire.Problem{p}
}

// Problem gives p with the cause and the start of the current outage, or nothing if there is none.
func (m *Monitor) Problem(p wire.Problem) []wire.Problem {
	outage := m.Outage()
	p.Since = outage.Since
	return If(outage.Err, p)
}

// A List is the worker's one account of what is wrong. The status, readiness, the metrics and the
// console all draw on it. Add every Check before anything reads it.
type List struct{ checks []*watchedCheck }

type watchedCheck struct {
	check Check
	grace time.Duration

	mu        sync.Mutex
	firstSeen map[problemKind]time.Time
}

type problemKind struct{ part, code string }

// Add adds a part's problems to the list.
func (l *List) Add(check Check) { l.AddLasting(0, check) }

// AddLasting is Add for states that are normal for a while, and a problem once they have lasted so long.
func (l *List) AddLasting(grace time.Duration, check Check) {
	l.checks = append(l.checks, &watchedCheck{check: check, grace: grace})
}

// All returns the present problems, in the order in which their checks were added.
func (l *List) All() []wire.Problem {
	all := []wire.Problem{}
	for _, c := range l.checks {
		all = append(all, c.problems()...)
	}
	return all
}

func (c *watchedCheck) problems() (lasting []wire.Problem) {
	found := c.check()
	c.mu.Lock()
	defer c.mu.Unlock()
	now, before := time.Now(), c.firstSeen
	c.firstSeen = map[problemKind]time.Time{}
	for _, p := range found {
		kind := problemKind{p.Part, p.Code}
		first, known := before[kind]
		if !known {
			first = now
		}
		c.firstSeen[kind] = first
		if p.Since.IsZero() {
			p.Since = first
		}
		if c.grace == 0 || now.Sub(p.Since) >= c.grace {
			p.Since = p.Since.UTC()
			lasting = append(lasting, p)
		}
	}
	return lasting
}

// Watch looks at the checks until ctx ends, so that a problem's start is known though nobody asked then.
func (l *List) Watch(ctx context.Context) error {
	for retry.Pause(ctx, lookEvery) == nil {
		l.All()
	}
	return nil
}

// Unready returns the cause of the first problem that should keep traffic from the worker, or nil.
func Unready(problems []wire.Problem) error {
	for _, p := range problems {
		if p.Unready {
			return errors.New(p.Cause)
		}
	}
	return nil
}
