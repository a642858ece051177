package projection

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// verifyTime is about how long one step of a verification takes.
const verifyTime = 500 * time.Millisecond

var errCursor = wire.Errorf(wire.BadRequest, "cursor is not a nextCursor of this dictionary")

// A verifyCursor walks the records, and then searches for strays.
type verifyCursor struct {
	After  string       `json:"after,omitempty"`
	Strays *strayCursor `json:"strays,omitempty"`
}

// An expectation is a key and its value, or a set and one member.
type expectation struct {
	key, value string
	member     bool
	// record and serial say whose it is.
	record string
	serial serial
}

// A difference is how Valkey fails an expectation.
type difference int

const (
	missing difference = iota
	stale
	notASet
)

// Verify compares a bounded part of a dictionary's keys with the store.
func (e *Engine) Verify(ctx context.Context, req wire.VerifyRequest) (v wire.Verification, err error) {
	var cursor verifyCursor
	if req.Cursor != "" {
		raw, err := base64.RawURLEncoding.DecodeString(req.Cursor)
		if err != nil || json.Unmarshal(raw, &cursor) != nil {
			return v, errCursor
		}
	}
	v.Add(wire.Verification{}) // makes the lists empty instead of null
	var seen int
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		if cursor.Strays != nil && !cursor.Strays.belongsTo(d) {
			return errCursor
		}
		foreigners, err := s.foreigners()
		if err != nil {
			return err
		}
		if f, isForeign := foreigners[d.id]; isForeign {
			return wire.Errorf(wire.Conflict, "%s: %s", d.id, f.reason())
		}
		status, err := e.backlog(s)
		if err != nil {
			return err
		}
		seen, v.Dirty, v.Total = s.tx.ID(), status.Dirty, int(readTally(s.tx, d.Table).records)
		if err := e.verifyStep(ctx, s, d, &cursor, &v); err != nil {
			return wire.Errorf(wire.Unavailable, "cannot read from Valkey: %v", err)
		}
		return nil
	})
	if err != nil {
		return v, err
	}
	if v.Missing.Count > 0 {
		memory, _ := e.readMemory(ctx)
		v.NoRoom = isCrowded(memory)
	}
	if cursor.Strays == nil || !cursor.Strays.done() {
		raw, _ := json.Marshal(cursor)
		v.NextCursor = base64.RawURLEncoding.EncodeToString(raw)
	}
	return v, e.config.Store.View(func(tx *bolt.Tx) error {
		if tx.ID() != seen && !v.Clean() {
			// Valkey may be ahead of the snapshot.
			v.Dirty = max(v.Dirty, 1)
		}
		return nil
	})
}

func (e *Engine) verifyStep(ctx context.Context, s snapshot, d *dictionary, cursor *verifyCursor, v *wire.Verification) error {
	until := time.Now().Add(verifyTime)
	if cursor.Strays == nil && !d.projected() {
		v.Checked, cursor.Strays = v.Total, &strayCursor{}
	}
	r := s.newRenderer(d, d.locales())
	for cursor.Strays == nil {
		expected, records, last := r.expect(cursor.After, &v.Parked)
		err := e.compare(ctx, expected, func(x expectation, how difference) {
			if how == stale {
				note(&v.Stale, x)
			} else {
				note(&v.Missing, x)
			}
		})
		if err != nil {
			return err
		}
		v.Checked += records
		cursor.After = last
		if records == 0 {
			cursor.Strays = &strayCursor{}
		} else if time.Now().After(until) {
			return nil
		}
	}
	return e.searchStrays(ctx, s, []*dictionary{d}, cursor.Strays, until, func(found stray) {
		note(&v.Stray, expectation{key: found.key, value: found.member, member: found.inSet != nil})
	})
}

// expect lists what Valkey should hold of about one chunk of records. It notes those that
// cannot be rendered in parked.
func (r *renderer) expect(after string, parked *wire.Findings) (expected []expectation, records int, last string) {
	d, bytes := r.d, 0
	for key, stored := range r.rows().scan(d.Table, after) {
		if len(expected) >= chunkKeys || bytes >= chunkBytes || records >= chunkKeys {
			break
		}
		key, data := strings.Clone(key), stored.data
		records, last = records+1, key
		r.load(key, stored)
		if r.parked != "" {
			note(parked, expectation{key: key + ": " + r.parked})
			continue
		}
		for n, prefix := range d.keyPrefixes(r.locales) {
			value := text(r.appendRecord(make([]byte, 0, len(data)+256), n))
			expected, bytes = append(expected, expectation{prefix + key, value, false, key, stored.serial}), bytes+len(value)
		}
		expected = append(expected, expectation{set{d: d}.key(), key, true, key, stored.serial})
		listed := map[set]bool{}
		for _, e := range d.entries(&r.doc, data) {
			in := set{d, e.target, e.value}
			if e.target != "" && !listed[in] {
				expected, listed[in] = append(expected, expectation{in.key(), d.id.Dictionary + ":" + key, true, key, stored.serial}), true
			}
		}
	}
	return expected, records, last
}

func (e *Engine) compare(ctx context.Context, expected []expectation, differs func(expectation, difference)) error {
	results, err := valkeyconn.CallEach(ctx, e.config.Valkey, expected, func(b valkey.Builder, x expectation) valkey.Completed {
		if x.member {
			return b.Sismember().Key(x.key).Member(x.value).Build()
		}
		return b.Get().Key(x.key).Build()
	})
	for i, result := range results {
		x, err := expected[i], result.Error()
		if err != nil && !valkey.IsValkeyNil(err) && !valkeyconn.IsWrongType(err) {
			return err
		}
		switch {
		case x.member && err != nil:
			differs(x, notASet)
		case x.member:
			if present, _ := result.AsBool(); !present {
				differs(x, missing)
			}
		case valkey.IsValkeyNil(err):
			differs(x, missing)
		default:
			if value, _ := result.ToString(); value != x.value {
				differs(x, stale)
			}
		}
	}
	return err
}

func note(f *wire.Findings, x expectation) {
	f.Count++
	if len(f.Samples) == wire.MaxOutcomeList {
		return
	}
	if x.member {
		x.key += " " + x.value
	}
	f.Samples = append(f.Samples, wire.Clip(x.key, 1024))
}
