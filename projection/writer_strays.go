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
	// straySearchTime is how much of a batch the search for strays may take.
	straySearchTime = 50 * time.Millisecond
)

// The phases of a search for strays.
const (
	searchRecords = iota
	searchReferrers
	searchIndex
	searchDone
)

// A strayCursor is how far the search of one dictionary's keys has come.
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
		return string(s.Key) != (set{d: d}).key() && !strings.HasPrefix(string(s.Key), straySearch{d: d}.referrersPrefix())
	})
}

// A stray is a key, or a member of a set, that Valkey should not hold.
type stray struct {
	key    string
	inSet  *set
	member string
}

// A straySearch looks at one dictionary's keys and set members, and at no others. Names of bundles
// and dictionaries hold no character that SCAN would take for a pattern.
type straySearch struct {
	engine  *Engine
	d       *dictionary
	records *rows
	cursor  *strayCursor
	found   func(stray)
}

func (e *Engine) searchStrays(ctx context.Context, s snapshot, d *dictionary, cursor *strayCursor, until time.Time, found func(stray)) error {
	shards, err := e.shards(ctx)
	search := straySearch{e, d, s.rows(), cursor, found}
	for more := true; err == nil && more && !cursor.done(); more = time.Now().Before(until) {
		switch {
		case len(cursor.Sets) > 0:
			err = search.readSets(ctx)
		case cursor.Phase == searchIndex:
			cursor.Phase, cursor.Sets = searchDone, []setCursor{{Key: []byte(set{d: d}.key())}}
		default:
			err = search.readKeys(ctx, shards)
		}
	}
	return err
}

func (s straySearch) recordsPrefix() string {
	return strings.TrimSuffix(wire.RecordKey(s.d.id.Bundle, s.d.id.Dictionary, "", ""), ":")
}

func (s straySearch) referrersPrefix() string {
	return strings.TrimSuffix(wire.ReferrersKey(s.d.id.Bundle, "", ""), ":")
}

// readKeys takes one page of a SCAN.
func (s straySearch) readKeys(ctx context.Context, shards []string) error {
	c, prefix := s.cursor, s.recordsPrefix()
	if c.Phase == searchReferrers {
		prefix = s.referrersPrefix()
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
		return b.Scan().Cursor(c.Scan).Match(prefix + "*").Count(scanKeys).Build().SetSlot(shard)
	})
	if err != nil {
		return err
	}
	page, err := results[0].AsScanEntry()
	if err != nil {
		return err
	}
	for _, key := range page.Elements {
		rest, business, whole := strings.Cut(strings.TrimPrefix(key, prefix), ":")
		if c.Phase == searchReferrers && whole && rest != "" {
			c.Sets = append(c.Sets, setCursor{Key: []byte(key)})
		} else if c.Phase == searchRecords && (!slices.Contains(s.d.locales(), rest) || !s.stored(business).exists()) {
			s.found(stray{key: key})
		}
	}
	c.Scan = page.Cursor
	if c.Scan == 0 {
		// This sorts just after the finished shard, so the search goes on with the next.
		c.Shard += " "
	}
	return s.readSets(ctx)
}

func (s straySearch) stored(key string) record {
	if !s.d.projected() {
		return record{}
	}
	return s.records.get(s.d.Table, key, nil)
}

// readSets takes one page of each open set.
func (s straySearch) readSets(ctx context.Context) error {
	open, ours := s.cursor.Sets, s.d.id.Dictionary+":"
	if s.cursor.Phase == searchDone {
		ours = ""
	}
	count := int64(max(firstMembers, 4*scanKeys/max(1, len(open))))
	results, err := valkeyconn.CallEach(ctx, s.engine.config.Valkey, open, func(b valkey.Builder, c setCursor) valkey.Completed {
		return b.Sscan().Key(string(c.Key)).Cursor(c.Scan).Match(ours + "*").Count(count).Build()
	})
	s.cursor.Sets = nil
	for i, result := range results {
		page, err := result.AsScanEntry()
		if err != nil && !valkeyconn.IsWrongType(err) {
			return err
		}
		key, in := string(open[i].Key), set{d: s.d}
		if ours != "" {
			in.target, in.value, _ = strings.Cut(strings.TrimPrefix(key, s.referrersPrefix()), ":")
		}
		for _, member := range page.Elements {
			r := s.stored(strings.TrimPrefix(member, ours))
			// What a damaged record refers to is not known, so it stays in its sets.
			if !r.exists() || ours != "" && !r.damaged && !r.refersTo(in.target, in.value) {
				s.found(stray{key, &in, member})
			}
		}
		if page.Cursor != 0 {
			s.cursor.Sets = append(s.cursor.Sets, setCursor{open[i].Key, page.Cursor})
		}
	}
	return err
}

// A strayProgress is how far one batch has taken a repair's search.
type strayProgress struct {
	number  uint64
	run     int
	cursor  *strayCursor
	removed int
}

// removeStrays removes strays as part of a batch. A record that arrives meanwhile is written in a
// later batch, so it is safe from this one.
func (b *writeBatch) removeStrays(ctx context.Context) error {
	jobs, err := runningJobs(b.tx)
	until := time.Now().Add(straySearchTime)
	for i := range jobs {
		j := jobs[(b.writer.steps+i)%len(jobs)]
		if j.Strays == nil || time.Now().After(until) {
			continue
		}
		done := strayProgress{number: j.Number, run: j.Run, cursor: j.Strays}
		err := b.writer.searchStrays(ctx, b.snapshot, b.byName[j.id()], j.Strays, until, func(s stray) {
			done.removed++
			if s.inSet == nil {
				b.out.remove(s.key)
			} else {
				b.out.changeSet(*s.inSet, s.member, false)
			}
		})
		if err != nil {
			return err
		}
		b.searches = append(b.searches, done)
	}
	return err
}

func (ed *edit) saveStrayProgress(searches []strayProgress) error {
	if len(searches) == 0 {
		return nil
	}
	jobs, err := runningJobs(ed.tx)
	for _, j := range jobs {
		at := slices.IndexFunc(searches, func(s strayProgress) bool { return s.number == j.Number && s.run == j.Run })
		if at < 0 {
			continue
		}
		j.Removed += searches[at].removed
		j.Strays = searches[at].cursor
		if j.Strays.done() {
			j.Strays = nil
		}
		if err := ed.saveJob(j); err != nil {
			return err
		}
	}
	return err
}
