package dictfile

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
)

func recordsOf(records ...wire.Record) Records {
	return func(yield func(wire.Record, error) bool) {
		for _, record := range records {
			if !yield(record, nil) {
				return
			}
		}
	}
}

func TestCSVExportIsPlainWhereItCanBe(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, WriteCSV(&out, craft, recordsOf(
		wire.Record{Key: "007", Data: []byte(`{"name":{"ru":"=1+1"},"mass_kg":-1.50,"tags":["a"]}`)},
		wire.Record{Key: "@B", Version: new(int64(3)), Data: []byte(`{"name":{"en":"B"},"mass_kg":null}`)},
	), false))
	require.Equal(t, `businessKey,name.ru,name.en,mass_kg,mass_kg:json,tags,_version
007,'=1+1,,-1.50,,"[""a""]",
'@B,,B,,null,,3
`, out.String())
}

var (
	awkwardTexts = rapid.SampledFrom([]string{
		"a", "Я", "", " a", "a\nb", "a\r\nb", "\t", "007", "1E3", "1,234", "NULL", `\N`, "true", "=1+1", "'=1", "'", "-", "@x", `="7"`,
		`"`, "a;b;c;d", "{a}", `{"ru":"x"}`, "[1]", "<b>", "\u2028", "\x1b[0m", "businessKey", "sep=;", "\ufeff",
		"#N/A", "Total", "_x0041_", "2024-02-29", "1899-01-01", "2024-02-29T10:00:00+01:00", "2024-02-29 10:00",
	})
	awkwardNames = rapid.SampledFrom([]string{
		"code", "name", "ru", "en", "pt_br", "mass_kg", "crewed", "tags", "launch", "year", "Name", "key", "id", "data", "items",
		"a.b", "", " ", "=x", "x:json", "_version", "businessKey", "business_key", "name_ru", "a;b", "locale", "since", "seen",
	})
)

func awkwardValue(t *rapid.T, depth int) any {
	switch rapid.IntRange(0, 3+min(depth, 1)*2).Draw(t, "kind") {
	case 0, 1, 2:
		return awkwardTexts.Draw(t, "text")
	case 3:
		literals := []string{"null", "true", "false", "-1.50", "1.234", "12.000", "0.0000001", "-0", "9007199254740993", "1e5", "[]"}
		return json.RawMessage(rapid.SampledFrom(literals).Draw(t, "literal"))
	case 4:
		return []any{awkwardValue(t, depth-1)}
	}
	return awkwardObject(t, depth-1)
}

func awkwardObject(t *rapid.T, depth int) map[string]any {
	object := map[string]any{}
	for range rapid.IntRange(0, 3).Draw(t, "fields") {
		object[awkwardNames.Draw(t, "name")] = awkwardValue(t, depth)
	}
	return object
}

func TestEveryExportImportsToTheSameRecords(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		definition := rapid.SampledFrom([]wire.Definition{craft, {Bundle: "b", Name: "d"}}).Draw(t, "definition")
		var records []wire.Record
		for _, key := range rapid.SliceOfNDistinct(awkwardTexts.Filter(func(s string) bool { return s != "" }), 1, 5, rapid.ID).Draw(t, "keys") {
			data, err := json.Marshal(awkwardObject(t, 2))
			require.NoError(t, err)
			records = append(records, wire.Record{Key: key, Data: data, Version: rapid.Ptr(rapid.Int64(), true).Draw(t, "version")})
		}
		var table, workbook, array, lines bytes.Buffer
		require.NoError(t, WriteCSV(&table, definition, recordsOf(records...), false))
		require.NoError(t, WriteWorkbook(&workbook, definition, recordsOf(records...)))
		require.NoError(t, WriteJSON(&array, recordsOf(records...)))
		require.NoError(t, WriteJSONLines(&lines, recordsOf(records...)))
		t.Log(table.String())
		requireNoFormula(t, table.String())
		for _, file := range []*bytes.Buffer{&table, &workbook, &array, &lines} {
			requireRecords(t, definition, file, records)
		}
	})
}

func requireNoFormula(t *rapid.T, table string) {
	rows, err := csv.NewReader(strings.NewReader(table)).ReadAll()
	require.NoError(t, err)
	for _, cells := range rows {
		for _, cell := range cells {
			if !yamlfile.IsNumber(cell) {
				require.NotRegexp(t, `^[-+=@\t\r]`, cell)
			}
		}
	}
}

func requireRecords(t *rapid.T, definition wire.Definition, file io.Reader, want []wire.Record) {
	fields, err := newShape(definition)
	require.NoError(t, err)
	decoded := func(data []byte) (value map[string]any) {
		require.NoError(t, wire.Decode(data, &value))
		return value
	}
	require.NoError(t, readRows(file, fields, ReadOptions{}, func(r row) error {
		require.NoError(t, r.fault)
		require.Equal(t, want[0].Key, r.Key)
		require.Equal(t, want[0].Version, r.Version)
		require.Equal(t, decoded(want[0].Data), decoded(r.Data))
		require.Equal(t, digest(want[0].Data), digest(r.Data))
		want = want[1:]
		return nil
	}))
	require.Empty(t, want)
}

func TestDigestTellsRecordsApart(t *testing.T) {
	seen := map[uint64]string{}
	for _, text := range []string{
		`{}`, `[]`, `{"a":1}`, `{"a":"1"}`, `{"a":1.0}`, `{"a":null}`, `{"a":[1,2]}`, `{"a":[2,1]}`, `{"a":1,"b":2}`, `{"a":2,"b":1}`, `{"a":{"b":1}}`, `{"b":{"a":1}}`,
	} {
		sum := digest([]byte(text))
		require.NotContains(t, seen, sum, text)
		seen[sum] = text
	}
	require.Equal(t, digest([]byte(`{"a":"<","b":[1]}`)), digest([]byte(`{ "b": [ 1 ], "a": "\u003c" }`)))
}
