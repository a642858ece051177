package integration

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const catalogueTerms = 200

// referenceProperties continues a schema's properties with n labelled references: ref0, ref1…
func referenceProperties(n int, target string) string {
	var properties strings.Builder
	for i := range n {
		fmt.Fprintf(&properties, `,"ref%d":{"type":"string","x-references":%q,"x-resolve-label":true}`, i, target)
	}
	return properties.String()
}

// defineCatalogue defines bench/<name>, whose fields ref0, ref1… are labelled from bench/terms.
func (r *rig) defineCatalogue(name string, labels int) wire.DictionaryID {
	properties := `"name":{"type":"string","x-localized":true},"price":{"type":"number"},"active":{"type":"boolean"},"note":{"type":"string"}`
	properties += referenceProperties(labels, "terms")
	for _, each := range []string{"terms", name} {
		send(r, wire.DefineDictionary, wire.DefineRequest{Definition: wire.Definition{
			Bundle: "bench", Name: each, Projection: true, Locales: []string{"en", "ru"}, Schema: []byte(`{"properties":{` + properties + `}}`),
		}})
	}
	r.mustCLI("dict", "import", "terms", r.dictFile("terms.csv", catalogueTable(catalogueTerms, 0)))
	return wire.DictionaryID{Bundle: "bench", Dictionary: name}
}

func catalogueTable(rows, labels int) string {
	var table strings.Builder
	table.WriteString("key,name.en,name.ru,price,active,note")
	for i := range labels {
		fmt.Fprintf(&table, ",ref%d", i)
	}
	for row := range rows {
		fmt.Fprintf(&table, "\n%d,Item %[1]d,Изделие %[1]d,%d.%02d,%t,\"Shelf %d, %s\"", row, row%977, row%100, row%3 == 0, row%41, strings.Repeat("dry ", 10+row%30))
		for i := range labels {
			fmt.Fprintf(&table, ",%d", (row*7+i*13)%catalogueTerms)
		}
	}
	return table.String() + "\n"
}

// BenchmarkDictRead reads a record and its labels with one GET, beside a reader that looks each
// label up: one after another, and all in a second round trip.
func BenchmarkDictRead(b *testing.B) {
	const records, reads = 10_000, 5000
	for _, labels := range []int{5, 10} {
		b.Run(fmt.Sprintf("labels=%d", labels), func(b *testing.B) {
			r := startRig(b)
			r.defineCatalogue("items", labels)
			r.mustCLI("dict", "import", "items", r.dictFile("items.csv", catalogueTable(records, labels)))
			ways := catalogueReaders(r, labels)
			times := make([][]time.Duration, len(ways))
			for i := range reads {
				key, got := strconv.Itoa(i*7919%records), make([][]string, len(ways))
				for way, read := range ways {
					times[way] = append(times[way], timed(func() { got[way] = read(key) }))
					require.Equal(b, got[0], got[way])
				}
			}
			one, serial, batched := float64(median(times[0])), float64(median(times[1])), float64(median(times[2]))
			b.ReportMetric(one/1000, "one-get-µs")
			b.ReportMetric(serial/1000, "n+1-µs")
			b.ReportMetric(batched/1000, "get+mget-µs")
			b.ReportMetric(serial/one, "x-vs-n+1")
			b.ReportMetric(batched/one, "x-vs-get+mget")
		})
	}
}

// catalogueReaders returns three ways to get a record's labels.
func catalogueReaders(r *rig, labels int) []func(key string) []string {
	ctx, reader := r.ctx(), client.NewDictReader(r.kv, wire.Definition{Bundle: "bench", Name: "items"})
	fields := make([]string, labels)
	for i := range fields {
		fields[i] = "ref" + strconv.Itoa(i)
	}
	each := func(texts []string, read func(string) string) []string {
		results := make([]string, len(texts))
		for i, text := range texts {
			results[i] = read(text)
		}
		return results
	}
	get := func(key string) string {
		value, err := r.kv.Do(ctx, r.kv.B().Get().Key(key).Build()).ToString()
		require.NoError(r.t, err)
		return value
	}
	termKeys := func(key string) []string {
		record := get("dict:bench:items:en:" + key)
		return each(fields, func(field string) string { return "dict:bench:terms:en:" + gjson.Get(record, field).Str })
	}
	name := func(term string) string { return gjson.Get(term, "name").Str }
	return []func(string) []string{
		func(key string) []string {
			record, err := reader.Get(ctx, "en", key)
			require.NoError(r.t, err)
			return each(fields, record.Label)
		},
		func(key string) []string { return each(each(termKeys(key), get), name) },
		func(key string) []string {
			terms, err := r.kv.Do(ctx, r.kv.B().Mget().Key(termKeys(key)...).Build()).AsStrSlice()
			require.NoError(r.t, err)
			return each(terms, name)
		},
	}
}

// BenchmarkDictFiles times the CLI on a table in two locales with three labels. An import lasts
// until Valkey has it; its baseline is a script that checks nothing.
func BenchmarkDictFiles(b *testing.B) {
	const labels = 3
	for _, size := range []struct{ rows, rounds int }{{10_000, 5}, {100_000, 3}} {
		b.Run(fmt.Sprintf("rows=%d", size.rows), func(b *testing.B) {
			times := map[string][]time.Duration{}
			var peak int64
			table := catalogueTable(size.rows, labels)
			for range size.rounds {
				r := startRig(b)
				r.defineCatalogue("items", labels)
				path := r.dictFile("items.csv", table)
				for _, step := range []struct {
					name, prints string
					args         []string
				}{
					{"import", " " + humanize.Comma(int64(size.rows)) + " changed", []string{"import", "items", path}},
					{"reimport", " 0 changed", []string{"import", "items", path, "--prune"}},
					{"export-jsonl", "", []string{"export", "items", "-o", filepath.Join(b.TempDir(), "out.jsonl")}},
					{"export-csv", "", []string{"export", "items", "-o", filepath.Join(b.TempDir(), "out.csv")}},
					{"verify", "Valkey matches", []string{"verify", "items"}},
				} {
					times[step.name] = append(times[step.name], timed(func() { peak = max(peak, r.measuredDictCLI(step.prints, step.args)) }))
				}
				r.stop()
				r.valkey.Kill()

				r = startRig(b)
				id := r.defineCatalogue("items", labels)
				times["script"] = append(times["script"], timed(func() { r.importByScript(id, table) }))
				r.stop()
				r.valkey.Kill()
			}
			for name, samples := range times {
				b.ReportMetric(float64(size.rows)/median(samples).Seconds(), name+"-rows/s")
			}
			b.ReportMetric(float64(median(times["script"]))/float64(median(times["import"])), "x-vs-script")
			b.ReportMetric(float64(peak)/(1<<20), "cli-peak-MiB")
		})
	}
}

// measuredDictCLI runs a dict command that has to print this, and returns its peak memory.
func (r *rig) measuredDictCLI(prints string, args []string) int64 {
	process := testenv.Start(r.t, r.command(append([]string{"dict", "--nats", r.natsURL}, args...)...))
	peak := watchMemory(process.PID())
	require.Zero(r.t, process.Wait(r.t), process.Output())
	require.Contains(r.t, process.Output(), prints)
	return peak()
}

// importByScript sends 500 rows a message, and waits for each outcome and then for Valkey.
func (r *rig) importByScript(id wire.DictionaryID, table string) {
	rows, err := csv.NewReader(strings.NewReader(table)).ReadAll()
	require.NoError(r.t, err)
	batch := wire.RecordChanges{Bundle: id.Bundle, Dictionary: id.Dictionary}
	for n, cells := range rows[1:] {
		record := map[string]any{
			"name": map[string]string{"en": cells[1], "ru": cells[2]}, "price": json.Number(cells[3]), "active": cells[4] == "true",
		}
		for i := 5; i < len(cells); i++ {
			record[rows[0][i]] = cells[i]
		}
		data, err := json.Marshal(record)
		require.NoError(r.t, err)
		if batch.Changes = append(batch.Changes, wire.Change{Key: cells[0], Data: data}); len(batch.Changes) == 500 || n == len(rows)-2 {
			require.Equal(r.t, len(batch.Changes), send(r, wire.ChangeRecords, batch).Applied)
			batch.Changes = nil
		}
	}
	r.mustCLI("dict", "status", "--wait")
}
