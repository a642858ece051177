package projection

import (
	"errors"

	"github.com/tidwall/gjson"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// migrateVersion1 gives every row a checksum, and each dictionary an empty history. The rows keep their
// bytes: what version 2 adds to them is flagged, or comes at their end.
func migrateVersion1(m *store.Migrator) error {
	states, err := readAll[state](store.BucketOf(m.Old, dictionariesBucket), "", noLimit)
	if err != nil {
		return err
	}
	for _, name := range [][]byte{
		talliesBucket, keysBucket, tombstonesBucket, sizesBucket, missesBucket, indexBucket, queueBucket,
		cascadesBucket, cascadeAgesBucket, jobsBucket, finishedBucket, parkedBucket, writerBucket,
	} {
		if err := m.Copy(name, nil); err != nil {
			return err
		}
	}
	if err := m.Copy(bodiesBucket, emptyIfDamaged); err != nil {
		return err
	}
	err = m.New.Update(func(tx *bolt.Tx) (err error) {
		for _, s := range states {
			err = errors.Join(err, saveState(tx, s))
		}
		return err
	})
	if err != nil {
		return err
	}
	return New(Config{Store: m.New}).update((*edit).beginVersion2)
}

// emptyIfDamaged keeps a body that is plainly damaged from getting a good checksum. An empty body reads
// as damaged, so it costs only its own record.
func emptyIfDamaged(key, body []byte) ([]byte, []byte, error) {
	if !gjson.Valid(decodeRecord(body, nil).data) {
		return key, []byte{}, nil
	}
	return key, body, nil
}

// beginVersion2 also has Valkey rewritten, since version 1 was rendered with another locale fallback
// and knew fewer reasons for a miss.
func (ed *edit) beginVersion2() error {
	position, err := store.ReadPosition(ed.tx)
	if err != nil {
		return err
	}
	for _, d := range ed.all {
		if d.dropped() {
			continue
		}
		// Each tombstone of version 1 has a version.
		deleted := tally{deleted: ed.sum(tombstonesBucket, d.Table.prefix(), one)}
		err := errors.Join(addTally(ed.tx, d.Table, deleted), ed.saveHistory(d.Table, historyState{since: position.Time}))
		if err != nil {
			return err
		}
	}
	return ed.rewriteAll()
}
