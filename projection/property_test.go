package projection

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

var seeds = flag.Int("seeds", 6, "random histories to try on a standalone Valkey")

func TestRandomHistoriesSettleOnTheRecomputedKeys(t *testing.T) {
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		tryHistories(t, testenv.StartValkey(t).Connect(), *seeds)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		tryHistories(t, testenv.StartValkeyCluster(t, 3)[0].Connect(), *seeds/3)
	})
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		standIn, err := valkeyconn.New(valkeyconn.Embedded, valkeyconn.Credentials{}, zerolog.Nop())
		require.NoError(t, err)
		t.Cleanup(standIn.Close)
		kv, err := standIn.Client()
		require.NoError(t, err)
		tryHistories(t, kv, *seeds/6)
	})
}

func tryHistories(t *testing.T, kv valkey.Client, n int) {
	for seed := range n {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := &trial{harness: openHarness(t, kv), Rand: rand.New(rand.NewPCG(uint64(seed), 1)), model: model{}}
			// Tiny budgets leave every job and cascade half done when the next event comes.
			h.page.weight, h.share.weight = 1+h.IntN(8), 1+h.IntN(4)
			// Even a few records then lie in several segments.
			h.segmentBits = 0
			h.flush()
			for range 12 {
				for range 1 + h.IntN(25) {
					h.act()
				}
				h.compare()
			}
		})
	}
}

type trial struct {
	*harness
	*rand.Rand
	model model
}

var (
	someNames   = []string{"a", "ab", "c"}
	someKeys    = []string{"1", "2", "7", "x", "x:y", `*"{`}
	someLocales = []string{"en", "ru", "pt-BR", "pt"}
)

func oneOf[T any](h *trial, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h *trial) act() {
	name := oneOf(h, someNames...)
	switch roll := h.IntN(100); {
	case h.model[name] == nil || roll < 14:
		h.redefine(name)
	case roll < 60:
		h.changeSome(name)
	case roll < 62:
		delete(h.model, name)
		h.drop(name)
	case roll < 65:
		h.backfill(name, oneOf(h, true, false))
	case roll < 66:
		h.flush()
	case roll < 72:
		_ = h.batchWithoutCommit()
		h.restart()
	default:
		h.step()
	}
}

func (h *trial) redefine(name string) {
	d := h.model[name]
	edits := 1 + h.IntN(2)
	if d == nil {
		d = &modelDictionary{
			projection: true, fallback: true, locales: []string{"en"}, defaultLocale: "en", labelField: "name",
			references: map[string]modelReference{}, records: map[string]map[string]any{}, versions: map[string]int{},
		}
		h.model[name], edits = d, 8
	}
	for range edits {
		path, locale := oneOf(h, modelPaths...), oneOf(h, someLocales...)
		refer := func() {
			d.references[path] = modelReference{oneOf(h, someNames...), oneOf(h, "", "", "code"), h.IntN(4) > 0}
		}
		oneOf(h, refer, refer, refer, refer, refer,
			func() { delete(d.references, path) },
			func() {
				if ref, ok := d.references[path]; ok {
					d.references[path] = modelReference{ref.dictionary, ref.field, !ref.label}
				}
			},
			func() { d.projection = !d.projection || h.IntN(2) == 0 },
			func() { d.fallback = !d.fallback },
			func() { d.locales = slices.Compact(slices.Sorted(slices.Values(append(d.locales, locale)))) },
			func() { d.locales = []string{locale} },
			func() { d.defaultLocale = locale },
			func() { d.labelField = oneOf(h, "name", "name", "code") },
			func() { d.scope = oneOf(h, "", "", "p", "q") },
			func() { d.localizedName = !d.localizedName },
			func() { d.localNote = !d.localNote },
		)()
	}
	h.define(d.definition(name))
}

func (h *trial) someValue() any {
	return oneOf[any](h, nil, "", 7, 1, oneOf(h, someKeys...), oneOf(h, someKeys...), oneOf(h, someKeys...))
}

func (h *trial) someText() any {
	text := map[string]any{}
	for _, locale := range []string{"en", "RU", "pt_br", "pt"} {
		if h.IntN(2) == 0 {
			text[locale] = oneOf[any](h, nil, "", locale+"1", locale+"2", locale+"3")
		}
	}
	return oneOf[any](h, text, text, text, "plain", nil)
}

func (h *trial) someRecord() map[string]any {
	record := map[string]any{
		"name": h.someText(), "code": h.someValue(), "one": h.someValue(),
		"many": []any{h.someValue(), h.someValue(), h.someValue()}[:h.IntN(4)],
		"in":   map[string]any{"one": h.someValue(), "note": h.someText()},
		"rows": []any{map[string]any{"one": h.someValue()}, map[string]any{}},
	}
	delete(record, oneOf(h, "name", "code", "one", "many", "in", "rows", "", ""))
	return record
}

func (h *trial) changeSome(name string) {
	d, applied := h.model[name], 0
	var changes []string
	for range 1 + h.IntN(5) {
		c := wire.Change{Key: oneOf(h, someKeys...), Delete: h.IntN(5) == 0}
		if !c.Delete {
			record := h.someRecord()
			if old := d.records[c.Key]; old != nil && h.IntN(2) == 0 {
				field, other := oneOf(h, "name", "code", "one"), record
				record = maps.Clone(old)
				record[field] = other[field]
			}
			c.Data, _ = json.MarshalIndent(record, "", " ")
		}
		if h.IntN(4) == 0 {
			c.Version = new(int64(max(1, d.versions[c.Key]+h.IntN(3)-1)))
		}
		raw, _ := json.MarshalIndent(c, "", oneOf(h, "", " "))
		if changes = append(changes, string(raw)); c.Version != nil {
			if int(*c.Version) <= d.versions[c.Key] {
				continue
			}
			d.versions[c.Key] = int(*c.Version)
		}
		if applied++; c.Delete {
			delete(d.records, c.Key)
		} else {
			d.records[c.Key] = decode(h.t, string(c.Data))
		}
	}
	require.Equal(h.t, applied, h.change(name, changes...))
}

// compare backfills only where the engine says that it must.
func (h *trial) compare() {
	require.NoError(h.t, h.config.Store.View(Check))
	h.settle()
	for _, id := range h.status().BackfillNeeded {
		h.backfill(id.Dictionary, false)
	}
	h.settle()
	status := h.status()
	require.Zero(h.t, status.Dirty)
	require.Empty(h.t, status.BackfillNeeded)
	contents, misses := h.model.recompute()
	require.Equal(h.t, contents, h.contents())
	for name := range h.model {
		require.ElementsMatch(h.t, misses[name], h.misses(name), name)
		require.Equal(h.t, h.bytesInValkey(name), h.bytesListed(name), name)
		found := h.verify(name)
		require.True(h.t, found.Clean(), "%+v", found)
	}
}
