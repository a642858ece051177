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
func (b *batch) listMalformed(tx *consumer.Tx, m *consumer.Message, found []malformedField) error {
	var fields []string
	var keys []wire.Failure
	for _, field := range found {
		if slices.Contains(b.listed, field.name) {
			continue
		}
		b.listed = append(b.listed, field.name)
		listedAt := time.Unix(int64(store.Counter(tx.Tx, malformedCounter+field.name)), 0)
		if m.Time.Sub(listedAt) < relistAfter {
			continue
		}
		if err := store.SetCounter(tx.Tx, malformedCounter+field.name, uint64(m.Time.Unix())); err != nil {
			return err
		}
		fields = append(fields, field.name)
		keys = slices.Compact(append(keys, wire.Failure{Key: field.key, Reason: wire.ReasonMalformed}))
	}
	if len(fields) == 0 {
		return nil
	}
	const advice = "absent, of the wrong type, or a time that is not Unix milliseconds. " +
		"Such entries are stored and marked, and each field is listed once a day"
	return tx.Reject(m, fmt.Sprintf("malformed %s: %s", strings.Join(fields, ", "), advice), keys, len(keys))
}
