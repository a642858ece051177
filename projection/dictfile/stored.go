package dictfile

import (
	"context"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// recordsPerLookup is about how many records can be listed in the time of one look-up.
const recordsPerLookup = 50

// An entry is what an import remembers of a key. Its size does not depend on the record's.
type entry struct {
	digest  uint64
	version int64
	// fingerprint is that of the record as the import read it. It is empty if there was none, if it was
	// damaged, or if the import replaces records whatever they hold.
	fingerprint string
	// data is the record in the spool, if the import may need it.
	data span
	// line is where the file last had the key, or zero, and lineVersion the version it gave there.
	lineVersion                      int64
	line                             uint32
	lineVersioned, exists, versioned bool
	// restorable says that the record was pruned or is damaged, so its own version may bring it back.
	restorable bool
	// outdated says that every row of the key so far was stale.
	outdated bool
}

// storedRecords knows what the worker holds for each key. It asks key by key until that has cost as much
// as listing all would, so a short file is quick whatever the size of the dictionary.
type storedRecords struct {
	client *client.Client
	id     wire.DictionaryID
	spool  *spool

	entries     map[string]entry
	lookupsLeft int
	complete    bool
	// listed counts the records that the worker listed.
	listed       int
	keepsAllData bool
	merges       bool

	// deleted holds the deleted records that have versions, once they are all listed.
	deleted            map[string]entry
	deletedLookupsLeft int

	// table is the layout whose missing columns must erase nothing. atRisk says that they would, of
	// some record met so far, if the file has its key.
	table           *layout
	guarded, atRisk bool
}

func newStoredRecords(c *client.Client, dictionary wire.Dictionary, spool *spool, options ImportOptions) *storedRecords {
	s := &storedRecords{
		client: c, id: dictionary.ID(), spool: spool, entries: map[string]entry{},
		keepsAllData: options.DryRun || options.Mode == Merge, guarded: options.Mode == Guarded,
		merges:             options.Mode == Merge,
		deletedLookupsLeft: dictionary.Deleted / recordsPerLookup,
	}
	if !options.Prune {
		s.lookupsLeft = dictionary.Records / recordsPerLookup
	}
	if dictionary.Deleted == 0 {
		s.deleted = map[string]entry{}
	}
	return s
}

// get returns the entry of a row's key.
func (s *storedRecords) get(ctx context.Context, r row) (entry, error) {
	if s.guarded {
		s.table = r.layout
	}
	e, err := s.getLive(ctx, r.Key)
	if err != nil || e.exists || e.line != 0 || r.Version == nil {
		return e, err
	}
	return s.getDeleted(ctx, r.Key)
}

func (s *storedRecords) getLive(ctx context.Context, key string) (entry, error) {
	if e, ok := s.entries[key]; ok || s.complete {
		return e, nil
	}
	s.lookupsLeft--
	if s.lookupsLeft < 0 {
		err := s.listAll(ctx)
		return s.entries[key], err
	}
	request := wire.RecordRequest{Bundle: s.id.Bundle, Dictionary: s.id.Dictionary, Key: key}
	record, err := client.Ask(ctx, s.client, wire.GetRecord, request)
	if wire.HasCode(err, wire.NotFound) {
		return entry{}, nil
	}
	if err != nil {
		return entry{}, err
	}
	return s.entryOf(record)
}

func (s *storedRecords) listAll(ctx context.Context) error {
	for record, err := range s.client.Records(ctx, s.id) {
		if err != nil {
			return err
		}
		s.listed++
		if _, known := s.entries[record.Key]; known {
			continue
		}
		s.entries[record.Key], err = s.entryOf(record)
		if err != nil {
			return err
		}
	}
	s.complete = true
	return nil
}

func (s *storedRecords) entryOf(record wire.Record) (e entry, err error) {
	e = entry{exists: true, digest: digest(record.Data), restorable: record.Damaged}
	if record.Version != nil {
		e.version, e.versioned = *record.Version, true
	}
	if record.Damaged {
		return e, nil
	}
	if s.buildsOnStored() {
		e.fingerprint = wire.Fingerprint(record.Data)
	}
	atRisk := s.table != nil && len(s.table.erasedBy(nil, record.Data)) > 0
	s.atRisk = s.atRisk || atRisk
	if atRisk || s.keepsAllData {
		e.data, err = s.spool.put(record.Data)
	}
	return e, err
}

func (s *storedRecords) getDeleted(ctx context.Context, key string) (entry, error) {
	if s.deleted != nil {
		return s.deleted[key], nil
	}
	request := wire.ListDeletedRequest{
		Paging: wire.Paging{Limit: new(wire.MaxLimit)}, Bundle: s.id.Bundle, Dictionary: s.id.Dictionary,
	}
	found := map[string]entry{}
	s.deletedLookupsLeft--
	if s.deletedLookupsLeft >= 0 {
		request.Key = key
	} else {
		s.deleted = found
	}
	for {
		page, err := client.Ask(ctx, s.client, wire.ListDeletedRecords, request)
		for _, d := range page.Items {
			found[d.Key] = entry{version: d.Version, versioned: true, restorable: d.Pruned}
			request.After = d.Key
		}
		if err != nil || len(page.Items) == 0 || request.Key != "" {
			return found[key], err
		}
	}
}

// buildsOnStored reports whether the import must keep stored values that the file does not give.
func (s *storedRecords) buildsOnStored() bool { return s.merges || s.table != nil }

// condition is the IfStored of a row, with which it cannot erase what others write during the import.
func (s *storedRecords) condition(before entry) string {
	if !s.buildsOnStored() || before.exists {
		return before.fingerprint
	}
	return wire.Fingerprint(nil)
}

// mayBeErased reports whether a row further down may yet have the file refused.
func (s *storedRecords) mayBeErased() bool { return s.table != nil && (s.atRisk || !s.complete) }

// checkErasure returns an *EraseRefusal if the row would erase stored values for want of their columns.
func (s *storedRecords) checkErasure(r row, storedData []byte) error {
	if s.table == nil || len(storedData) == 0 {
		return nil
	}
	if fields := s.table.erasedBy(r.Data, storedData); len(fields) > 0 {
		return &EraseRefusal{Line: r.line, Key: r.Key, Fields: fields}
	}
	return nil
}
