package commit

import (
	"fmt"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	failedCounter = "log.failed."
	// maxShownKey is more than any valid key, and bounds an outcome that quotes bad ones.
	maxShownKey = 600
)

var reasons = []string{wire.ReasonBadKey, wire.ReasonMissing, wire.ReasonBadEntry, wire.ReasonTooLarge, wire.ReasonDamaged}

// FailedKeys counts, by reason, the keys that this store has ever failed to commit.
func FailedKeys(tx *bolt.Tx) map[string]uint64 {
	counts := make(map[string]uint64, len(reasons))
	for _, reason := range reasons {
		counts[reason] = store.Counter(tx, failedCounter+reason)
	}
	if counts[wire.ReasonDamaged] == 0 {
		delete(counts, wire.ReasonDamaged)
	}
	return counts
}

// outcome answers an announcement. Runtimes read no outcomes, so failed keys are also counted and
// listed for operators.
func (b *batch) outcome(tx *consumer.Tx, m *consumer.Message, a announcement) (any, error) {
	if a.refusal != nil {
		return nil, a.refusal
	}
	t := tally{failed: []wire.Failure{}}
	for _, at := range a.items {
		t.add(&b.all[at])
	}
	outcome := wire.CommitOutcome{Result: wire.Accepted, Committed: t.committed, FailedCount: t.failedCount, Failed: t.failed}
	if m.Repeat {
		return outcome, nil
	}
	if err := b.listMalformed(tx, m, t.malformed); err != nil || outcome.FailedCount == 0 {
		return outcome, err
	}
	var counts []string
	for _, reason := range reasons {
		if n := t.byReason[reason]; n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", reason))
			if err := store.Count(tx.Tx, failedCounter+reason, n); err != nil {
				return nil, err
			}
		}
	}
	reason := fmt.Sprintf("%d of %d keys failed: %s", t.failedCount, t.committed+t.failedCount, strings.Join(counts, ", "))
	return outcome, tx.Reject(m, reason, outcome.Failed, outcome.FailedCount)
}
