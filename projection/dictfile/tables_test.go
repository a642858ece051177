package dictfile

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestAPointInAWholeNumberIsNeverGuessed(t *testing.T) {
	for _, separator := range []string{"\t", ",", ";", "|"} {
		table := strings.ReplaceAll("key,launch.year\nA,12.000\n", ",", separator)
		require.Contains(t, readText(t, table, ReadOptions{}), `"12.000" is 12.000 with --decimal . and 12000 with --decimal ,`)
		require.Equal(t, `A {"launch":{"year":12000}}`, readText(t, table, ReadOptions{Decimal: ','}))
		require.Equal(t, `A {"launch":{"year":12}}`, readText(t, table, ReadOptions{Decimal: '.'}))
	}
	require.Equal(t, `A {"launch":{"year":1200000}}`, readText(t, "key\tlaunch.year\nA\t1.200.000\n", ReadOptions{}))
	require.Contains(t, readText(t, "key\tmass_kg\nA\t1.234\nB\t1,5\n", ReadOptions{}), `line 2: column "mass_kg"`)
}

func TestASpreadsheetsErrorsAreNoValues(t *testing.T) {
	for _, text := range []string{"#N/A", "#REF!", "#DIV/0!", "#NAME?", "#Н/Д", "#ЗНАЧ!", "#¡VALOR!", "#NV", "########", "Err:502"} {
		require.Contains(t, readText(t, "key,name.en\nA,"+text, ReadOptions{}), "is a spreadsheet's error")
		require.Contains(t, readText(t, "key,name.en\n"+text+",x", ReadOptions{}), `column "key": "`+text)
		require.Equal(t, "A {}", readText(t, "key,name.en\nA,"+text, ReadOptions{Null: text}))
	}
	for _, text := range []string{"#FFAA00", "#1", "#hashtag!", "N/A", "#", "Err: none"} {
		require.Equal(t, `A {"name":{"en":"`+text+`"}}`, readText(t, "key,name.en\nA,"+text, ReadOptions{}))
	}
}

func TestDates(t *testing.T) {
	oslo, err := time.LoadLocation("Europe/Oslo")
	require.NoError(t, err)
	for _, c := range []struct {
		column, cell, format string
		zone                 *time.Location
		want                 string
	}{
		{"since", "2024-03-04", "", nil, `"2024-03-04"`},
		{"since", "2024-03-04 00:00:00", "", nil, `"2024-03-04"`},
		{"since", "2024-03-04 10:00", "", nil, "has a time of day"},
		{"since", "03/04/2024", "", nil, "--date-format DD.MM.YYYY"},
		{"since", "45355", "", nil, "is not an ISO date"},
		{"since", "NULL", "", nil, "A {}"},
		{"since", "03/04/2024", "MM/DD/YYYY", nil, `"2024-03-04"`},
		{"since", "3/4/2024", "dd/mm/yyyy", nil, `"2024-04-03"`},
		{"since", "03.04.24", "D.M.YY", nil, `"2024-04-03"`},
		{"since", "04.03.2024 00:00", "%d.%m.%Y", nil, `"2024-03-04"`},
		{"since", "4-mar-2024", "DD-MMM-YYYY", nil, `"2024-03-04"`},
		{"since", "20240304", "YYYYMMDD", nil, `"2024-03-04"`},
		{"since", "2024-03-04", "DD.MM.YYYY", nil, `"2024-03-04"`},
		{"since", "31.02.2024", "DD.MM.YYYY", nil, "is not a date by --date-format DD.MM.YYYY"},
		{"since", "1", "DD.MM", nil, "needs a day, a month and a year"},
		{"seen", "2024-03-04T10:00:00.50Z", "", nil, `"2024-03-04T10:00:00.50Z"`},
		{"seen", "2024-03-04 10:00:00.123+03", "", nil, `"2024-03-04T10:00:00.123+03:00"`},
		{"seen", "2024-03-04 10:00", "", nil, "--time-zone"},
		{"seen", "2024-07-04 10:00", "", oslo, `"2024-07-04T10:00:00+02:00"`},
		{"seen", "2024-03-31 02:30", "", oslo, "no time that the clocks of Europe/Oslo show"},
		{"seen", "04.03.2024 9:05", "DD.MM.YYYY HH:mm", time.UTC, `"2024-03-04T09:05:00Z"`},
		{"code", "03/04/2024", "MM/DD/YYYY", nil, `"03/04/2024"`},
	} {
		got := readText(t, "key,"+c.column+"\nA,"+c.cell+"\n", ReadOptions{DateFormat: c.format, TimeZone: c.zone})
		require.Contains(t, got, c.want, c.cell)
	}
	either := wire.Definition{Bundle: "b", Name: "d", Schema: []byte(`{"properties":{"until":{"anyOf":[{"format":"date"},{"const":"open"}]}}}`)}
	require.Equal(t, `A {"until":"open"}`, readAll(t, either, strings.NewReader("key,until\nA,open\n"), ReadOptions{}))
}

func TestKeys(t *testing.T) {
	both := ReadOptions{Keys: []string{"Country", "code"}}
	const want = `US:CA {"country":"US","code":"CA"}` + "\n" + `ES:CA {"country":"ES","code":"CA"}`
	require.Equal(t, want, readText(t, "country,code\nUS,CA\nES,CA\n", both))
	require.Equal(t, want, readText(t, `[{"country":"US","code":"CA"},{"country":"ES","code":"CA"}]`, both))
	require.Contains(t, readText(t, "country,code\n,CA\n", both), `column "country": the key is empty`)
	require.Contains(t, readText(t, "country,code\nUS,CA\n", ReadOptions{Keys: []string{"country,code"}}), "repeat --key")
	require.Contains(t, readText(t, "code\nCA\n", ReadOptions{Keys: []string{"code", "CODE"}}), "twice")

	require.Equal(t, "7 {}\n7 {}\n7.0 {}", readText(t, `[{"key":7.0},{"key":7.00,"data":{}},{"key":"7.0"}]`, ReadOptions{}))
	require.Equal(t, `7 {"mass_kg":7.0}`, readText(t, "mass_kg\n7.0\n", ReadOptions{Keys: []string{"mass_kg"}}))
}

func TestABareColumnBesideOthersIsTheDefaultLocale(t *testing.T) {
	require.Equal(t, `A {"name":{"ru":"Мир","en":"Mir"}}`+"\n"+`B {"name":{"ru":"Заря"}}`+"\n"+`C {"name":{"en":"Dawn"}}`,
		readText(t, "Key,Name,Name EN\nA,Мир,Mir\nB,Заря,\nC,,Dawn\n", ReadOptions{}))
	require.Equal(t, `A {"name":"Мир"}`, readText(t, "Key,Name\nA,Мир\n", ReadOptions{}))
	require.Equal(t, `A {"name":{"ru":"Мир","en":"Mir"}}`+"\n"+`B {"name":"for all"}`,
		readText(t, "businessKey,name,name.en\nA,Мир,Mir\nB,for all,\n", ReadOptions{}))
}

func TestLongTablesOfTranslations(t *testing.T) {
	const want = `A {"name":{"ru":"Мир","pt-BR":"Paz"},"mass_kg":5}` + "\n" + `B {"name":{"en":"Dawn"}}`
	const rows = ",name,mass_kg\nA,ru,Мир,5\nB,EN,Dawn,\nA,pt_br,Paz,5\nB,ru,,\n"
	require.Equal(t, want, readText(t, "key,Locale"+rows, ReadOptions{}))
	require.Equal(t, want, readText(t, "key,lang"+rows, ReadOptions{LocaleColumn: "lang"}))

	for text, want := range map[string]string{
		"A,ru,x,\nB,ru,y,\nA,ru,z,\n": `line 4: it contradicts an earlier row of this key, which gives "x"` + "\nB {",
		"A,ru,x,1\nA,en,y,2\n":        "line 3: it contradicts an earlier row of this key, which gives 1",
		"A,ru,x,\nA,en,#N/A,\n":       `line 3: column "name": "#N/A"`,
		"A,German,x,\nA,en,y,\n":      `line 2: column "locale": locale "German" is not`,
	} {
		got := readText(t, "key,locale,name,mass_kg\n"+text, ReadOptions{})
		require.Contains(t, got, want)
		require.NotContains(t, got, "A {", "a record is taken whole or not at all")
	}
	require.Contains(t, readText(t, "key,name\nA,x\n", ReadOptions{LocaleColumn: "lang"}), `no single locale column "lang"`)

	described := craft
	described.Schema = []byte(`{"properties":{"name":{"x-localized":true},"locale":{"type":"string"}}}`)
	require.Equal(t, `A {"locale":"en","name":"x"}`, readAll(t, described, strings.NewReader("key,locale,name\nA,en,x\n"), ReadOptions{}))
}

func TestWhereJSONHasItsRecords(t *testing.T) {
	const list = `[{"key":"A"},{"key":"B"}]`
	long := `[{"key":"A"},` + strings.Repeat(" ", headBytes) + `{"key":"B"}]`
	for text, path := range map[string]string{
		`{"3166-1":` + list + "}\n":                        "",
		"{\n  \"countries\": " + long + "\n}":              "",
		`{"meta":[1],"reply":{"list":` + list + `},"n":2}`: "reply.list",
		`[{"page":1},` + list + `]`:                        "$.1",
	} {
		require.Equal(t, "A {}\nB {}", readText(t, text, ReadOptions{Path: path}))
	}
	for _, c := range [][3]string{
		{`{"a":` + list + `,"b":{"c":` + list + "}}\n", "", `say where the records are with --path; there are arrays at "a", "b.c"`},
		{`{"a":` + long + `,"b":` + list + `}`, "", `"b" is a second array`},
		{`{"a":` + list + `}`, "b", `--path b: there is no "b" among "a"`},
		{`{"a":{"b":1}}`, "a", "--path a leads to no array"},
		{"key,name\nA,x\n", "a", "--path is for JSON"},
	} {
		require.Contains(t, readText(t, c[0], ReadOptions{Path: c[1]}), c[2])
	}
}
