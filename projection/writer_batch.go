package projection

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A turn is the work between two of the writer's commits. It all comes from one snapshot, so the
// order of its writes does not matter.
type turn struct {
	snapshot
	writer  *writer
	out     *output
	share   budget
	counter counter
	tables  map[*dictionary]*tableTurn

	// What the commit needs. None of it points into the snapshot.
	dequeued     []uint64
	dequeuedKeys int
	cascades     []cascadeStep
	invalidated  map[string]int
	sweeps       []sweep
}

// A tableTurn is one dictionary's part in a turn.
type tableTurn struct {
	*renderer
	// prefixes begin the Valkey keys of the dictionary's locales, and retired those of its retired ones.
	prefixes, retired []string
	written           map[string]struct{}
	sizes             []size
	missLists         []missList
}

func (w *writer) newTurn(ctx context.Context, s snapshot) *turn {
	c := readCounter(s.tx)
	return &turn{
		snapshot: s, writer: w, counter: c, out: w.newOutput(ctx, c),
		tables: map[*dictionary]*tableTurn{}, invalidated: map[string]int{},
	}
}

func (t *turn) idle() bool { return len(t.dequeued)+len(t.cascades)+len(t.sweeps) == 0 && !t.out.used }

func (t *turn) plan(ctx context.Context) error {
	t.share = t.writer.share
	t.takeQueue()
	t.share = t.writer.share
	t.takeCascades()
	return t.sweepStrays(ctx)
}

func (t *turn) over() bool { return t.share.spent() || t.out.failed() }

func (t *turn) table(d *dictionary) *tableTurn {
	table := t.tables[d]
	if table == nil {
		table = &tableTurn{
			renderer: t.newRenderer(d, d.locales()), written: map[string]struct{}{},
			prefixes: d.keyPrefixes(d.locales()), retired: d.keyPrefixes(d.RetiredLocales),
		}
		t.tables[d] = table
	}
	return table
}

func (d *dictionary) keyPrefixes(locales []string) []string {
	prefixes := make([]string, len(locales))
	for i, locale := range locales {
		prefixes[i] = wire.RecordKey(d.id.Bundle, d.id.Dictionary, locale, "")
	}
	return prefixes
}

func (t *turn) takeQueue() {
	for sequence, raw := range scan(t.tx.Bucket(queueBucket), nil, "") {
		if t.over() {
			return
		}
		item := decodeQueueItem(raw)
		table := t.table(t.byName[item.id])
		for dirty := range item.all() {
			t.sync(table, dirty)
		}
		t.dequeued = append(t.dequeued, binary.BigEndian.Uint64([]byte(sequence)))
		t.dequeuedKeys += item.count
	}
}

// sync makes all that Valkey holds of one key agree with the store.
func (t *turn) sync(table *tableTurn, dirty dirtyKey) {
	d, key := table.d, dirty.key
	var r record
	if d.projected() {
		r = table.read(key)
	}
	// The serial may be from before a drop, and by now another record's.
	if !d.projected() || r.serial != dirty.serial && find(table.records.bodies, d.Table.serialKey(dirty.serial)) == nil {
		table.sizes = append(table.sizes, size{serial: dirty.serial})
	}
	member := d.id.Dictionary + ":" + key
	for _, e := range dirty.released {
		if !r.refersTo(e.target, e.value) {
			t.out.changeSet(set{d, e.target, e.value}, member, false)
		}
	}
	if !t.write(table, key, r) {
		return
	}
	for _, prefix := range table.retired {
		t.out.remove(prefix + key)
	}
	t.out.changeSet(set{d: d}, member[len(member)-len(key):], r.data != "")
	for _, e := range r.entries {
		if e.target != "" {
			t.out.changeSet(set{d, e.target, e.value}, member, true)
		}
	}
}

// write sets or removes a record's key in each locale, unless the turn has done so already.
func (t *turn) write(table *tableTurn, key string, r record) (first bool) {
	t.share.weight--
	if _, done := table.written[key]; done {
		return false
	}
	table.written[key] = struct{}{}
	bytes, misses := 0, missList{key: strings.Clone(key)}
	if r.data == "" {
		for _, prefix := range table.prefixes {
			t.out.remove(prefix + key)
		}
	} else {
		table.split(key, r.data)
		t.resolve(table, r.stamp)
		for n, prefix := range table.prefixes {
			bytes += t.out.setRecord(prefix, table.renderer, n)
		}
		table.sizes, misses.encoded = append(table.sizes, size{r.serial, int64(bytes)}), encodeMisses(table.misses)
	}
	t.share.bytes -= bytes + len(misses.encoded)
	table.missLists = append(table.missLists, misses)
	return true
}

func (t *turn) resolve(table *tableTurn, stamp ordinal) {
	if len(table.resolvers) == 0 {
		return
	}
	start := time.Now()
	table.resolveAll(stamp)
	t.writer.metrics.resolving.Observe(time.Since(start).Seconds())
}

// takeCascades goes round the cascades from where the last turn stopped.
func (t *turn) takeCascades() {
	bucket, start := t.tx.Bucket(cascadesBucket), t.writer.lastCascade
	for prefix, raw := range scan(bucket, nil, start) {
		if t.over() {
			return
		}
		t.takeCascade(strings.Clone(prefix), decodeCascade(raw))
	}
	for prefix, raw := range scan(bucket, nil, "") {
		if t.over() || prefix > start {
			return
		}
		t.takeCascade(strings.Clone(prefix), decodeCascade(raw))
	}
}

func (t *turn) takeCascade(prefix string, c cascade) {
	step := cascadeStep{prefix: prefix, covers: c.covers, after: c.after, finished: true}
	if c.after == "" {
		step.covers = c.touched
	}
	// A link that is gone has a job rewriting its dictionary.
	if l, ok := t.linkWith[ordinal(binary.BigEndian.Uint32([]byte(prefix)))]; ok {
		table, written := t.table(l.from), 0
		for cohort, key := range dependants(t.tx.Bucket(indexBucket).Cursor(), []byte(prefix), c.after) {
			if written > 0 && t.over() {
				step.finished = false
				break
			}
			t.write(table, key, table.read(key))
			step.after = cohort.place(key)
			written++
		}
		t.invalidated[l.Dictionary] += written
	}
	t.share.weight--
	t.cascades, t.writer.lastCascade = append(t.cascades, step), prefix
}

func (t *turn) count(m *metrics) {
	for d, table := range t.tables {
		for _, res := range table.resolvers {
			m.resolved.WithLabelValues(d.id.Dictionary, res.Path).Add(float64(res.resolved))
			m.missed.WithLabelValues(d.id.Dictionary, res.Path).Add(float64(res.missed))
		}
	}
	for trigger, n := range t.invalidated {
		m.invalidated.WithLabelValues(trigger).Add(float64(n))
	}
}

// commit records that Valkey has taken the turn.
func (t *turn) commit(ed *edit) error {
	if err := ed.dequeue(t.dequeued, t.dequeuedKeys); err != nil {
		return err
	}
	if err := ed.advanceCascades(t.cascades); err != nil {
		return err
	}
	for d, table := range t.tables {
		if d.dropped() || ed.byName[d.id].Table != d.Table {
			continue
		}
		if err := errors.Join(ed.saveSizes(d.Table, table.sizes), ed.saveMisses(d.Table, table.missLists)); err != nil {
			return err
		}
	}
	if err := ed.saveSweeps(t.sweeps); err != nil {
		return err
	}
	if err := ed.park(t.out.refused); err != nil || !t.out.used {
		return err
	}
	return counter{t.counter.epoch, t.counter.next + 1, t.counter.next + 2}.save(ed.tx)
}
