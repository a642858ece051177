package projection

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A writeBatch is the work between two of the writer's commits. It all comes from one snapshot, so the
// order of its writes does not matter.
type writeBatch struct {
	snapshot
	writer  *writer
	out     *output
	share   budget
	counter counter
	tables  map[*dictionary]*tableBatch
	// onlyRemovals is set while Valkey is full. through is the last queue item that such a batch has covered.
	onlyRemovals bool
	through      uint64

	// What the commit needs. None of it points into the snapshot.
	dequeued     []uint64
	dequeuedKeys int
	cascades     []cascadeStep
	invalidated  map[string]int
	swept        *sweepStep
}

// A tableBatch is one dictionary's part in a batch.
type tableBatch struct {
	*renderer
	// prefixes begin the Valkey keys of the dictionary's locales, and retired those of its retired ones.
	prefixes, retired []string
	// owned is false if the keys are another deployment's. The store's side is then all that is done.
	owned      bool
	written    map[string]struct{}
	sizes      []size
	renderings []rendering
}

func (w *writer) newBatch(ctx context.Context, s snapshot) *writeBatch {
	c := readCounter(s.tx)
	return &writeBatch{
		snapshot: s, writer: w, counter: c, out: w.newOutput(ctx, c),
		tables: map[*dictionary]*tableBatch{}, invalidated: map[string]int{},
	}
}

func (b *writeBatch) idle() bool {
	return len(b.dequeued)+len(b.cascades) == 0 && b.swept == nil && !b.out.used
}

func (b *writeBatch) plan(ctx context.Context) error {
	jobs, jobsErr := runningJobs(b.tx)
	foreigners, err := b.foreigners()
	if err := errors.Join(jobsErr, err); err != nil {
		return err
	}
	for id := range b.needingMarks(jobs) {
		if _, isForeign := foreigners[id]; !isForeign && !b.writer.owned[id] {
			return errUnclaimed
		}
	}
	b.share = b.writer.share
	b.takeQueue()
	if !b.onlyRemovals {
		b.share = b.writer.share
		b.takeCascades()
	}
	return b.removeStrays(ctx, jobs)
}

func (b *writeBatch) full() bool { return b.share.spent() || b.out.failed() }

func (b *writeBatch) table(d *dictionary) *tableBatch {
	table := b.tables[d]
	if table == nil {
		table = &tableBatch{renderer: b.newRenderer(d, d.locales()), written: map[string]struct{}{}, owned: b.writer.owned[d.id]}
		if table.owned {
			table.prefixes, table.retired = d.keyPrefixes(d.locales()), d.keyPrefixes(d.RetiredLocales)
		}
		b.tables[d] = table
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

func (b *writeBatch) takeQueue() {
	queue := store.BucketOf(b.tx, queueBucket)
	for sequence, raw := range scan(queue, nil, string(store.Uint64Key(b.through))) {
		if b.full() {
			return
		}
		item := decodeQueueItem(raw)
		table, whole := b.table(b.byName[item.id]), true
		for dirty := range item.all() {
			whole = b.sync(table, dirty) && whole
		}
		b.through = binary.BigEndian.Uint64([]byte(sequence))
		if whole {
			b.dequeued = append(b.dequeued, b.through)
			b.dequeuedKeys += item.count
		}
	}
	b.through = queue.Sequence()
}

// sync makes all that Valkey holds of one key agree with the store. It is not whole if the batch is of
// removals, and the key needs more.
func (b *writeBatch) sync(table *tableBatch, dirty dirtyKey) (whole bool) {
	d, key := table.d, dirty.key
	var r record
	if d.projected() {
		r = table.read(key)
	}
	// Forget the size of a record that is gone, unless a drop has given its serial to another record.
	replaced := r.serial != dirty.serial
	if !d.projected() || replaced && !table.records.bodies.has(d.Table.serialKey(dirty.serial)) {
		table.sizes = append(table.sizes, size{serial: dirty.serial})
	}
	member := d.id.Dictionary + ":" + key
	for _, e := range dirty.released {
		if table.owned && !r.refersTo(e.target, e.value) {
			b.out.changeSet(set{d, e.target, e.value}, member, false)
		}
	}
	for _, prefix := range table.retired {
		b.out.remove(prefix + key)
	}
	if b.onlyRemovals && r.exists() {
		b.share.weight--
		return false
	}
	if !b.write(table, key, r) || !table.owned {
		return true
	}
	b.out.changeSet(set{d: d}, member[len(member)-len(key):], r.exists())
	for _, e := range r.entries {
		if e.target != "" {
			b.out.changeSet(set{d, e.target, e.value}, member, true)
		}
	}
	return true
}

// write sets or removes a record's key in each locale, unless the batch has done so already.
// A record that cannot be rendered is parked, and Valkey keeps what it has of it.
func (b *writeBatch) write(table *tableBatch, key string, r record) (first bool) {
	b.share.weight--
	if _, done := table.written[key]; done {
		return false
	}
	table.written[key] = struct{}{}
	result := rendering{key: strings.Clone(key)}
	switch {
	case r.damaged:
		result.parked = damagedReason
	case !r.exists():
		for _, prefix := range table.prefixes {
			b.out.remove(prefix + key)
		}
	default:
		result.misses, result.parked = b.render(table, key, r)
	}
	table.renderings = append(table.renderings, result)
	return true
}

// render sets a record's keys and returns its encoded misses, or else returns why it is parked.
func (b *writeBatch) render(table *tableBatch, key string, r record) (misses []byte, parked string) {
	table.split(key, r.data)
	b.resolve(table, r.newestLink)
	if table.parked != "" {
		b.share.bytes -= len(r.data)
		return nil, table.parked
	}
	bytes := 0
	for n, prefix := range table.prefixes {
		bytes += b.out.setRecord(prefix, table.renderer, n)
	}
	table.sizes = append(table.sizes, size{r.serial, int64(bytes)})
	misses = encodeMisses(table.misses)
	b.share.bytes -= bytes + len(misses)
	return misses, ""
}

func (b *writeBatch) resolve(table *tableBatch, newestLink ordinal) {
	if len(table.resolvers) == 0 {
		return
	}
	start := time.Now()
	table.resolveAll(newestLink)
	b.writer.metrics.resolving.Observe(time.Since(start).Seconds())
}

// takeCascades goes round the cascades from where the last batch stopped.
func (b *writeBatch) takeCascades() {
	bucket, start := store.BucketOf(b.tx, cascadesBucket), b.writer.lastCascade
	for prefix, raw := range scan(bucket, nil, start) {
		if b.full() {
			return
		}
		b.takeCascade(strings.Clone(prefix), decodeCascade(raw))
	}
	for prefix, raw := range scan(bucket, nil, "") {
		if b.full() || prefix > start {
			return
		}
		b.takeCascade(strings.Clone(prefix), decodeCascade(raw))
	}
}

func (b *writeBatch) takeCascade(prefix string, c cascade) {
	step := cascadeStep{prefix: prefix, included: c.included, after: c.after, finished: true}
	if c.after == "" {
		step.included = c.latest
	}
	// If the link was removed, a job is rewriting its dictionary and the cascade has nothing to do.
	if l, ok := b.linkWith[ordinal(binary.BigEndian.Uint32([]byte(prefix)))]; ok {
		table, written := b.table(l.from), 0
		for segment, key := range dependants(store.BucketOf(b.tx, indexBucket).KeyCursor(), []byte(prefix), c.after) {
			if written > 0 && b.full() {
				step.finished = false
				break
			}
			b.write(table, key, table.read(key))
			step.after = segment.position(key)
			written++
		}
		b.invalidated[l.Dictionary] += written
	}
	b.share.weight--
	b.cascades, b.writer.lastCascade = append(b.cascades, step), prefix
}

func (b *writeBatch) count(m *metrics) {
	for d, table := range b.tables {
		for _, res := range table.resolvers {
			m.resolved.WithLabelValues(d.id.Dictionary, res.Path).Add(float64(res.resolved))
			m.missed.WithLabelValues(d.id.Dictionary, res.Path).Add(float64(res.missed))
		}
	}
	for trigger, n := range b.invalidated {
		m.invalidated.WithLabelValues(trigger).Add(float64(n))
	}
}

// commit records that Valkey has taken the batch.
func (b *writeBatch) commit(ed *edit) error {
	if err := ed.dequeue(b.dequeued, b.dequeuedKeys); err != nil {
		return err
	}
	if err := ed.advanceCascades(b.cascades); err != nil {
		return err
	}
	for d, table := range b.tables {
		if d.dropped() || ed.byName[d.id].Table != d.Table {
			continue
		}
		if err := errors.Join(ed.saveSizes(d.Table, table.sizes), ed.saveRenderings(d.Table, table.renderings)); err != nil {
			return err
		}
	}
	if err := ed.saveSweep(b.swept); err != nil {
		return err
	}
	if err := ed.park(b.out.refused); err != nil {
		return err
	}
	if !b.out.used {
		return nil
	}
	return counter{b.counter.epoch, b.counter.next + 1, b.counter.next + 2}.save(ed.tx)
}
