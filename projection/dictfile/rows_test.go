package dictfile

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/rp-dag/rp-dag/client/wire"
)

var craft = wire.Definition{Bundle: "space", Name: "craft", Locales: []string{"ru", "en", "pt-BR"}, Schema: []byte(`{"properties":{
	"code":{"type":"string"}, "name":{"type":"string","x-localized":true}, "mass_kg":{"type":["number","null"]},
	"crewed":{"type":"boolean"}, "tags":{"type":"array","items":{"type":"string"}}, "stages":{"items":{"type":"integer"}},
	"since":{"type":"string","format":"date"}, "seen":{"type":"string","format":"date-time"},
	"launch":{"properties":{"year":{"type":"integer"}}}}}`)}

// readAll gives each row as "key data", or as its line and fault, and then the file's error.
func readAll(t require.TestingT, definition wire.Definition, file io.Reader, options ReadOptions) string {
	fields, err := newShape(definition)
	require.NoError(t, err)
	var got []string
	err = readRows(file, fields, options, func(r row) error {
		switch {
		case r.fault != nil:
			got = append(got, fmt.Sprintf("line %d: %v", r.line, r.fault))
		case r.Version != nil:
			got = append(got, fmt.Sprintf("%s v%d %s", r.Key, *r.Version, r.Data))
		default:
			got = append(got, r.Key+" "+string(r.Data))
		}
		return nil
	})
	if err != nil {
		got = append(got, "error: "+err.Error())
	}
	return strings.Join(got, "\n")
}

func readText(t *testing.T, text string, options ReadOptions) string {
	return readAll(t, craft, strings.NewReader(text), options)
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const clean = "code,name.ru,mass_kg\nNA,Намибия,1.5\n007,Бонд,\n1E3,Тысяча,2\n"
	const want = `NA {"code":"NA","name":{"ru":"Намибия"},"mass_kg":1.5}
007 {"code":"007","name":{"ru":"Бонд"}}
1E3 {"code":"1E3","name":{"ru":"Тысяча"},"mass_kg":2}`
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t", "\n", "\r\n"))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":               clean,
		"European Excel":      "\ufeff" + with("1.5", "1,5", ",", ";", "\n", "\r\n"),
		"Unicode text":        utf16,
		"Excel for Mac":       with("\n", "\r"),
		"pipes":               with(",", "|"),
		"sep line":            "sep=^\r\n" + with(",", "^"),
		"header spelling":     with("code,name.ru,mass_kg", " CODE , Name (RU) ,Mass kg"),
		"underscored locale":  with("name.ru", "name_ru"),
		"titles":              "[Fleet] as of today,,\nCode,list\n\n" + clean,
		"empty rows":          "\n" + with("\n", "\n\n,,\n"),
		"empty columns":       with("\n", ",,\n"),
		"short rows":          with("Бонд,", "Бонд"),
		"spaces":              with(",", " , "),
		"protected codes":     with("007", `"=""007"""`, "1E3", `="1E3"`),
		"header again":        with("007", "code,name.ru,mass_kg\n007"),
		"no final line break": strings.TrimSpace(clean),
	} {
		require.Equal(t, want, readText(t, text, ReadOptions{}), name)
	}
	legacy, err := charmap.Windows1251.NewEncoder().String(clean)
	require.NoError(t, err)
	require.Contains(t, readText(t, legacy, ReadOptions{}), "error: the file is not UTF-8")
	require.Equal(t, want, readText(t, legacy, ReadOptions{Encoding: "windows-1251"}))
}

func TestAnotherEncodingFarDownIsNotMisread(t *testing.T) {
	for _, lineEnd := range []string{"\n", "\r"} {
		text := "key,name\nA," + strings.Repeat("x", headBytes) + "\nB,caf\x8e\n"
		_, second, _ := strings.Cut(readText(t, strings.ReplaceAll(text, "\n", lineEnd), ReadOptions{}), "\n")
		require.Contains(t, second, "line 3: the row is not UTF-8")
	}
}

func TestCellsTakeTheSchemasTypes(t *testing.T) {
	for _, c := range [][3]string{
		{"mass_kg", "9007199254740993.10", `{"mass_kg":9007199254740993.10}`},
		{"mass_kg", "1.234", `{"mass_kg":1.234}`},
		{"mass_kg", "1,234", `is 1234 with --decimal . and 1.234 with --decimal ,`},
		{"mass_kg", "0,234", `{"mass_kg":0.234}`},
		{"mass_kg", "1,234.5", `{"mass_kg":1234.5}`},
		{"mass_kg", "−1.234,5", `{"mass_kg":-1234.5}`},
		{"mass_kg", "1\u00a0234,567", `{"mass_kg":1234.567}`},
		{"mass_kg", "12,34,567", `{"mass_kg":1234567}`},
		{"mass_kg", "+.5E3", `{"mass_kg":0.5E3}`},
		{"mass_kg", "007", `{"mass_kg":7}`},
		{"mass_kg", `\N`, `{}`},
		{"mass_kg", "1,2,3", `line 2: column "mass_kg": "1,2,3" is not a number`},
		{"mass_kg", "-", `is not a number`},
		{"crewed", "t", `{"crewed":true}`},
		{"crewed", "FALSE", `{"crewed":false}`},
		{"crewed", "maybe", `"maybe" is not true or false`},
		{"tags", `{a,"b, \"c\"",NULL,"NULL",""}`, `{"tags":["a","b, \"c\"",null,"NULL",""]}`},
		{"tags", "{}", `{"tags":[]}`},
		{"tags", "{a,b", `is not a list`},
		{"tags", `[ "a" ]`, `{"tags":["a"]}`},
		{"tags", "NA, 007", `{"tags":["NA","007"]}`},
		{"tags", "Korea, Republic of|Japan", `{"tags":["Korea, Republic of","Japan"]}`},
		{"tags", "Korea, Republic of", `may be one item or several`},
		{"stages", "{1,234}", `{"stages":[1,234]}`},
		{"stages", "1,234", `may be one item or several`},
		{"name", "NULL", `{"name":"NULL"}`},
		{"name", `{"ru": "Мир"}`, `{"name":{"ru":"Мир"}}`},
		{"Name pt_br", "'=1+1", `{"name":{"pt-BR":"=1+1"}}`},
		{"name.de", "'tis", `{"name":{"de":"'tis"}}`},
		{"Launch Year", "1998", `{"launch":{"year":1998}}`},
		{"launch.year", "1998.0", `{"launch":{"year":1998}}`},
		{"launch.year", "1998.50", `{"launch":{"year":1998.50}}`},
		{"stages", "1.0|20.00", `{"stages":[1,20]}`},
		{"mass_kg", "1998.0", `{"mass_kg":1998.0}`},
		{"launch.site", "1", `{"launch":{"site":"1"}}`},
		{"No. of parts", "1E3", `{"No. of parts":"1E3"}`},
		{"parts:json", "1E3", `{"parts":1E3}`},
		{"_version", "3", `A v3 {}`},
		{"_version", "3.5", `the version must be a whole number`},
	} {
		text := "key," + c[0] + "\nA,\"" + strings.ReplaceAll(c[1], `"`, `""`) + "\"\n"
		require.Contains(t, readText(t, text, ReadOptions{}), c[2], text)
	}
}

func TestDecimalMarkIsNeverGuessed(t *testing.T) {
	const semicolons = "key;mass_kg\nA;1.234\n"
	require.Contains(t, readText(t, semicolons, ReadOptions{}), "say which")
	require.Equal(t, `A {"mass_kg":1234}`, readText(t, semicolons, ReadOptions{Decimal: ','}))
	require.Equal(t, `A {"mass_kg":1.234}`, readText(t, semicolons, ReadOptions{Decimal: '.'}))
	require.Contains(t, readText(t, "key;mass_kg\nA;1.5\n", ReadOptions{Decimal: ','}), "not a number with the decimal mark")
	require.Contains(t, readText(t, "key\tmass_kg\nA\t1,5\nB\t1.234\n", ReadOptions{}), `line 3: column "mass_kg"`)
}

func TestFaultsOfTablesNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"lang,title\nid,Indonesian\nru,Russian\n": `error: line 1: none of "lang", "title" is called key`,
		"id,code\n1,A\n":                               `"id" or "code" could be the key`,
		"key,name.ru,Name RU\n":                        `columns 2 ("name.ru") and 3 ("Name RU") are the same field`,
		"key,name\nA,x,y\nB,z\n":                       "line 2: cell 3 holds \"y\", but its column has no name; a value that holds the separator needs quotes\nB ",
		"key,name\n,x\n":                               `line 2: column "key": the key is empty`,
		"key,name\nA,\"two\nlines\"\n(1 row)\n":        `line 4: "(1 row)" is alone in its row`,
		"key,name,code\nA,x,y\nB,cu":                   `line 3: the file ends after 2 of the row's 3 cells`,
		"key,name\nA,\"open\nB,x\n":                    `line 2: a quoted cell is not closed`,
		"key,name\nA,5\" dish\n":                       `A {"name":"5\" dish"}`,
		"key,name,name.ru\nA,x,y\n":                    `column "name": another column gives this field`,
		"key,name.en,name.en:json\nA,typed,null\n":     `A {"name":{"en":"typed"}}`,
		"businessKey,mass_kg\nTotal,5\n":               "line 2: this looks like a row of totals",
		"key,name,mass_kg\nTotal,,5\nSUM,Sumerian,1\n": "line 2: this looks like a row of totals; remove it, or give the record a name\nSUM {",
		"// exported\n[\n  {\"key\": \"A\"}]":          "remove the comment or text above it",
		"k\x00e\x00y\x00":                              "not UTF-8",
		"key,name\nA,a\x00b\n":                         `A {"name":"a\u0000b"}`,
		"PK\x03\x04":                                   "this is not a whole .xlsx workbook",
	} {
		require.Contains(t, readText(t, text, ReadOptions{}), want)
	}
}

func TestEmptyCellOfARequiredNullableFieldIsNull(t *testing.T) {
	definition := wire.Definition{Bundle: "b", Name: "d", Schema: []byte(`{"required":["a"],"properties":{"a":{"type":["string","null"]}}}`)}
	require.Equal(t, `1 {"id":"1","a":null}`, readAll(t, definition, strings.NewReader("id,a,b\n1,,-\n"), ReadOptions{Null: "-"}))
}

func TestAColumnThatTheSchemaRefusesFailsOnceAndCanBeSkipped(t *testing.T) {
	closed := wire.Definition{Bundle: "b", Name: "d", Schema: []byte(`{"additionalProperties":false,"properties":{"a":{}}}`)}
	const table = "id,a,Remarks\n1,x,y\n"
	require.Equal(t, `error: line 1: the schema allows no field for column "Remarks"; rename it, or pass --skip-column "Remarks"`,
		readAll(t, closed, strings.NewReader(table), ReadOptions{}))
	for _, text := range []string{table, `{"id":1,"a":"x","Remarks":"y"}`} {
		require.Equal(t, `1 {"a":"x"}`, readAll(t, closed, strings.NewReader(text), ReadOptions{Skip: []string{"remarks"}}))
	}
}

type endless byte

func (b endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(b)
	}
	return len(p), nil
}

func TestAnOpenQuoteDoesNotFillMemory(t *testing.T) {
	for _, start := range []string{"key,name\nA,\"", "[\n{\"key\":\"", "{}\n{\"key\":\""} {
		got := readAll(t, craft, io.MultiReader(strings.NewReader(start), endless('x')), ReadOptions{})
		require.Regexp(t, "error: .*line 2.*a row is longer than 16 MiB", got)
	}
}

func TestFormsOfJSON(t *testing.T) {
	const a, b = `{"key":"A","n":9007199254740993}`, `{"key":7,"_version":2}`
	for _, text := range []string{
		"[" + a + "," + b + "]",
		"\ufeff" + a + "\r\n\r\n" + b,
		"{\n" + a[1:] + "\n{\n" + b[1:],
		`{"total":2,"items":[` + a + "," + b + `],"next":null}`,
		`{"bundle":"space","changes":[{"key":"A","data":{"n":9007199254740993}},{"key":"7","version":2,"data":{}}]}`,
	} {
		require.Equal(t, "A {\"n\":9007199254740993}\n7 v2 {}", readText(t, text, ReadOptions{}), text)
	}
	for text, want := range map[string]string{
		"{\"key\":\n" + b:                "line 1: not JSON: unexpected end of JSON input\n7 v2 {}",
		"[\n" + a + ",\n5,\n" + b + "]":  "line 3: a record must be a JSON object, not \"5\"\n7 v2",
		"[\n" + a + ",\n{\"key\":}]":     "error: from line 3 on, this is not JSON",
		"[\n" + a:                        "the file ends too early",
		"[" + a + "]\n[" + b + "]":       "error: line 2: more follows",
		`{"code":"A","items":[{"x":1}]}`: `A {"code":"A","items":[{"x":1}]}`,
		a + "\n" + `{"id":"B"}`:          `line 2: no key "key" among "id"`,
		`{"key":null,"n":1}`:             `the key must be text or a number`,
	} {
		require.Contains(t, readText(t, text, ReadOptions{}), want)
	}
}
