package projection

import (
	"bytes"
	"errors"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A rendering is what a record came to in Valkey. It has no bytes if the record is not there.
type rendering struct {
	key              string
	bytes, missCount int64
	misses           []byte
}

func encodeMisses(misses []wire.Miss) (b []byte) {
	for _, m := range misses {
		b = appendText(appendText(appendText(b, m.Field), wire.Clip(m.Value, wire.MaxRecordKeyBytes)), m.Reason)
	}
	return b
}

func (r *reader) miss(key string) wire.Miss {
	return wire.Miss{Key: key, Field: r.text(), Value: r.text(), Reason: r.text()}
}

func cloneMiss(m wire.Miss) wire.Miss {
	return wire.Miss{Key: strings.Clone(m.Key), Field: strings.Clone(m.Field), Value: strings.Clone(m.Value), Reason: strings.Clone(m.Reason)}
}

// saveRenderings keeps the size and the misses of each record, and their totals.
func (ed *edit) saveRenderings(table ordinal, renderings []rendering) error {
	sizes, misses := ed.tx.Bucket(sizesBucket).Cursor(), ed.tx.Bucket(missesBucket).Cursor()
	var delta tally
	for _, r := range renderings {
		key := table.key(r.key)
		in := reader(find(sizes, key))
		oldBytes, oldMisses := in.number(), in.number()
		delta.bytes, delta.misses = delta.bytes+r.bytes-oldBytes, delta.misses+r.missCount-oldMisses
		var sizeErr, missErr error
		switch {
		case r.bytes == oldBytes && r.missCount == oldMisses:
		case r.bytes == 0:
			sizeErr = sizes.Bucket().Delete(key)
		default:
			sizeErr = sizes.Bucket().Put(key, appendNumbers(nil, r.bytes, r.missCount))
		}
		if r.missCount == 0 && oldMisses > 0 {
			missErr = misses.Bucket().Delete(key)
		} else if r.missCount > 0 && (r.missCount != oldMisses || !bytes.Equal(find(misses, key), r.misses)) {
			missErr = misses.Bucket().Put(key, r.misses)
		}
		if err := errors.Join(sizeErr, missErr); err != nil {
			return err
		}
	}
	return addTally(ed.tx, table, delta)
}
