package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A projShape is a dictionary "items" whose references go to the dictionary "labels".
type projShape struct {
	locales           []string
	references, bytes int
	// targets is how many labels the references are spread over.
	targets int
	// scattered sends the keys in no order, as UUIDs come.
	scattered bool
}

var projLocales = []string{"ru", "en", "de"}

func projLabel(text string) string {
	return fmt.Sprintf(`{"name":{"ru":"Метка %s","en":"Label %[1]s","de":"Etikett %[1]s"}}`, text)
}

// start runs a worker on an outside NATS, whose memory is then not the worker's.
func (s projShape) start(b *testing.B) projRig {
	p := projRig{newRig(b)}
	p.useNATS(testenv.StartNATS(b).URL)
	p.start()
	properties := `"name":{"type":"string","x-localized":true},"mass":{"type":"number"},"active":{"type":"boolean"},"notes":{"type":"string"}`
	properties += referenceProperties(s.references, "labels")
	locales, _ := json.Marshal(s.locales)
	p.define(`"name":"labels","defaultLocale":"en"`)
	p.define(fmt.Sprintf(`"name":"items","projection":true,"locales":%s,"schema":{"type":"object","required":["name"],"properties":{%s}}`, locales, properties))
	labels := make([]string, s.targets)
	for i := range labels {
		labels[i] = projPut(fmt.Sprint("L", i), projLabel(fmt.Sprint(i)))
	}
	for part := range slices.Chunk(labels, 5000) {
		p.change("labels", part...)
	}
	return p
}

func projKey(i int) string { return fmt.Sprintf("item-%07d", i) }

func (s projShape) record(i int) string {
	data := fmt.Sprintf(`{"name":{"ru":"Аппарат %d","en":"Craft %[1]d","de":"Sonde %[1]d"},"mass":%d.5,"active":%t`, i, i%9973, i%3 == 0)
	for n := range s.references {
		data += fmt.Sprintf(`,"ref%d":"L%d"`, n, (i*7+n*31)%s.targets)
	}
	for n := 0; len(data) < s.bytes/2; n++ {
		data += fmt.Sprintf(`,"attribute%d":"value %d of a free-form attribute"`, n, i+n)
	}
	return data + `,"notes":"` + strings.Repeat("n", max(0, s.bytes-len(data)-12)) + `"}`
}

// messages yields n records in messages of about 512 KiB.
func (s projShape) messages(n int) iter.Seq[string] {
	return func(yield func(string) bool) {
		var changes []string
		for i := range n {
			at := i
			if s.scattered {
				at = i * 611_953 % n // a prime, so that each key comes once
			}
			if changes = append(changes, projPut(projKey(at), s.record(at))); len(changes)*s.bytes < 512<<10 && i < n-1 {
				continue
			}
			if !yield(`{"bundle":"space",` + projChanges("items", changes...) + `}`) {
				return
			}
			changes = nil
		}
	}
}

// watch polls until done, gently enough to leave the cores to the worker.
func (p projRig) watch(done func() bool) {
	deadline := time.Now().Add(3 * testenv.Patience)
	for tick := time.Tick(time.Millisecond); !done(); <-tick {
		require.True(p.t, time.Now().Before(deadline), "the projection does not settle")
	}
}

// load returns when all n records are visible in Valkey.
func (p projRig) load(messages iter.Seq[string], n int) {
	for body := range messages {
		p.publish(wire.ChangeRecords.Subject, body)
	}
	p.watch(func() bool {
		visible, _ := p.do("SCARD", "dictidx:space:items").AsInt64()
		return int(visible) == n
	})
	p.settle()
}

// relabel returns when the last of n dependants shows the new label.
func (p projRig) relabel(s projShape, n int, text string) {
	p.publish(wire.ChangeRecords.Subject, `{"bundle":"space",`+projChanges("labels", projPut("L0", projLabel(text)))+`}`)
	last := "items:" + s.locales[len(s.locales)-1] + ":" + projKey(n-1)
	p.watch(func() bool { return strings.Contains(p.read(last), text) })
}

// BenchmarkProjectionRelabel times one relabel, from its publication until the last dependant shows
// it, beside bare pipelined SETs of the same keys and values.
func BenchmarkProjectionRelabel(b *testing.B) {
	for _, c := range []struct{ dependants, bytes int }{{1000, 1024}, {50_000, 200}, {50_000, 1024}} {
		b.Run(fmt.Sprintf("dependants=%d/bytes=%d", c.dependants, c.bytes), func(b *testing.B) {
			shape := projShape{locales: projLocales, references: 1, bytes: c.bytes, targets: 1}
			p := shape.start(b)
			p.load(shape.messages(c.dependants), c.dependants)
			keys := p.list("KEYS", "dict:space:items:*")
			values, err := p.kv.Do(p.ctx(), p.kv.B().Mget().Key(keys...).Build()).AsStrSlice()
			require.NoError(b, err)
			var ours, bare []time.Duration
			for round := range 5 {
				bare = append(bare, timed(func() { projBareSets(p, keys, values) }))
				ours = append(ours, timed(func() { p.relabel(shape, c.dependants, "new"+strings.Repeat("!", round+1)) }))
				p.settle()
			}
			p.requireClean("items", c.dependants)
			b.ReportMetric(milliseconds(median(ours)), "relabel-ms")
			b.ReportMetric(milliseconds(median(bare)), "bare-set-ms")
			b.ReportMetric(float64(median(ours))/float64(median(bare)), "x-bare-time")
		})
	}
}

func projBareSets(p projRig, keys, values []string) {
	const pipeline = 1000
	for from := 0; from < len(keys); from += pipeline {
		commands := make(valkey.Commands, 0, pipeline)
		for i := from; i < min(from+pipeline, len(keys)); i++ {
			commands = append(commands, p.kv.B().Set().Key(keys[i]).Value(values[i]).Build())
		}
		require.NoError(p.t, p.kv.DoMulti(context.Background(), commands...)[0].Error())
	}
}

// BenchmarkProjectionLoad times 100,000 records of 1 KB from their publication until Valkey has
// them all, beside a plain projector.
func BenchmarkProjectionLoad(b *testing.B) {
	const records = 100_000
	for _, shape := range []projShape{
		{locales: projLocales[:1], bytes: 1024},
		{locales: projLocales, references: 5, bytes: 1024, targets: 200},
	} {
		b.Run(fmt.Sprintf("locales=%d/references=%d", len(shape.locales), shape.references), func(b *testing.B) {
			messages := slices.Collect(shape.messages(records))
			var ours, plain []float64
			for range 3 {
				p := shape.start(b)
				ours = append(ours, records/timed(func() { p.load(slices.Values(messages), records) }).Seconds())
				p.stop()
				p.valkey.Command("FLUSHALL", "SYNC")
				plain = append(plain, projPlainRate(p, shape))
			}
			b.ReportMetric(median(ours), "records/s")
			b.ReportMetric(median(plain), "plain-records/s")
			b.ReportMetric(median(ours)/median(plain), "x-plain")
		})
	}
}

// projPlainRate is the records a second of a projector that gives each record one transaction, and
// each of its keys one round trip. It is spared NATS and validation, and has its labels in memory.
func projPlainRate(p projRig, s projShape) float64 {
	const sample = 3000
	db, err := bolt.Open(filepath.Join(p.t.TempDir(), "plain.db"), 0o600, nil)
	require.NoError(p.t, err)
	defer func() { _ = db.Close() }()
	records := make([][]byte, sample)
	for i := range records {
		records[i] = []byte(s.record(i))
	}
	return sample / timed(func() {
		for i, data := range records {
			key := projKey(i)
			require.NoError(p.t, db.Update(func(tx *bolt.Tx) error {
				bucket, err := tx.CreateBucketIfNotExists([]byte("items"))
				if err != nil {
					return err
				}
				return bucket.Put([]byte(key), data)
			}))
			projPlainWrite(p, s, key, data)
		}
	}).Seconds()
}

func projPlainWrite(p projRig, s projShape, key string, data []byte) {
	var record map[string]any
	require.NoError(p.t, json.Unmarshal(data, &record))
	names, resolved := record["name"].(map[string]any), map[string]string{}
	for n := range s.references {
		field := fmt.Sprint("ref", n)
		resolved[field] = "Label " + record[field].(string)
		p.do("SADD", wire.ReferrersKey("space", "labels", record[field].(string)), "items:"+key)
	}
	for _, locale := range s.locales {
		record["businessKey"], record["name"], record["_resolved"] = key, names[locale], resolved
		value, _ := json.Marshal(record)
		p.do("SET", wire.RecordKey("space", "items", locale, key), string(value))
	}
	p.do("SADD", wire.IndexKey("space", "items"), key)
}

// BenchmarkProjectionMillion takes a million records that share one target through their whole life,
// and reports the worker's peak memory, which bounds its heap from above.
func BenchmarkProjectionMillion(b *testing.B) {
	const records = 1_000_000
	shape := projShape{locales: projLocales[:1], references: 1, bytes: 200, targets: 1}
	p := shape.start(b)
	measure := func(name string, fn func()) {
		stop := watchMemory(p.worker.PID())
		b.ReportMetric(timed(fn).Seconds(), name+"-s")
		b.ReportMetric(float64(stop())/1e6, name+"-MB")
	}
	job := func(verb string) func() {
		return func() {
			p.submit(verb, `"dictionary":"items"`)
			p.settle()
		}
	}
	measure("load", func() { p.load(shape.messages(records), records) })
	measure("fan-out", func() { p.relabel(shape, records, "new") })
	measure("backfill", job("backfill"))
	measure("drop", job("drop"))
	require.Empty(b, p.list("KEYS", "[df]*"))
}

// BenchmarkProjectionScattered is the hard case for a B-tree: keys in no order, and references that
// share few targets, so that nearly every row lands on a page of its own.
func BenchmarkProjectionScattered(b *testing.B) {
	const records = 100_000
	shape := projShape{locales: projLocales[:1], references: 5, bytes: 200, targets: 20_000, scattered: true}
	p := shape.start(b)
	stop := watchMemory(p.worker.PID())
	b.ReportMetric(records/timed(func() { p.load(shape.messages(records), records) }).Seconds(), "records/s")
	b.ReportMetric(float64(stop())/1e6, "peak-MB")
}
