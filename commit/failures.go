package commit

import (
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

const failedCounter = "log.failed."

var reasons = []string{wire.ReasonBadKey, wire.ReasonMissing, wire.ReasonBadEntry, wire.ReasonTooLarge}

// FailedKeys counts, by reason, the keys that this store has ever failed to commit.
func FailedKeys(tx *bolt.Tx) map[string]uint64 {
	counts := make(map[string]uint64, len(reasons))
	for _, reason := range reasons {
		counts[reason] = store.Counter(tx, failedCounter+reason)
	}
	return counts
}
