package projection

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// damage changes the last byte of the first row that holds a text, behind its checksum's back.
func (h *harness) damage(bucket []byte, holds string) (key []byte) {
	require.NoError(h.t, h.config.Store.Update(func(tx *bolt.Tx) error {
		c := tx.Bucket(bucket).Cursor()
		for k, v := c.First(); k != nil; k, v = c.Next() {
			if bytes.Contains(v, []byte(holds)) {
				key, v = bytes.Clone(k), bytes.Clone(v)
				v[len(v)-1] ^= 1
				return tx.Bucket(bucket).Put(key, v)
			}
		}
		return fmt.Errorf("no row of %s holds %q", bucket, holds)
	}))
	return key
}

func TestADamagedRecordIsNeitherServedNorProjected(t *testing.T) {
	h := withDependants(t, 2)
	h.change("from", put("hit", `{"to":1,"price":100}`))
	h.settle()
	good := h.contents()
	h.damage(bodiesBucket, "price")

	require.ErrorContains(t, h.config.Store.Check(Check), `record "hit" of b/from`)
	shown, err := h.Record(ctx, wire.RecordRequest{Bundle: "b", Dictionary: "from", Key: "hit", Locale: "en"})
	require.NoError(t, err)
	require.Equal(t, wire.Record{Key: "hit", Damaged: true}, shown)
	require.Len(t, h.stored("from"), 3)
	require.Equal(t, []string{"hit: " + damagedReason}, h.verify("from").Parked.Samples)
	h.backfill("from", true)
	h.settle()
	require.Equal(t, good, h.contents())
	require.Equal(t, "hit", h.status().Parked[0].Key)

	h.change("from", put("hit", `{"to":2}`))
	h.settle()
	require.Zero(t, h.status().Dirty)
	require.Equal(t, []string{"from:k00", "from:k01"}, h.contents()["fk:b:target:1"])
	require.True(t, new(h.verify("from")).Clean())
}

func TestADamagedTargetLeavesItsLabelsAsTheyWere(t *testing.T) {
	h := withDependants(t, 2)
	h.define(referring("by-code", "target.code"))
	h.change("target", put("1", `{"name":"old","code":"X"}`))
	h.change("by-code", put("k", `{"to":"X"}`))
	h.settle()
	good := h.contents()
	h.damage(bodiesBucket, `"code"`)
	h.backfill("from", true)
	h.backfill("by-code", true)
	h.settle()
	require.Equal(t, good, h.contents())
	require.Equal(t, 3, h.status().ParkedCount)

	h.change("target", put("1", `{"name":"new","code":"Y"}`))
	h.settle()
	require.Zero(t, h.status().Dirty)
	require.Equal(t, 2, h.countWith("new"))
	require.Zero(t, h.countWith("old"))
}

func TestADefinitionOutlivesOneOfItsCopies(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	h.change("d", put("a", `{}`))
	h.damage(dictionariesBucket, "Definition")
	h.latest.Store(&catalog{})
	require.Len(t, h.stored("d"), 1)
	h.define(`"name":"d","scope":"written anew"`)
}

func TestNoBytesMakeADecoderPanic(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 3))
	sound := record{stub: stub{version: new(int64(7))}, serial: 3, entries: []entry{{2, "target", "value"}}, data: "{}"}.appendTo(nil)
	damaged := 0
	for range 20_000 {
		raw := bytes.Clone(sound[:random.IntN(len(sound)+1)])
		for range min(len(raw), random.IntN(12)) {
			raw[random.IntN(len(raw))] = byte(0x7f + random.IntN(0x81))
		}
		r := decodeRecord(raw, nil)
		require.Equal(t, r.data == "", r.damaged)
		damaged += int(oneIf(r.damaged))
		decodeChange(1, raw)
		countMisses(raw)
		_ = slices.Collect(decodeQueueItem(raw).all())
	}
	require.Greater(t, damaged, 10_000)
}

// Whichever rows are missing, a repair ends with a sound store, keeps every record that is whole, and
// brings Valkey into step.
func TestMendMakesAStoreWholeWhateverIsMissing(t *testing.T) {
	h := withDependants(t, 0)
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 4))
		h.define(`"name":"target"`)
		h.define(referring("from", "target.code"))
		h.change("target", put("1", fmt.Sprintf(`{"name":"label %d","code":"X"}`, seed)))
		for i := range 12 {
			h.change("from", put(fmt.Sprint(i), fmt.Sprintf(`{"to":"X","n":%d}`, seed)), remove(fmt.Sprint((i+1)%12)))
			h.step()
		}
		before := h.stored("from")
		require.NoError(t, h.config.Store.Update(func(tx *bolt.Tx) error {
			// One copy of each definition stays.
			for _, name := range Format.Buckets[seed%2 : len(Format.Buckets)] {
				if seed%2 == 0 && bytes.Equal(name, stateCopiesBucket) {
					continue
				}
				var keys [][]byte
				for key := range scan(store.BucketOf(tx, name), nil, "") {
					if random.IntN(6) == 0 {
						keys = append(keys, []byte(key))
					}
				}
				for _, key := range keys {
					require.NoError(t, tx.Bucket(name).Delete(key))
				}
			}
			return nil
		}))

		var lost []string
		require.NoError(t, mend(h.config.Store, func(what string) { lost = append(lost, what) }))
		require.NoError(t, h.config.Store.Check(Check))
		after := h.stored("from")
		for key, data := range after {
			require.Equal(t, before[key], data)
		}
		require.NotEmpty(t, after)
		require.GreaterOrEqual(t, len(lost), min(len(before)-len(after), 1))
		h.restart()
		h.settle()
		require.True(t, new(h.verify("from")).Clean())
	}
}
