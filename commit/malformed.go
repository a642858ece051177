package commit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// malformedCounter, with a field's name, holds when that was last listed, in Unix seconds.
	malformedCounter = "log.malformed."
	// A runtime that gets a field wrong does so in every entry. It is listed once in relistAfter, so that
	// it does not push out the other rejects.
	relistAfter = 24 * time.Hour
)

// listMalformed lists an announcement among the rejects if it is the first to bring a field malformed.
func (b *batch) listMalformed(tx *consumer.Tx, m *consumer.Message, a announcement) error {
	var fields []string
	var keys []wire.Failure
	for _, at := range a.items {
		it := &b.all[at]
		found := len(fields)
		for _, field := range it.malformed {
			if slices.Contains(b.listed, field) {
				continue
			}
			b.listed = append(b.listed, field)
			listedAt := time.Unix(int64(store.Counter(tx.Tx, malformedCounter+field)), 0)
			if m.Time.Sub(listedAt) < relistAfter {
				continue
			}
			if err := store.SetCounter(tx.Tx, malformedCounter+field, uint64(m.Time.Unix())); err != nil {
				return err
			}
			fields = append(fields, field)
		}
		if len(fields) > found {
			keys = append(keys, wire.Failure{Key: it.name, Reason: wire.ReasonMalformed})
		}
	}
	if len(fields) == 0 {
		return nil
	}
	const advice = "absent, of the wrong type, or a time that is not Unix milliseconds. " +
		"Such entries are stored and marked, and each field is listed once a day"
	return tx.Reject(m, fmt.Sprintf("malformed %s: %s", strings.Join(fields, ", "), advice), keys)
}
