package triggers

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

// storeWithHistory holds triggers whose ids are prefixes of each other, renamed so many times each.
func storeWithHistory(t *testing.T, dir string, renames int) *store.DB {
	db, err := store.Open(dir, Format)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		e := newEdit(tx, &set{}, time.Time{})
		for n := range renames + 1 {
			for _, id := range []string{"a", "ab", "b"} {
				m := &consumer.Message{Time: time.Now()}
				if n == 0 {
					_, err = e.create(&wire.NewTrigger{ID: id, Name: "0", Topic: "t", Script: "s"}, m)
				} else {
					_, err = e.update(&wire.TriggerUpdate{ID: id, Name: new(fmt.Sprint(n))}, m)
				}
				require.NoError(t, err)
			}
		}
		return nil
	}))
	return db
}

func TestHistoryPagesOfOneID(t *testing.T) {
	require.NoError(t, storeWithHistory(t, t.TempDir(), 499).View(func(tx *bolt.Tx) error {
		for id, total := range map[string]int{"a": 500, "ab": 500, "b": 500, "": 1500, "0": 0, "aa": 0, "z": 0, "a\x00": 0} {
			page, err := readHistory(tx, wire.HistoryRequest{ID: id, Paging: wire.Paging{Offset: max(total-2, 0)}})
			require.NoError(t, err)
			require.Equal(t, total, page.TotalCount, id)
			require.Len(t, page.Items, min(total, 2))
			if total == 500 {
				require.Equal(t, []string{id, "1", id, "0"}, []string{page.Items[0].ID, page.Items[0].Trigger.Name, page.Items[1].ID, page.Items[1].Trigger.Name})
			}
		}
		return nil
	}))
}

func TestDiffNamesTheParametersThatChanged(t *testing.T) {
	with := func(params string) wire.Trigger { return wire.Trigger{Params: []byte(params)} }
	require.Equal(t, []wire.FieldChange{{Field: "params.b", From: "1", To: `"1"`}, {Field: "params.c", From: "2"}, {Field: "params.d", To: "null"}},
		Diff(with(`{"a":0,"b":1,"c":2}`), with(`{"d":null,"a":0,"b":"1"}`)))
	require.Equal(t, []wire.FieldChange{{Field: "params", To: "{}"}}, Diff(with(""), with("{}")))
	require.Empty(t, Diff(with(`{"a":0}`), with(`{"a":0}`)))
}

func TestCheckFindsDamage(t *testing.T) {
	for finding, damage := range map[string]func(tx *bolt.Tx) error{
		"revision 2 of the history": func(tx *bolt.Tx) error { return store.BucketOf(tx, historyBucket).Delete(store.Uint64Key(2)) },
		"index lacks revision 4":    func(tx *bolt.Tx) error { return store.BucketOf(tx, indexBucket).Delete(indexKey("a", 2)) },
		"7 in its index": func(tx *bolt.Tx) error {
			return store.BucketOf(tx, indexBucket).Put(indexKey("a", 3), store.Uint64Key(1))
		},
		"history leaves 3": func(tx *bolt.Tx) error { return store.BucketOf(tx, triggersBucket).Delete([]byte("a")) },
		"not what its history says": func(tx *bolt.Tx) error {
			return store.PutJSON(store.BucketOf(tx, triggersBucket), []byte("a"), wire.Trigger{ID: "a"})
		},
	} {
		db := storeWithHistory(t, t.TempDir(), 1)
		require.NoError(t, db.View(Check))
		require.NoError(t, db.Update(damage))
		require.ErrorContains(t, db.View(Check), finding)
	}
}

// spoil changes one stored byte of a row, as a failing disk would.
func spoil(t *testing.T, db *store.DB, bucket, key []byte) {
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		stored := bytes.Clone(tx.Bucket(bucket).Get(key))
		stored[bytes.Index(stored, []byte(`"script":"s"`))+len(`"script":"`)] = 'x'
		return tx.Bucket(bucket).Put(key, stored)
	}))
}

func TestADamagedTriggerIsNeverServed(t *testing.T) {
	dir := t.TempDir()
	db := storeWithHistory(t, dir, 1)
	read := func() (s *set) {
		require.NoError(t, db.View(func(tx *bolt.Tx) error {
			s = readSet(tx)
			return nil
		}))
		return s
	}
	sound := read()
	spoil(t, db, triggersBucket, []byte("ab"))
	require.Equal(t, sound, read(), "its last change is a whole copy")

	spoil(t, db, historyBucket, store.Uint64Key(5))
	require.Len(t, read().triggers, 2)
	require.Equal(t, []string{"ab"}, read().damaged)
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		page, err := readHistory(tx, wire.HistoryRequest{ID: "ab"})
		require.Equal(t, wire.TriggerChange{Revision: 5, ID: "ab", Damaged: true}, page.Items[0])
		return err
	}))

	require.NoError(t, db.Close())
	folder, err := store.Lock(dir)
	require.NoError(t, err)
	defer folder.Unlock()
	faults, err := folder.Check(t.Context(), Format, nil)
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(faults), `trigger "ab"`)
	_, err = folder.Repair(t.Context(), Format, nil)
	require.NoError(t, err)
	faults, err = folder.Check(t.Context(), Format, nil)
	require.NoError(t, err)
	require.Empty(t, faults)
}
