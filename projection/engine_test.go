package projection

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// referring defines a projected dictionary whose field "to" has a label.
func referring(name, target string) string {
	return fmt.Sprintf(`"name":%q,"projection":true,"locales":["en"],"schema":{"properties":{"to":{"x-references":%q,"x-resolve-label":true}}}`, name, target)
}

// withDependants has n records of "from", k00 and up, that refer to the record 1 of "target".
func withDependants(t *testing.T, n int) *harness {
	t.Parallel()
	h := openHarness(t, testenv.StartValkey(t).Connect())
	h.define(`"name":"target"`)
	h.define(referring("from", "target"))
	h.change("target", put("1", `{"name":"old"}`))
	for i := range n {
		h.change("from", put(fmt.Sprintf("k%02d", i), `{"to":1}`))
	}
	h.settle()
	h.page.weight, h.share.weight = 4, 4
	return h
}

func (h *harness) countWith(text string) (n int) {
	for _, value := range h.contents() {
		n += strings.Count(fmt.Sprint(value), text)
	}
	return n
}

func TestLocaleFallback(t *testing.T) {
	h := withDependants(t, 0)
	const reader = `"name":"from","projection":true,"locales":["en","de","pt-BR"],"defaultLocale":"de","schema":{"properties":{
		"name":{"x-localized":true},"tags":{"items":{"x-localized":true}},"to":{"x-references":"target","x-resolve-label":true}}}`
	h.define(`"name":"target","defaultLocale":"ru"`)
	h.define(reader)
	h.change("target", put("RU", `{"name":{"ru":"Россия","en":"","pt":"Rússia"}}`))
	h.change("from", put("k", `{"name":{"de":"Eins","PT_br":"Um"},"tags":[{"en":"a"},"b"],"businessKey":"mine","to":"RU","n":1.10}`))
	h.settle()
	require.Equal(t, `{"businessKey":"k","name":"Eins","tags":["a","b"],"to":"RU","n":1.10,"_resolved":{"to":"Россия"}}`, h.get("dict:b:from:en:k"))
	require.Equal(t, `{"businessKey":"k","name":"Eins","tags":[null,"b"],"to":"RU","n":1.10,"_resolved":{"to":"Россия"}}`, h.get("dict:b:from:de:k"))
	require.Equal(t, `{"businessKey":"k","name":"Um","tags":[null,"b"],"to":"RU","n":1.10,"_resolved":{"to":"Rússia"}}`, h.get("dict:b:from:pt-BR:k"))

	require.False(t, h.define(reader+`,"fallback":false`).BackfillNeeded)
	h.settle()
	require.Equal(t, `{"businessKey":"k","tags":["a","b"],"to":"RU","n":1.10}`, h.get("dict:b:from:en:k"))
	require.Equal(t, `{"businessKey":"k","name":"Um","tags":[null,"b"],"to":"RU","n":1.10}`, h.get("dict:b:from:pt-BR:k"))
}

func TestCyclesAreHarmless(t *testing.T) {
	h := withDependants(t, 0)
	h.define(referring("self", "self"))
	h.define(referring("a", "b"))
	h.define(referring("b", "a"))
	for _, name := range []string{"first", "second"} {
		h.change("self", put("1", `{"name":"`+name+`","to":1}`))
		h.change("a", put("1", `{"name":"a `+name+`","to":1}`))
		h.change("b", put("1", `{"name":"b `+name+`","to":1.0}`))
		h.settle()
		require.Contains(t, h.get("dict:b:self:en:1"), `"_resolved":{"to":"`+name+`"}`)
		require.Contains(t, h.get("dict:b:a:en:1"), `"_resolved":{"to":"b `+name+`"}`)
		require.Contains(t, h.get("dict:b:b:en:1"), `"_resolved":{"to":"a `+name+`"}`)
	}
}

func TestReferenceByAFieldOfAnyLength(t *testing.T) {
	h := withDependants(t, 0)
	code := strings.Repeat("x", 40_000)
	h.change("target", put("2", `{"name":"two","code":"`+code+`"}`), put("3", `{"name":"three","code":"`+code+`y"}`))
	h.define(referring("from", "target.code"))
	h.change("from", put("k", `{"to":"`+code+`"}`))
	h.settle()
	require.Equal(t, 1, h.countWith("two"))
	h.change("target", put("3", `{"name":"three","code":"`+code+`"}`))
	h.settle()
	require.Equal(t, wire.MissAmbiguous, h.misses("from")[0].Reason)
	h.change("target", remove("2"))
	h.settle()
	require.Equal(t, 1, h.countWith("three"))
}

func TestAFanOutSharesBatchesWithOtherWork(t *testing.T) {
	h := withDependants(t, 40)
	h.change("from", put("other", `{"to":2}`))
	h.settle()
	h.change("target", put("1", `{"name":"new"}`))
	h.step()
	h.change("from", put("fresh", `{}`))
	h.change("target", put("2", `{"name":"small"}`))
	h.step()
	require.NotEmpty(t, h.get("dict:b:from:en:fresh"))
	require.Contains(t, h.get("dict:b:from:en:other"), "small")
	require.Greater(t, h.countWith("old"), 30)
	require.Positive(t, h.status().Dirty)
}

func TestRelabelsCollapseAndStarveNobody(t *testing.T) {
	h := withDependants(t, 40)
	for i := range 100 {
		h.change("target", put("1", fmt.Sprintf(`{"name":"burst %d"}`, i)))
	}
	batches := 0
	for h.step() {
		batches++
	}
	require.Equal(t, 40/4, batches)
	require.Equal(t, 40, h.countWith("burst 99"))

	for i := range 40 / 4 {
		h.change("target", put("1", fmt.Sprintf(`{"name":"stream %d"}`, i)))
		h.step()
	}
	require.Zero(t, h.countWith("burst"))
	h.settle()
	require.Equal(t, 40, h.countWith("stream 9"))
}

func TestABackfillResumesAndRevivesNothing(t *testing.T) {
	h := withDependants(t, 10)
	started := h.backfill("from", false)
	require.Equal(t, started.ID, h.backfill("from", false).ID)
	h.step()
	require.NoError(t, h.update(func(ed *edit) error { return ed.advanceJobs(0) }))
	h.change("from", remove("k00"), remove("k03"), remove("k09"))
	h.restart()
	h.step()
	require.Equal(t, 2, h.status().Jobs[0].Processed)
	h.settle()
	require.Equal(t, 7, h.countWith("old"))
	require.Equal(t, []string{"k01", "k02", "k04", "k05", "k06", "k07", "k08"}, h.contents()["dictidx:b:from"])
}

func TestVerifyAndRepairKeepToOneDictionary(t *testing.T) {
	h := withDependants(t, 3)
	h.define(referring("from2", "target"))
	h.change("from2", put("k", `{"to":1}`))
	h.settle()
	h.do("SET", "dict:b:from2:en:stray", "{}")
	h.do("SET", "dict:bb:from:en:stray", "{}")
	h.do("SADD", "fk:b:target:1", "from2:stray")
	h.do("SET", "fk:b:target:foreign", "not a set")
	want := h.contents()

	h.do("DEL", "dict:b:from:en:k00")
	h.do("SREM", "dictidx:b:from", "k01")
	h.do("SET", "dict:b:from:en:k02", "{}")
	h.do("SET", "dict:b:from:en:gone", "{}")
	h.do("SET", "dict:b:from:fr:k00", "{}")
	h.do("SADD", "dictidx:b:from", "gone")
	h.do("SADD", "fk:b:target:2", "from:k00")
	found := h.verify("from")
	require.Equal(t, wire.Findings{Count: 2, Samples: []string{"dict:b:from:en:k00", "dictidx:b:from k01"}}, found.Missing)
	require.Equal(t, wire.Findings{Count: 1, Samples: []string{"dict:b:from:en:k02"}}, found.Stale)
	require.ElementsMatch(t, []string{"dict:b:from:en:gone", "dict:b:from:fr:k00", "dictidx:b:from gone", "fk:b:target:2 from:k00"}, found.Stray.Samples)

	for i := range 10_000 {
		h.do("SADD", "fk:b:target:1", fmt.Sprint("from:stray", i))
	}
	h.backfill("from", true)
	h.settle()
	require.Equal(t, want, h.contents())
	require.Equal(t, 10_004, h.status().Jobs[0].Removed)

	forged := fmt.Sprintf(`{"strays":{"phase":3,"sets":[{"key":%q}]}}`, base64.StdEncoding.EncodeToString([]byte("sessions")))
	_, err := h.Verify(ctx, wire.VerifyRequest{Bundle: "b", Dictionary: "from", Cursor: base64.RawURLEncoding.EncodeToString([]byte(forged))})
	require.Equal(t, errCursor, err)
}

func TestALossInMidBatchOutlivesACrash(t *testing.T) {
	h := withDependants(t, 3)
	h.change("from", put("fresh", `{}`))
	h.flush()
	require.ErrorIs(t, h.batchWithoutCommit(), errCounterMoved)
	h.restart()
	h.settle()
	require.Equal(t, 3, h.countWith("old"))
}

func TestRecordsInNoOrderShareTheirPages(t *testing.T) {
	h := withDependants(t, 1)
	h.segmentBits = 10
	const batches, batch = 16, 1000
	var pages int64
	for n := range batches {
		changes := make([]string, batch)
		for i := range changes {
			at := (n*batch + i) * 7919 % (batches * batch)
			changes[i] = put(fmt.Sprint(at), fmt.Sprintf(`{"to":"%0100d","notes":"%0500d"}`, at*31%5000, 0))
		}
		list := parseChanges(fmt.Appendf(nil, `{"bundle":"b","dictionary":"from","changes":[%s]}`, strings.Join(changes, ",")))
		require.NoError(t, h.update(func(ed *edit) error {
			d, _ := ed.live("b", "from")
			list.check(d)
			var p progress
			err := ed.applyChanges(ed.openLog(d, wire.DictChange{ID: fmt.Sprint(n)}), list.accepted, &p)
			require.Equal(t, batch, p.applied)
			require.Len(t, list.accepted[0].entries, 1)
			err = errors.Join(err, ed.flush())
			pages = new(ed.tx.Stats()).GetNodeCount()
			return err
		}))
	}
	require.Less(t, pages, int64(batch/2), "pages that the last batch had to rewrite")
}

func TestCheckFindsDamage(t *testing.T) {
	h := withDependants(t, 3)
	deleteFirst := func(bucket []byte) func(*bolt.Tx) error {
		return func(tx *bolt.Tx) error {
			key, _ := tx.Bucket(bucket).Cursor().First()
			return tx.Bucket(bucket).Delete(key)
		}
	}
	for cause, damage := range map[string]func(*bolt.Tx) error{
		`the index lacks record "k00"`:            deleteFirst(indexBucket),
		"b/target: there are 0 keys but 1 bodies": deleteFirst(keysBucket),
		"b/target: record":                        deleteFirst(bodiesBucket),
		"b/from: the totals":                      deleteFirst(sizesBucket),
		"the counter dict-queued":                 func(tx *bolt.Tx) error { return store.Count(tx, countQueued, 1) },
		"belongs to no dictionary": func(tx *bolt.Tx) error {
			return store.BucketOf(tx, tombstonesBucket).Put(ordinal(99).key("k"), []byte{0})
		},
		"change 1 of the history is incomplete": deleteFirst(revisionsBucket),
	} {
		require.ErrorContains(t, h.config.Store.Update(func(tx *bolt.Tx) error {
			require.NoError(t, damage(tx))
			return Check(tx)
		}), cause)
	}
}
