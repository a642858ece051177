package triggers

import (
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
func storeWithHistory(t *testing.T, renames int) *store.DB {
	db, err := store.Open(t.TempDir(), Format)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		e := &edit{tx: tx, changed: map[string]*wire.Trigger{}}
		for n := range renames + 1 {
			for _, id := range []string{"a", "ab", "b"} {
				var command any = &wire.TriggerUpdate{ID: id, Name: new(fmt.Sprint(n))}
				if n == 0 {
					command = &wire.NewTrigger{ID: id, Name: "0", Topic: "t", Script: "s"}
				}
				_, err := e.apply(command, &consumer.Message{Time: time.Now()})
				require.NoError(t, err)
			}
		}
		return nil
	}))
	return db
}

func TestHistoryPagesOfOneID(t *testing.T) {
	require.NoError(t, storeWithHistory(t, 499).View(func(tx *bolt.Tx) error {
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
		"revision 2 of the history": func(tx *bolt.Tx) error { return tx.Bucket(historyBucket).Delete(store.Uint64Key(2)) },
		"index lacks revision 4":    func(tx *bolt.Tx) error { return tx.Bucket(indexBucket).Delete(indexKey("a", 2)) },
		"7 in its index":            func(tx *bolt.Tx) error { return tx.Bucket(indexBucket).Put(indexKey("a", 3), store.Uint64Key(1)) },
		"history leaves 3":          func(tx *bolt.Tx) error { return tx.Bucket(triggersBucket).Delete([]byte("a")) },
		"not what its history says": func(tx *bolt.Tx) error { return putJSON(tx.Bucket(triggersBucket), []byte("a"), wire.Trigger{ID: "a"}) },
		"are counted as":            func(tx *bolt.Tx) error { return store.Count(tx, countBytes, 1) },
	} {
		db := storeWithHistory(t, 1)
		require.NoError(t, db.View(Check))
		require.NoError(t, db.Update(damage))
		require.ErrorContains(t, db.View(Check), finding)
	}
}
