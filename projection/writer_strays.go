package projection

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	scanKeys = 1000
	// firstMembers is the page of a set that is read for all of a page's sets at once.
	firstMembers = 128
)

// The phases of a search for strays.
const (
	searchRecords = iota
	searchReferrers
	searchIndex
	searchDone
)

// A strayCursor is how far a search has come.
type strayCursor struct {
	Phase int `json:"phase,omitempty"`
	// Shard is the counter key of the primary that is being scanned, or of where the next one would sort.
	Shard string `json:"shard,omitempty"`
	Scan  uint64 `json:"scan,omitempty"`
	// Sets were found and are not read to their end.
	Sets []setCursor `json:"sets,omitempty"`
}

type setCursor struct {
	Key  []byte `json:"key"`
	Scan uint64 `json:"scan,omitempty"`
}

func (c *strayCursor) done() bool { return c.Phase >= searchDone && len(c.Sets) == 0 }

// belongsTo keeps a cursor that a caller hands back from reading any other set.
func (c *strayCursor) belongsTo(d *dictionary) bool {
	return c.Phase >= searchRecords && c.Phase <= searchDone && !slices.ContainsFunc(c.Sets, func(s setCursor) bool {
		return string(s.Key) != (set{d: d}).key() && !strings.HasPrefix(string(s.Key), referrersPrefix(d.id.Bundle))
	})
}

// A stray is a key, or a member of a set, that Valkey should not hold.
type stray struct {
	of     *dictionary
	key    string
	inSet  *set
	member string
}

// A straySearch looks at the keys and set members of some dictionaries, and at no others. However many
// they are, it scans Valkey once for records and once for sets. Names of bundles and dictionaries hold
// no character that SCAN would take for a pattern.
type straySearch struct {
	engine  *Engine
	among   map[wire.DictionaryID]*dictionary
	bundles map[string]bool
	// The patterns are narrow if there is only one dictionary.
	recordsPattern, referrersPattern, membersPattern string

	records *rows
	cursor  *strayCursor
	found   func(stray)
}

func (e *Engine) searchStrays(
	ctx context.Context, s snapshot, among []*dictionary, cursor *strayCursor, until time.Time, found func(stray),
) error {
	if len(among) == 0 {
		*cursor = strayCursor{Phase: searchDone}
		return nil
	}
	search := straySearch{
		engine: e, among: map[wire.DictionaryID]*dictionary{}, bundles: map[string]bool{},
		recordsPattern: "dict:*", referrersPattern: "fk:*", membersPattern: "*",
		records: s.rows(), cursor: cursor, found: found,
	}
	for _, d := range among {
		search.among[d.id], search.bundles[d.id.Bundle] = d, true
	}
	if id := among[0].id; len(search.among) == 1 {
		search.recordsPattern, search.referrersPattern = recordsPrefix(id)+"*", referrersPrefix(id.Bundle)+"*"
		search.membersPattern = id.Dictionary + ":*"
	}
	shards, err := e.shards(ctx)
	for more := true; err == nil && more && !cursor.done(); more = time.Now().Before(until) {
		switch {
		case len(cursor.Sets) > 0:
			err = search.readSets(ctx)
		case cursor.Phase == searchIndex:
			cursor.Phase = searchDone
			for _, d := range search.among {
				cursor.Sets = append(cursor.Sets, setCursor{Key: []byte(set{d: d}.key())})
			}
		default:
			err = search.readKeys(ctx, shards)
		}
	}
	return err
}

func recordsPrefix(id wire.DictionaryID) string {
	return strings.TrimSuffix(wire.RecordKey(id.Bundle, id.Dictionary, "", ""), ":")
}

func referrersPrefix(bundle string) string {
	return strings.TrimSuffix(wire.ReferrersKey(bundle, "", ""), ":")
}

// splitKey takes apart a key of any of the three kinds, each of which begins with its kind, a bundle and
// a dictionary's name. It is not whole if nothing follows those.
func splitKey(key string) (id wire.DictionaryID, rest string, whole bool) {
	_, rest, _ = strings.Cut(key, ":")
	id.Bundle, rest, _ = strings.Cut(rest, ":")
	id.Dictionary, rest, whole = strings.Cut(rest, ":")
	return id, rest, whole
}

// readKeys takes one page of a SCAN.
func (s straySearch) readKeys(ctx context.Context, shards []string) error {
	c, pattern := s.cursor, s.recordsPattern
	if c.Phase == searchReferrers {
		pattern = s.referrersPattern
	}
	at, same := slices.BinarySearch(shards, c.Shard)
	if at == len(shards) {
		*c = strayCursor{Phase: c.Phase + 1}
		return nil
	}
	if !same {
		c.Shard, c.Scan = shards[at], 0
	}
	results, err := valkeyconn.CallEach(ctx, s.engine.config.Valkey, shards[at:at+1], func(b valkey.Builder, shard string) valkey.Completed {
		return b.Scan().Cursor(c.Scan).Match(pattern).Count(scanKeys).Build().SetSlot(shard)
	})
	if err != nil {
		return err
	}
	page, err := results[0].AsScanEntry()
	if err != nil {
		return err
	}
	for _, key := range page.Elements {
		id, rest, whole := splitKey(key)
		switch d := s.among[id]; {
		case !whole:
		case c.Phase == searchReferrers && s.bundles[id.Bundle] && id.Dictionary != "":
			c.Sets = append(c.Sets, setCursor{Key: []byte(key)})
		case c.Phase == searchRecords && d != nil:
			locale, business, _ := strings.Cut(rest, ":")
			if !slices.Contains(d.locales(), locale) || !s.stored(d, business).exists() {
				s.found(stray{of: d, key: key})
			}
		}
	}
	c.Scan = page.Cursor
	if c.Scan == 0 {
		// This sorts just after the finished shard, so the search goes on with the next.
		c.Shard += " "
	}
	return s.readSets(ctx)
}

func (s straySearch) stored(d *dictionary, key string) record {
	if !d.projected() {
		return record{}
	}
	return s.records.get(d.Table, key, nil)
}

// readSets takes one page of each open set.
func (s straySearch) readSets(ctx context.Context) error {
	open, pattern, judge := s.cursor.Sets, s.membersPattern, s.judgeReferrer
	if s.cursor.Phase == searchDone {
		pattern, judge = "*", s.judgeIndexed
	}
	count := int64(max(firstMembers, 4*scanKeys/max(1, len(open))))
	results, err := valkeyconn.CallEach(ctx, s.engine.config.Valkey, open, func(b valkey.Builder, c setCursor) valkey.Completed {
		return b.Sscan().Key(string(c.Key)).Cursor(c.Scan).Match(pattern).Count(count).Build()
	})
	s.cursor.Sets = nil
	for i, result := range results {
		page, err := result.AsScanEntry()
		if err != nil && !valkeyconn.IsWrongType(err) {
			return err
		}
		judge(string(open[i].Key), page.Elements)
		if page.Cursor != 0 {
			s.cursor.Sets = append(s.cursor.Sets, setCursor{open[i].Key, page.Cursor})
		}
	}
	return err
}

func (s straySearch) judgeIndexed(key string, members []string) {
	id, _, _ := splitKey(key)
	d := s.among[id]
	for _, member := range members {
		if d != nil && !s.stored(d, member).exists() {
			s.found(stray{d, key, &set{d: d}, member})
		}
	}
}

func (s straySearch) judgeReferrer(key string, members []string) {
	target, value, _ := splitKey(key)
	for _, member := range members {
		name, business, whole := strings.Cut(member, ":")
		d := s.among[wire.DictionaryID{Bundle: target.Bundle, Dictionary: name}]
		if d == nil || !whole {
			continue
		}
		// What a damaged record refers to is not known, so it stays in its sets.
		if r := s.stored(d, business); !r.damaged && !r.refersTo(target.Dictionary, value) {
			s.found(stray{d, key, &set{d, target.Dictionary, value}, member})
		}
	}
}
