package firing

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/internal/store"
)

// edits follows how far NATS has been arranged to fit the edits of durable triggers. Each count is of the
// transactions with such edits, and the start counts as one.
type edits struct {
	mu sync.Mutex
	// wanted have been made, for tried there has been an attempt, and for captured its capture has succeeded.
	wanted, tried, captured uint64
	// attempted is closed, and replaced, when an attempt ends.
	attempted chan struct{}
	held      []heldOutcome
}

type heldOutcome struct {
	edit         uint64
	needsCapture bool
	publish      func()
}

// Edited tells the engine that a transaction has changed durable triggers, and returns the edit's number.
func (e *Engine) Edited() uint64 {
	defer e.arrangeNow.send()
	e.edits.mu.Lock()
	defer e.edits.mu.Unlock()
	e.edits.wanted++
	return e.edits.wanted
}

// WhenInForce publishes an outcome once there has been an attempt to put all edits so far in force. One that
// promises that events are kept from now on needsCapture, and waits until they are, or are known not to be.
func (e *Engine) WhenInForce(needsCapture bool, publish func()) {
	e.edits.mu.Lock()
	defer e.edits.mu.Unlock()
	outcome := heldOutcome{e.edits.wanted, needsCapture, publish}
	if e.edits.allows(outcome) {
		publish()
		return
	}
	// A sender that misses its outcome sends again.
	if len(e.edits.held) < store.MaxOutcomes {
		e.edits.held = append(e.edits.held, outcome)
	}
}

func (ed *edits) allows(o heldOutcome) bool {
	return ed.captured >= o.edit || ed.tried >= o.edit && !o.needsCapture
}

// AwaitAttempt returns when there has been an attempt to put all edits so far in force, or ctx has ended. It gives
// the number of the last edit whose events are captured.
func (e *Engine) AwaitAttempt(ctx context.Context) (captured uint64) {
	e.edits.mu.Lock()
	defer e.edits.mu.Unlock()
	for wanted := e.edits.wanted; e.edits.tried < wanted && ctx.Err() == nil; {
		attempted := e.edits.attempted
		e.edits.mu.Unlock()
		select {
		case <-attempted:
		case <-ctx.Done():
		}
		e.edits.mu.Lock()
	}
	return e.edits.captured
}

// arrange makes the streams and consumers in NATS fit the triggers. It also runs unprompted, since users make and
// change streams at any time.
func (e *Engine) arrange(ctx context.Context) (time.Duration, error) {
	e.edits.mu.Lock()
	wanted, prompted := e.edits.wanted, e.edits.captured < e.edits.wanted
	e.edits.mu.Unlock()
	if !prompted && !e.used.Load() {
		return time.Hour, nil
	}
	current, err := e.prepareToArrange()
	if err != nil || !e.used.Load() {
		e.finishAttempt(wanted, err == nil)
		return time.Hour, err
	}
	faults := map[string]string{}
	// Capture comes last, so that a trigger which becomes durable is heard in both ways only briefly.
	consumersErr := e.arrangeConsumers(ctx, current, faults)
	captureErr := e.arrangeCapture(ctx, current, faults)
	if captureErr == nil {
		e.faults.Store(&faults)
	}
	e.finishAttempt(wanted, captureErr == nil)
	if prompted {
		e.scheduleNow.send()
		e.trackNow.send()
	}
	if e.handover.isActive() {
		return handoverPause, errors.Join(captureErr, consumersErr)
	}
	// A round takes longer as the triggers grow in number.
	return max(2*time.Second, time.Duration(len(current.durable))*2*time.Millisecond), errors.Join(captureErr, consumersErr)
}

func (e *Engine) prepareToArrange() (*rules, error) {
	current, err := e.currentRules()
	if err != nil {
		return nil, err
	}
	if !e.used.Load() {
		if err := e.noteFirstUse(current); err != nil || !e.used.Load() {
			return current, err
		}
	}
	return current, e.config.Owner()
}

// finishAttempt tells runtimes before it tells the senders of the edits.
func (e *Engine) finishAttempt(edit uint64, captured bool) {
	ed := &e.edits
	ed.mu.Lock()
	defer ed.mu.Unlock()
	if captured && ed.captured < edit {
		ed.captured = edit
		if e.used.Load() {
			e.config.Announce()
		}
	}
	ed.tried = edit
	close(ed.attempted)
	ed.attempted = make(chan struct{})
	var still []heldOutcome
	for _, outcome := range ed.held {
		if ed.allows(outcome) {
			outcome.publish()
		} else {
			still = append(still, outcome)
		}
	}
	ed.held = still
}
