package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

var (
	projLocales   = []string{"ru", "en", "de"}
	thirtyLocales = strings.Fields("ru en de fr es it pt pt-BR nl pl cs sk hu ro bg el sv da nb fi tr uk ar he hi th ja ko zh-Hans zh-Hant")
)

// BenchmarkProjectionRelabel times one relabel, from its publication until the last dependant shows
// it, beside bare pipelined SETs of the same keys and values.
func BenchmarkProjectionRelabel(b *testing.B) {
	for _, c := range []struct{ dependants, bytes, locales int }{{1000, 1024, 3}, {50_000, 200, 3}, {50_000, 1024, 3}, {5000, 1024, 30}} {
		b.Run(fmt.Sprintf("dependants=%d/bytes=%d/locales=%d", c.dependants, c.bytes, c.locales), func(b *testing.B) {
			shape := rig.DictShape{Locales: thirtyLocales[:c.locales], References: 1, Bytes: c.bytes, Targets: 1}
			p := shape.Start(b)
			p.Load(shape.Messages(c.dependants), c.dependants)
			keys := p.List("KEYS", "dict:space:items:*")
			values, err := p.KV.Do(p.Ctx(), p.KV.B().Mget().Key(keys...).Build()).AsStrSlice()
			require.NoError(b, err)
			var ours, bare []time.Duration
			for round := range 5 {
				bare = append(bare, rig.Timed(func() { projBareSets(p, keys, values) }))
				ours = append(ours, rig.Timed(func() { p.Relabel(shape, c.dependants, "new"+strings.Repeat("!", round+1)) }))
				p.Settle()
			}
			p.RequireClean("items", c.dependants)
			b.ReportMetric(milliseconds(rig.Median(ours)), "relabel-ms")
			b.ReportMetric(milliseconds(rig.Median(bare)), "bare-set-ms")
			b.ReportMetric(float64(rig.Median(ours))/float64(rig.Median(bare)), "x-bare-time")
		})
	}
}

func projBareSets(p rig.DictRig, keys, values []string) {
	const pipeline = 1000
	for from := 0; from < len(keys); from += pipeline {
		commands := make(valkey.Commands, 0, pipeline)
		for i := from; i < min(from+pipeline, len(keys)); i++ {
			commands = append(commands, p.KV.B().Set().Key(keys[i]).Value(values[i]).Build())
		}
		require.NoError(p.T, p.KV.DoMulti(context.Background(), commands...)[0].Error())
	}
}

// BenchmarkProjectionLoad times 100,000 records of 1 KB, or 10,000 in 30 locales, from their publication
// until Valkey has them all, beside a plain projector.
func BenchmarkProjectionLoad(b *testing.B) {
	for _, shape := range []rig.DictShape{
		{Locales: projLocales[:1], Bytes: 1024},
		{Locales: projLocales, References: 5, Bytes: 1024, Targets: 200},
		{Locales: thirtyLocales, References: 5, Bytes: 1024, Targets: 200},
	} {
		records := min(100_000, 300_000/len(shape.Locales))
		b.Run(fmt.Sprintf("locales=%d/references=%d", len(shape.Locales), shape.References), func(b *testing.B) {
			messages := slices.Collect(shape.Messages(records))
			var ours, plain []float64
			for range 3 {
				p := shape.Start(b)
				ours = append(ours, float64(records)/rig.Timed(func() { p.Load(slices.Values(messages), records) }).Seconds())
				p.Stop()
				p.Valkey.Command("FLUSHALL", "SYNC")
				plain = append(plain, projPlainRate(p, shape))
			}
			b.ReportMetric(rig.Median(ours), "records/s")
			b.ReportMetric(rig.Median(plain), "plain-records/s")
			b.ReportMetric(rig.Median(ours)/rig.Median(plain), "x-plain")
		})
	}
}

// projPlainRate is the records a second of a projector that gives each record one transaction, and
// each of its keys one round trip. It is spared NATS and validation, and has its labels in memory.
func projPlainRate(p rig.DictRig, s rig.DictShape) float64 {
	sample := min(3000, 15_000/len(s.Locales))
	db, err := bolt.Open(filepath.Join(p.T.TempDir(), "plain.db"), 0o600, nil)
	require.NoError(p.T, err)
	defer func() { _ = db.Close() }()
	records := make([][]byte, sample)
	for i := range records {
		records[i] = []byte(s.Record(i))
	}
	return float64(sample) / rig.Timed(func() {
		for i, data := range records {
			key := rig.DictKey(i)
			require.NoError(p.T, db.Update(func(tx *bolt.Tx) error {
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

func projPlainWrite(p rig.DictRig, s rig.DictShape, key string, data []byte) {
	var record map[string]any
	require.NoError(p.T, json.Unmarshal(data, &record))
	names, resolved := record["name"].(map[string]any), map[string]string{}
	for n := range s.References {
		field := fmt.Sprint("ref", n)
		resolved[field] = "Label " + record[field].(string)
		p.Do("SADD", wire.ReferrersKey("space", "labels", record[field].(string)), "items:"+key)
	}
	for _, locale := range s.Locales {
		record["businessKey"], record["name"], record["_resolved"] = key, names[locale], resolved
		value, _ := json.Marshal(record)
		p.Do("SET", wire.RecordKey("space", "items", locale, key), string(value))
	}
	p.Do("SADD", wire.IndexKey("space", "items"), key)
}

// BenchmarkProjectionMillion takes a million records that share one target through their whole life,
// and reports the worker's peak memory, which bounds its heap from above.
func BenchmarkProjectionMillion(b *testing.B) {
	const records = 1_000_000
	shape := rig.DictShape{Locales: projLocales[:1], References: 1, Bytes: 200, Targets: 1}
	p := shape.Start(b)
	measure := func(name string, fn func()) {
		stop := rig.WatchMemory(p.T, p.Worker.PID())
		b.ReportMetric(rig.Timed(fn).Seconds(), name+"-s")
		b.ReportMetric(float64(stop())/1e6, name+"-MB")
	}
	job := func(verb string) func() {
		return func() {
			p.Submit(verb, `"dictionary":"items"`)
			p.Settle()
		}
	}
	measure("load", func() { p.Load(shape.Messages(records), records) })
	measure("fan-out", func() { p.Relabel(shape, records, "new") })
	measure("change", func() {
		for body := range shape.Messages(records) {
			p.Publish(wire.ChangeRecords.Subject, `{"changeId":"all",`+strings.ReplaceAll(body[1:], "Craft", "Probe"))
		}
		p.AwaitDrained()
		p.Settle()
	})
	measure("revert", func() {
		require.Contains(b, p.MustCLI("dict", "revert", "items", "all", "--yes"), "1,000,000 updated")
	})
	measure("backfill", job("backfill"))
	measure("drop", job("drop"))
	require.Empty(b, p.List("KEYS", "[df]*"))
}

// BenchmarkProjectionScattered is the hard case for a B-tree: keys in no order, and references that
// share few targets, so that nearly every row lands on a page of its own.
func BenchmarkProjectionScattered(b *testing.B) {
	const records = 100_000
	shape := rig.DictShape{Locales: projLocales[:1], References: 5, Bytes: 200, Targets: 20_000, Scattered: true}
	p := shape.Start(b)
	stop := rig.WatchMemory(p.T, p.Worker.PID())
	b.ReportMetric(records/rig.Timed(func() { p.Load(shape.Messages(records), records) }).Seconds(), "records/s")
	b.ReportMetric(float64(stop())/1e6, "peak-MB")
}
