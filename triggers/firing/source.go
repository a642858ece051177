package firing

import (
	"math"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// A source is what the store knows of a stream that events are read from.
type source struct {
	Position store.Position `json:"position"`
	// Until there is a position, reading begins at the time From, or after the sequence Tail if that is earlier.
	From time.Time `json:"from,omitzero"`
	Tail uint64    `json:"tail,omitempty"`

	// No unread event is judged by the triggers as they were before Floor.
	Floor  time.Time `json:"floor,omitzero"`
	Fences []fence   `json:"fences,omitempty"`
}

// A fence says that the events after a sequence were stored after an edit. Their own times cannot prove that,
// since in a cluster they and the edit's may come from different clocks.
type fence struct {
	After uint64    `json:"after"`
	Edit  time.Time `json:"edit"`
}

// judgedAt returns the time whose triggers judge an event.
func (s *source) judgedAt(sequence uint64, stored time.Time) time.Time {
	at := s.Floor
	for _, f := range s.Fences {
		if sequence > f.After {
			at = f.Edit
		}
	}
	if stored.After(at) {
		return stored
	}
	return at
}

// update fences the latest edit at the stream's last sequence, and raises the floor past the fences that have been
// read. It reports whether anything changed.
func (s *source) update(latestEdit time.Time, last uint64) (changed bool) {
	if latestEdit.After(s.judgedAt(math.MaxUint64, time.Time{})) {
		s.Fences, changed = append(s.Fences, fence{last, latestEdit}), true
	}
	// A fence beyond the stream's end is from before the stream was made anew.
	for len(s.Fences) > 0 && (s.Fences[0].After <= s.Position.Sequence || s.Fences[0].After > last) {
		s.Floor, s.Fences, changed = s.Fences[0].Edit, s.Fences[1:], true
	}
	return changed
}

// endOfTime is later than any edit.
var endOfTime = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// oldestUnread is the earliest time whose triggers may still have to judge an event.
func oldestUnread(tx *bolt.Tx) time.Time {
	oldest := endOfTime
	for _, stream := range keysOf(tx, sourcesBucket) {
		if s, _ := getJSON[source](tx, sourcesBucket, stream); s.Floor.Before(oldest) {
			oldest = s.Floor
		}
	}
	return oldest
}

// A loss is the latest time that events may have gone unread.
type loss struct {
	Cause string    `json:"cause"`
	At    time.Time `json:"at"`
}

func (e *Engine) noteLoss(tx *bolt.Tx, cause string) error {
	latest := loss{cause, time.Now()}
	tx.OnCommit(func() {
		if earlier := e.capture.loss.Swap(&latest); earlier == nil || latest.At.Sub(earlier.At) > time.Minute {
			e.config.Log.Warn().Msg(cause)
		}
		e.metrics.losses.Inc()
	})
	return putJSON(tx, stateBucket, lossKey, latest)
}

// recordLoss is noteLoss in a transaction of its own.
func (e *Engine) recordLoss(cause string) error {
	return e.config.Store.Update(func(tx *bolt.Tx) error { return e.noteLoss(tx, cause) })
}
