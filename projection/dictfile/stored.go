package dictfile

import (
	"context"
	"hash/maphash"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// recordsPerLookup is about how many records can be listed in the time of one look-up.
const recordsPerLookup = 50

// An entry is what an import remembers of a key. Its size does not depend on the record's.
type entry struct {
	digest  uint64
	version int64
	// line is where the file last had the key, or zero, and lineVersion the version it gave there.
	lineVersion                      int64
	line                             uint32
	lineVersioned, exists, versioned bool
}

// storedRecords knows what the worker holds for each key. It asks key by key until that has cost as much
// as listing all would, so a short file is quick whatever the size of the dictionary.
type storedRecords struct {
	client *client.Client
	id     wire.DictionaryID

	entries     map[string]entry
	lookupsLeft int
	complete    bool
}

func (l *storedRecords) get(ctx context.Context, key string) (entry, error) {
	if e, ok := l.entries[key]; ok || l.complete {
		return e, nil
	}
	l.lookupsLeft--
	if l.lookupsLeft < 0 {
		err := l.listAll(ctx)
		return l.entries[key], err
	}
	record, err := client.Ask(ctx, l.client, wire.GetRecord, wire.RecordRequest{Bundle: l.id.Bundle, Dictionary: l.id.Dictionary, Key: key})
	if wire.HasCode(err, wire.NotFound) {
		return entry{}, nil
	}
	return entryOf(record), err
}

func (l *storedRecords) listAll(ctx context.Context) error {
	for record, err := range l.client.Records(ctx, l.id) {
		if err != nil {
			return err
		}
		if _, ok := l.entries[record.Key]; !ok {
			l.entries[record.Key] = entryOf(record)
		}
	}
	l.complete = true
	return nil
}

func entryOf(record wire.Record) entry {
	e := entry{exists: true, digest: digest(record.Data)}
	if record.Version != nil {
		e.version, e.versioned = *record.Version, true
	}
	return e
}

// The seed differs in each process. If two records ever had the same digest, the next import would
// tell them apart.
var digestSeed = maphash.MakeSeed()

// digest is equal for JSON values that differ only in white space, escapes or the order of fields.
func digest(record []byte) uint64 { return digestOf(gjson.ParseBytes(record), maxDigestDepth) }

// maxDigestDepth is more than the worker lets a record nest. Each level scans what lies below it,
// so what is deeper counts as plain text.
const maxDigestDepth = 100

func digestOf(value gjson.Result, levels int) uint64 {
	switch {
	case value.Type == gjson.String:
		return maphash.String(digestSeed, value.Str)
	case value.Type != gjson.JSON || levels == 0:
		return ^maphash.String(digestSeed, value.Raw)
	}
	// A member counts with its index in an array, and with the hash of its name in an object.
	sum, position := uint64(value.Raw[0]), uint64(0)
	isObject := value.IsObject()
	for name, member := range value.ForEach {
		position++
		if isObject {
			position = maphash.String(digestSeed, name.Str)
		}
		sum += maphash.Comparable(digestSeed, [2]uint64{position, digestOf(member, levels-1)})
	}
	return sum
}
