package projection

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// withTable has the dictionary "d", which is not projected and so needs no Valkey.
func withTable(t *testing.T) *harness {
	h := openHarness(t, nil)
	h.define(`"name":"d"`)
	return h
}

func versioned(key string, version int, data string) string {
	return fmt.Sprintf(`{"key":%q,"version":%d,"data":%s}`, key, version, data)
}

func (h *harness) as(id string, changes ...string) wire.ChangesOutcome {
	return h.send(fmt.Sprintf(`"dictionary":"d","changeId":%q,"actor":"ann","reason":"why"`, id), 1, changes...)
}

// revert applies a revert in transactions of this weight, and forgets all but the store between them.
func (h *harness) revert(req wire.RevertRequest, weight int) (wire.RevertOutcome, error) {
	req.Bundle = "b"
	if req.Dictionary == "" {
		req.Dictionary = "d"
	}
	body, _ := wire.Encode(req)
	m := h.message(body)
	for {
		var r revert
		err := h.view(func(s snapshot) (err error) {
			r, err = s.planRevert(ctx, m)
			return err
		})
		if err != nil {
			return wire.RevertOutcome{}, err
		}
		if r.Done {
			return command(h, func(ed *edit, r revert) (wire.RevertOutcome, error) { return ed.finishRevert(m, r) }, r), nil
		}
		require.NoError(h.t, h.update(func(ed *edit) error { return ed.advanceRevert(m, &r, weight) }))
	}
}

func undoing(id string) wire.RevertRequest {
	return wire.RevertRequest{ChangeRange: wire.ChangeRange{Change: id}}
}

func (h *harness) mustRevert(req wire.RevertRequest) wire.RevertOutcome {
	outcome, err := h.revert(req, 2)
	require.NoError(h.t, err)
	return outcome
}

func (h *harness) preview(req wire.PreviewRevertRequest) (wire.RevertPreview, error) {
	req.Bundle, req.Dictionary = "b", "d"
	return h.PreviewRevert(ctx, req)
}

var wholeList = wire.Paging{Limit: new(wire.MaxLimit)}

func (h *harness) stored(dictionary string) map[string]string {
	page, err := h.Records(ctx, wire.ListRecordsRequest{Paging: wholeList, Bundle: "b", Dictionary: dictionary})
	require.NoError(h.t, err)
	all := map[string]string{}
	for _, r := range page.Items {
		all[r.Key] = string(r.Data)
	}
	return all
}

func (h *harness) changes() []wire.DictChange {
	page, err := h.History(ctx, wire.DictHistoryRequest{Paging: wholeList, Bundle: "b", Dictionary: "d"})
	require.NoError(h.t, err)
	require.Len(h.t, page.Items, page.TotalCount)
	return page.Items
}

// revisions gives each as "change key before>after".
func (h *harness) revisions(req wire.RecordHistoryRequest) (lines []string) {
	req.Bundle, req.Dictionary = "b", "d"
	page, err := h.RecordHistory(ctx, req)
	require.NoError(h.t, err)
	for _, r := range page.Items {
		lines = append(lines, fmt.Sprintf("%s %s %s>%s", r.Change, r.Key, string(r.Before), string(r.After)))
	}
	return lines
}

func (h *harness) rowsIn(bucket []byte) (n int64) {
	require.NoError(h.t, h.view(func(s snapshot) error {
		n = s.sum(bucket, nil, one)
		return nil
	}))
	return n
}

func TestMessagesThatShareAnIDAreOneChange(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	began := h.now.Add(time.Second)
	h.as("load", put("a", `{"n":1}`))
	h.as("load", put("b", `{"n":1}`))
	h.as("fix", put("a", `{"n":2}`), remove("b"), put("c", `{}`))
	require.Empty(t, h.as("same", put("a", `{"n": 2}`), remove("never")).ChangeID)
	h.as("back", put("b", `{"n":3}`))

	changes := h.changes()
	require.Len(t, changes, 4)
	require.Equal(t, wire.ChangeCounts{Created: 1, Updated: 1, Deleted: 1}, changes[1].ChangeCounts)
	require.Equal(t, wire.DictChange{
		ID: "load", Time: began, EndedAt: began.Add(time.Second), Attribution: wire.Attribution{Actor: "ann", Reason: "why"},
		ChangeCounts: wire.ChangeCounts{Created: 2},
	}, changes[2])
	require.Equal(t, []string{`back b >{"n":3}`, `fix b {"n":1}>`, `load b >{"n":1}`}, h.revisions(wire.RecordHistoryRequest{Key: "b"}))
	require.Equal(t, []string{`load a >{"n":1}`, `load b >{"n":1}`}, h.revisions(wire.RecordHistoryRequest{Change: "load"}))
	require.Equal(t, []string{`fix b {"n":1}>`}, h.revisions(wire.RecordHistoryRequest{Change: "fix", Paging: wire.Paging{Offset: 1, Limit: new(1)}}))

	h.now = h.now.Add(longestChange)
	require.Equal(t, "load.1", h.as("load", put("e", `{}`)).ChangeID)
	h.as("load", put("f", `{}`))
	require.Len(t, h.changes(), 5)
}

func TestARevertKeepsTheHighestVersion(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	h.as("good", versioned("a", 5, `{"n":5}`), versioned("b", 5, `{"n":5}`), versioned("c", 5, `{"n":5}`))
	h.as("bad", versioned("a", 6, `{"n":6}`), remove("b"), `{"key":"c","version":6,"delete":true}`, versioned("new", 6, `{}`))
	deleted, err := h.Deleted(ctx, wire.ListDeletedRequest{Bundle: "b", Dictionary: "d"})
	require.NoError(t, err)
	require.Equal(t, []wire.DeletedRecord{{Key: "b", Version: 5, Pruned: true}, {Key: "c", Version: 6}}, deleted.Items)
	require.Equal(t, 2, deleted.TotalCount)

	require.Equal(t, wire.ChangeCounts{Created: 2, Updated: 1, Deleted: 1}, h.mustRevert(undoing("bad")).ChangeCounts)
	require.Equal(t, map[string]string{"a": `{"n":5}`, "b": `{"n":5}`, "c": `{"n":5}`}, h.stored("d"))
	require.Equal(t, 2, h.as("again", versioned("a", 6, `{"n":6}`), versioned("new", 6, `{}`)).Stale)
	require.Equal(t, 1, h.as("newer", versioned("a", 7, `{"n":7}`)).Applied)
}

func TestARevertDestroysNobodysWork(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	h.as("load", put("a", `{"n":0}`), put("b", `{"n":0}`), put("c", `{"n":0}`))
	h.as("import", put("a", `{"n":1}`), put("b", `{"n":1}`), put("c", `{"n":1}`))
	h.as("between", put("c", `{"n":2}`))
	h.as("import", put("c", `{"n":3}`))
	h.as("later", put("b", `{"n":4}`))
	before := h.stored("d")

	_, err := h.revert(undoing("import"), 1)
	require.True(t, wire.HasCode(err, wire.Conflict), err)
	require.ErrorContains(t, err, `record "b": changed since by ann, in later; 1 more`)
	require.Equal(t, before, h.stored("d"))

	rest := undoing("import")
	rest.SkipConflicts = true
	require.Equal(t, "changed meanwhile by ann, in between", h.mustRevert(rest).Conflicts[1].Reason)
	require.Equal(t, map[string]string{"a": `{"n":0}`, "b": `{"n":4}`, "c": `{"n":2}`}, h.stored("d"))
}

func TestGoingBackToATimeUndoesDefinitionsToo(t *testing.T) {
	h := withDependants(t, 0)
	const first = `"name":"d","projection":true,"locales":["en","de"],"schema":{"properties":{"name":{"x-localized":true}}}`
	h.define(first)
	created := h.now
	h.as("load", put("a", `{"name":{"en":"one","de":"eins"}}`))
	h.settle()
	then, contents := h.now, h.contents()
	h.as("import", put("b", `{}`))
	renamed := h.define(`"name":"d","projection":true,"locales":["en"],"schema":{"required":["title"]}`)
	h.as("import", put("a", `{"title":"one"}`))
	h.settle()
	require.Len(t, h.revisions(wire.RecordHistoryRequest{Definition: true}), 2)

	onlyRecords, err := h.preview(wire.PreviewRevertRequest{Change: "import"})
	require.NoError(t, err)
	require.Equal(t, 1, onlyRecords.MisfitCount)
	_, err = h.preview(wire.PreviewRevertRequest{To: created.Add(-time.Minute)})
	require.ErrorContains(t, err, "reaches back only to")
	_, err = h.revert(undoing(h.changes()[3].ID), 1)
	require.ErrorContains(t, err, "this change created the dictionary")

	// The import was under way at this time.
	preview, err := h.preview(wire.PreviewRevertRequest{To: then.Add(1500 * time.Millisecond)})
	require.NoError(t, err)
	require.Equal(t, wire.ChangeRange{Change: "import", Through: renamed.ChangeID}, preview.ChangeRange)
	require.Equal(t, []string{"en", "de"}, preview.NewDefinition.Locales)
	h.mustRevert(wire.RevertRequest{ChangeRange: preview.ChangeRange})
	h.settle()
	require.Equal(t, contents, h.contents())
	require.False(t, h.define(first).Changed)
}

func TestTheHistoryForgetsByAgeAndBySize(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	h.as("old", put("a", `{"n":0}`), put("gone", `{}`), versioned("kept", 1, `{}`))
	h.as("prune", remove("gone"), remove("kept"))
	h.now = h.now.Add(historyAge - time.Minute)
	h.as("recent", put("a", `{"n":1}`))
	require.Len(t, h.changes(), 4)

	h.now = h.now.Add(time.Hour)
	h.as("new", put("a", `{"n":2}`))
	require.Equal(t, []string{`new a {"n":1}>{"n":2}`, `recent a {"n":0}>{"n":1}`}, h.revisions(wire.RecordHistoryRequest{Key: "a"}))
	require.EqualValues(t, 2, h.rowsIn(revisionsBucket))
	require.EqualValues(t, 2, h.rowsIn(changeIDsBucket))
	require.EqualValues(t, 1, h.rowsIn(tombstonesBucket), "only the one with a version stays")
	_, err := h.revert(undoing("prune"), 1)
	require.True(t, wire.HasCode(err, wire.NotFound), err)

	h.historyBytes = 1000
	h.as("grow", put("a", `{"n":"`+strings.Repeat("x", 2000)+`"}`))
	h.as("large", remove("a"))
	h.as("small", put("b", `{}`))
	require.Len(t, h.changes(), 2, "a small change does not push out a large one")
	require.Equal(t, 1, h.mustRevert(undoing("large")).Created)
}

// The model keeps a whole copy of the table after each change. A second store gets the same messages in
// other transactions, as it would in a rebuild.
func TestRandomRevertsAgreeWithCopiesOfTheTable(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 2))
		h, rebuilt := withTable(t), withTable(t)
		h.historyBytes, rebuilt.historyBytes = 2000, 2000
		tables, ids := []map[string]string{{}}, []string{h.changes()[0].ID}
		for range 60 {
			now := tables[len(tables)-1]
			next, id := maps.Clone(now), ""
			if kept := min(len(h.changes()), len(ids)-1); kept > 0 && random.IntN(3) == 0 {
				last := len(ids) - 1 - random.IntN(kept)
				first := max(len(ids)-kept, last-random.IntN(3))
				req := wire.RevertRequest{ChangeRange: wire.ChangeRange{Change: ids[first], Through: ids[last]}, SkipConflicts: true}
				conflicts := revertCopy(next, tables[first-1:last+1])
				outcome := h.mustRevert(req)
				again, err := rebuilt.revert(req, 1000)
				require.NoError(t, err)
				require.Equal(t, outcome, again)
				require.Equal(t, conflicts, outcome.ConflictCount)
				id = outcome.ChangeID
			} else {
				changes := changeCopy(next, random)
				id = h.send(`"dictionary":"d"`, 1+random.IntN(3), changes...).ChangeID
				rebuilt.change("d", changes...)
			}
			require.Equal(t, next, h.stored("d"))
			require.Equal(t, maps.Equal(now, next), id == "")
			if id != "" {
				tables, ids = append(tables, next), append(ids, id)
			}
		}
		require.Less(t, len(h.changes()), len(ids), "some were forgotten")
		require.Equal(t, h.changes(), rebuilt.changes())
		require.Equal(t, h.stored("d"), rebuilt.stored("d"))
	}
}

var copyKeys = []string{"a", "b", "c", "d", "e", "f"}

func changeCopy(table map[string]string, random *rand.Rand) (changes []string) {
	for _, i := range random.Perm(len(copyKeys))[:1+random.IntN(4)] {
		key := copyKeys[i]
		if random.IntN(4) == 0 {
			delete(table, key)
			changes = append(changes, remove(key))
		} else {
			table[key] = fmt.Sprintf(`{"n":%d}`, random.IntN(3))
			changes = append(changes, put(key, table[key]))
		}
	}
	return changes
}

// revertCopy undoes the changes that led from the first of some copies to the last.
func revertCopy(table map[string]string, copies []map[string]string) (conflicts int) {
	for _, key := range copyKeys {
		before, after := copies[0][key], copies[len(copies)-1][key]
		touched := slices.ContainsFunc(copies, func(c map[string]string) bool { return c[key] != before })
		switch {
		case !touched || table[key] == before:
		case table[key] != after:
			conflicts++
		case before == "":
			delete(table, key)
		default:
			table[key] = before
		}
	}
	return conflicts
}

func TestAChangeForOtherDataThanIsStoredFails(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	const read, theirs, mine = `{"n":1}`, `{"n":2}`, `{"n":3}`
	h.change("d", put("created", theirs), put("edited", theirs), put("same", mine), put("untouched", read))
	over := func(key, seen string) string {
		return fmt.Sprintf(`{"key":%q,"data":%s,"ifStored":%q}`, key, mine, wire.Fingerprint([]byte(seen)))
	}
	outcome := h.attempt(`"dictionary":"d"`, 3,
		over("created", ""), over("deleted", read), over("edited", read), over("new", ""), over("same", read), over("untouched", read))

	require.Equal(t, []int{3, 0, 3}, []int{outcome.Applied, outcome.Stale, outcome.FailedCount})
	require.Equal(t, []wire.Failure{
		failure("created", overtakenReason), failure("deleted", overtakenReason), failure("edited", overtakenReason),
	}, outcome.Failed)
	require.Equal(t, map[string]string{"created": theirs, "edited": theirs, "new": mine, "same": mine, "untouched": mine}, h.stored("d"))
}

func TestAChangeThatWritesOneKeyManyTimesShowsEachStep(t *testing.T) {
	t.Parallel()
	h := withTable(t)
	h.as("ticks", put("a", `{"n":1}`), put("a", `{"n":2}`), put("b", `{}`))
	h.as("other", put("a", `{"n":3}`))
	h.as("ticks", put("a", `{"n":4}`), remove("a"))
	all := []string{`ticks a >{"n":1}`, `ticks a {"n":1}>{"n":2}`, `ticks b >{}`, `ticks a {"n":3}>{"n":4}`, `ticks a {"n":4}>`}
	for offset := range all {
		for limit := 1; offset+limit <= len(all); limit++ {
			req := wire.RecordHistoryRequest{Change: "ticks", Paging: wire.Paging{Offset: offset, Limit: &limit}}
			require.Equal(t, all[offset:offset+limit], h.revisions(req))
		}
	}
}
