package bench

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
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const catalogueTerms = 200

// defineCatalogue defines bench/<name>, whose fields ref0, ref1… are labelled from bench/terms.
func defineCatalogue(r *rig.Rig, name string, labels int) wire.DictionaryID {
	properties := `"name":{"type":"string","x-localized":true},"price":{"type":"number"},"active":{"type":"boolean"},"note":{"type":"string"}`
	properties += rig.ReferenceProperties(labels, "terms")
	for _, each := range []string{"terms", name} {
		rig.Send(r, wire.DefineDictionary, wire.DefineRequest{Definition: wire.Definition{
			Bundle: "bench", Name: each, Projection: true, Locales: []string{"en", "ru"}, Schema: []byte(`{"properties":{` + properties + `}}`),
		}})
	}
	r.MustCLI("dict", "import", "terms", r.DictFile("terms.csv", catalogueTable(catalogueTerms, 0)))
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
			r := rig.Start(b)
			defineCatalogue(r, "items", labels)
			r.MustCLI("dict", "import", "items", r.DictFile("items.csv", catalogueTable(records, labels)))
			ways := catalogueReaders(r, labels)
			times := make([][]time.Duration, len(ways))
			for i := range reads {
				key, got := strconv.Itoa(i*7919%records), make([][]string, len(ways))
				for way, read := range ways {
					times[way] = append(times[way], rig.Timed(func() { got[way] = read(key) }))
					require.Equal(b, got[0], got[way])
				}
			}
			one, serial, batched := float64(rig.Median(times[0])), float64(rig.Median(times[1])), float64(rig.Median(times[2]))
			b.ReportMetric(one/1000, "one-get-µs")
			b.ReportMetric(serial/1000, "n+1-µs")
			b.ReportMetric(batched/1000, "get+mget-µs")
			b.ReportMetric(serial/one, "x-vs-n+1")
			b.ReportMetric(batched/one, "x-vs-get+mget")
		})
	}
}

// catalogueReaders returns three ways to get a record's labels.
func catalogueReaders(r *rig.Rig, labels int) []func(key string) []string {
	ctx, reader := r.Ctx(), client.NewDictReader(r.KV, wire.Definition{Bundle: "bench", Name: "items"})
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
		value, err := r.KV.Do(ctx, r.KV.B().Get().Key(key).Build()).ToString()
		require.NoError(r.T, err)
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
			require.NoError(r.T, err)
			return each(fields, record.Label)
		},
		func(key string) []string { return each(each(termKeys(key), get), name) },
		func(key string) []string {
			terms, err := r.KV.Do(ctx, r.KV.B().Mget().Key(termKeys(key)...).Build()).AsStrSlice()
			require.NoError(r.T, err)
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
				r := rig.Start(b)
				defineCatalogue(r, "items", labels)
				path := r.DictFile("items.csv", table)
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
					times[step.name] = append(times[step.name], rig.Timed(func() { peak = max(peak, measuredDictCLI(r, step.prints, step.args)) }))
				}
				r.Stop()
				r.Valkey.Kill()

				r = rig.Start(b)
				id := defineCatalogue(r, "items", labels)
				times["script"] = append(times["script"], rig.Timed(func() { importByScript(r, id, table) }))
				r.Stop()
				r.Valkey.Kill()
			}
			for name, samples := range times {
				b.ReportMetric(float64(size.rows)/rig.Median(samples).Seconds(), name+"-rows/s")
			}
			b.ReportMetric(float64(rig.Median(times["script"]))/float64(rig.Median(times["import"])), "x-vs-script")
			b.ReportMetric(float64(peak)/(1<<20), "cli-peak-MiB")
		})
	}
}

// measuredDictCLI runs a dict command that has to print this, and returns its peak memory.
func measuredDictCLI(r *rig.Rig, prints string, args []string) int64 {
	process := testenv.Start(r.T, r.Command(append([]string{"dict", "--nats", r.NATSURL}, args...)...))
	peak := rig.WatchMemory(r.T, process.PID())
	require.Zero(r.T, process.Wait(r.T), process.Output())
	require.Contains(r.T, process.Output(), prints)
	return peak()
}

// importByScript sends 500 rows a message, and waits for each outcome and then for Valkey.
func importByScript(r *rig.Rig, id wire.DictionaryID, table string) {
	rows, err := csv.NewReader(strings.NewReader(table)).ReadAll()
	require.NoError(r.T, err)
	batch := wire.RecordChanges{Bundle: id.Bundle, Dictionary: id.Dictionary}
	for n, cells := range rows[1:] {
		record := map[string]any{
			"name": map[string]string{"en": cells[1], "ru": cells[2]}, "price": json.Number(cells[3]), "active": cells[4] == "true",
		}
		for i := 5; i < len(cells); i++ {
			record[rows[0][i]] = cells[i]
		}
		data, err := json.Marshal(record)
		require.NoError(r.T, err)
		if batch.Changes = append(batch.Changes, wire.Change{Key: cells[0], Data: data}); len(batch.Changes) == 500 || n == len(rows)-2 {
			require.Equal(r.T, len(batch.Changes), rig.Send(r, wire.ChangeRecords, batch).Applied)
			batch.Changes = nil
		}
	}
	r.MustCLI("dict", "status", "--wait")
}
