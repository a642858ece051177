package firing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

// releaseTime is how long a released subject is left to a user's stream.
const releaseTime = time.Minute

// byHand begins the origin of a firing whose command gave the data.
const byHand = "by hand"

// A Finder returns the stored trigger with an id, or a not_found.
type Finder func(id string) (wire.Trigger, error)

// Fire carries out wire.FireTrigger.
func (e *Engine) Fire(tx *bolt.Tx, req *wire.FireRequest, m *consumer.Message, find Finder) (outcome wire.FireOutcome, err error) {
	id, ev, how := req.ID, event{subject: req.Subject, body: req.Data}, byHand
	if req.Rerun != "" {
		first, err := findRecord(tx, req.Rerun)
		if err != nil {
			return outcome, err
		}
		if first.reason == reasonErased {
			return outcome, wire.Errorf(wire.Conflict, "the event of %s was erased", first.id)
		}
		if len(first.body) < first.size {
			return outcome, wire.Errorf(wire.Conflict, "only the first %d bytes of the event of %s were kept", len(first.body), first.id)
		}
		id, ev, how = first.trigger, first.event, "rerun of "+first.id
	}
	t, err := find(id)
	switch {
	case err != nil:
		return outcome, err
	case !t.Durable:
		return outcome, wire.Errorf(wire.Conflict, "trigger %q is not durable, so only an event on its topic fires it", id)
	case !t.Enabled:
		return outcome, wire.Errorf(wire.Conflict, "trigger %q is off", id)
	case req.Subject != "" && (t.Topic == "" || !wire.TopicMatches(t.Topic, req.Subject)):
		return outcome, wire.Errorf(wire.BadRequest, "the topic of trigger %q does not match the subject %s", id, req.Subject)
	}
	if req.Rerun == "" {
		ev.subject = cmp.Or(ev.subject, t.Topic)
		if t.Schedule != "" && ev.body == nil {
			ev.body = scheduledBody(m.Time)
		}
	}
	r := newRecord(t.ID, QueueName(t), m.Time, fmt.Sprint("command ", m.Sequence), ev)
	r.origin = how + attributed(req.Attribution)
	tx.OnCommit(e.metrics.firings.Inc)
	return wire.FireOutcome{Result: wire.Accepted, Firing: r.listed(wire.FiringWaiting, "")}, e.putRecords(tx, r)
}

func attributed(by wire.Attribution) (text string) {
	if by.Actor != "" {
		text = ", by " + wire.Clip(by.Actor, 100)
	}
	if by.Reason != "" {
		text += ": " + wire.Clip(by.Reason, 300)
	}
	return text
}

func findRecord(tx *bolt.Tx, id string) (*record, error) {
	r, err := getRecord(tx, id)
	if err != nil {
		return nil, wire.Errorf(wire.Internal, "firing %q is damaged", id)
	}
	if r == nil {
		return nil, wire.Errorf(wire.NotFound, "there is no firing %q, or its record has made way for newer ones", wire.Clip(id, 100))
	}
	return r, nil
}

// Resolve carries out wire.RetryFirings, or else wire.DiscardFirings.
func (e *Engine) Resolve(tx *bolt.Tx, req *wire.FailedFirings, retry bool, find Finder) (wire.FailedFiringsOutcome, error) {
	records, more, err := failedRecords(tx, req, find)
	if err != nil {
		return wire.FailedFiringsOutcome{}, err
	}
	for _, r := range records {
		if retry {
			r.phase, r.reason = due, ""
		} else {
			r.skip("discarded" + attributed(req.Attribution) + "; " + r.reason)
		}
	}
	tx.OnCommit(e.trackNow.send)
	return wire.FailedFiringsOutcome{Result: wire.Accepted, Count: len(records), More: more}, e.putRecords(tx, records...)
}

func failedRecords(tx *bolt.Tx, req *wire.FailedFirings, find Finder) (records []*record, more bool, err error) {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(req.IDs))) {
		r, err := findRecord(tx, id)
		if err != nil {
			return nil, false, err
		}
		if r.phase != failed {
			return nil, false, wire.Errorf(wire.Conflict, "firing %s has not failed", id)
		}
		records = append(records, r)
	}
	if req.Trigger == "" {
		return records, false, nil
	}
	t, err := find(req.Trigger)
	if err != nil {
		return nil, false, err
	}
	var weight int
	for id := range openIDs(tx, failed, QueueName(t)) {
		if len(records) == wire.MaxLimit || weight > batchBytes {
			return records, true, nil
		}
		if r, _ := getRecord(tx, id); r != nil {
			records, weight = append(records, r), weight+r.weight()
		}
	}
	return records, false, nil
}

// Release carries out wire.ReleaseSubject. A restart forgets it.
func (e *Engine) Release(tx *bolt.Tx, req *wire.SubjectRelease) wire.SubjectReleaseOutcome {
	until := time.Now().Add(releaseTime).UTC()
	tx.OnCommit(func() {
		e.capture.mu.Lock()
		defer e.capture.mu.Unlock()
		e.capture.released[req.Subject] = until
	})
	return wire.SubjectReleaseOutcome{Result: wire.Accepted, Until: until}
}
