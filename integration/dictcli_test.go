package integration

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

const spaceFolder = "../docs/examples/space/"

var spaceCountries = wire.DictionaryID{Bundle: "space", Dictionary: "countries"}

// startSpaceRig runs a worker whose Valkey holds the space bundle.
func startSpaceRig(t *testing.T) *rig.Rig {
	t.Helper()
	r := rig.Start(t)
	loadSpace(r)
	return r
}

func loadSpace(r *rig.Rig) {
	r.T.Helper()
	loadSpaceBundle(r)
	r.MustCLI("dict", "status", "--wait")
}

// spaceValue returns what Valkey holds at dict:space:<rest>, or "".
func spaceValue(r *rig.Rig, rest string) string {
	r.T.Helper()
	value, err := r.KV.Do(r.Ctx(), r.KV.B().Get().Key("dict:space:"+rest).Build()).ToString()
	if !valkey.IsValkeyNil(err) {
		require.NoError(r.T, err)
	}
	return value
}

func dictMessages(r *rig.Rig) uint64 {
	r.T.Helper()
	stream, err := r.JS.Stream(r.Ctx(), wire.StreamDict)
	require.NoError(r.T, err)
	return stream.CachedInfo().State.LastSeq
}

// failingDictCLI runs a command that has to exit with this code, and returns all that it printed.
func failingDictCLI(r *rig.Rig, code int, args ...string) string {
	r.T.Helper()
	result := r.CLI(append([]string{"dict"}, args...)...)
	require.Equal(r.T, code, result.Code, result.Stdout+result.Stderr)
	return result.Stdout + result.Stderr
}

func TestDictCLIFromFilesToValkey(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	require.Contains(t, r.CLI("dict", "list").Stderr, "No dictionaries")
	require.Regexp(t, `space/spacecraft +created`, r.MustCLI("dict", "define", "-f", spaceFolder+"space.yaml"))
	for _, name := range []string{"spacecraft", "countries", "satellite_types"} {
		r.MustCLI("dict", "import", name, spaceFolder+name+".csv")
	}
	const iss = `{"businessKey":"ISS","name":"ISS","satellite_type":"OPERATIONAL","country":"RU","partners":["US","JP","CA"],
		"crewed":true,"mass_kg":419725,"launch":{"year":1998,"country":"KZ"},"_resolved":{"satellite_type":"Operational",
		"country":"Russia","partners":["United States","Japan","Canada"],"launch.country":"Kazakhstan"}}`
	require.JSONEq(t, iss, spaceValue(r, "spacecraft:en:ISS"))
	require.JSONEq(t, iss, r.MustCLI("dict", "get", "space/spacecraft", "ISS", "--locale", "en"))
	require.Contains(t, r.MustCLI("dict", "get", "-b", "space", "spacecraft", "ISS"), `"ru": "МКС"`)
	require.Regexp(t, `SPUTNIK-1 +country +SU +absent`, r.MustCLI("dict", "misses", "spacecraft"))
	require.Regexp(t, `space/spacecraft +6 +1 +ru,en`, r.MustCLI("dict", "list"))
	require.Regexp(t, `^KEY.*\nKEPLER .*"Kepler".*\n$`, r.MustCLI("dict", "list", "spacecraft", "--prefix", "K", "-l", "en"))

	definition := r.DictFile("again.json", r.MustCLI("dict", "get", "spacecraft"))
	require.Contains(t, r.MustCLI("dict", "define", "-f", definition), "unchanged")
	require.Contains(t, failingDictCLI(r, 3, "get", "spacecraft", "MIR"), "MIR")
	require.Contains(t, failingDictCLI(r, 3, "misses", "rockets"), "no dictionary rockets")

	r.MustCLI("dict", "define", "-b", "other", "-f", r.DictFile("other.yaml", "name: countries"))
	require.Contains(t, failingDictCLI(r, 2, "drop", "countries"), "write other/countries or space/countries")
	require.Contains(t, failingDictCLI(r, 2, "drop", "space/countries"), "has 9 records and was not dropped")
	require.NotEmpty(t, spaceValue(r, "countries:en:RU"))
	r.MustCLI("dict", "drop", "space/countries", "--yes")
	require.Empty(t, spaceValue(r, "countries:en:RU"))
}

func TestDictCLIDefineAndBackfill(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	const types = "bundle: space\nname: satellite_types\nprojection: true\nlocales: [%s]\nschema: {properties: {name: {x-localized: true}}}\n"

	before := dictMessages(r)
	broken := r.DictFile("broken.yaml", fmt.Sprintf(types, "ru")+"---\nbundle: space\nname: x\nschema: {properties: {a: {x-resolve-label: true}}}")
	require.Contains(t, failingDictCLI(r, 2, "define", "-f", broken), `"x" from line 7: schema: field "a": x-resolve-label needs x-references`)
	require.Equal(t, before, dictMessages(r))

	require.Contains(t, r.MustCLI("dict", "define", "-f", r.DictFile("a.yaml", fmt.Sprintf(types, "ru, en"))), "needs 'rp-dag dict backfill space/satellite_types'")
	require.Contains(t, r.MustCLI("dict", "status"), "space/satellite_types needs")
	require.Contains(t, r.MustCLI("dict", "backfill", "satellite_types"), "3 records rewritten")
	require.Contains(t, spaceValue(r, "satellite_types:en:RETIRED"), `"Retired"`)

	r.MustCLI("dict", "define", "--backfill", "-f", r.DictFile("b.yaml", fmt.Sprintf(types, "ru, en, no")))
	require.NotEmpty(t, spaceValue(r, "satellite_types:no:RETIRED"))
	require.Regexp(t, `backfill +space/satellite_types +done +3/3`, r.MustCLI("dict", "status"))
}

func TestDictCLIVerifyAndRepair(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	require.Contains(t, r.MustCLI("dict", "verify", "spacecraft"), "6 records checked; Valkey matches the store")
	iss := spaceValue(r, "spacecraft:en:ISS")
	for _, result := range r.KV.DoMulti(r.Ctx(),
		r.KV.B().Del().Key("dict:space:spacecraft:ru:HST").Build(),
		r.KV.B().Mset().KeyValue().KeyValue("dict:space:spacecraft:en:ISS", "{}").
			KeyValue("dict:space:spacecraft:en:\x1b[2J", "{}").KeyValue("dict:space:countries:en:XX", "{}").Build(),
	) {
		require.NoError(t, result.Error())
	}
	require.Regexp(t, `(?s)missing +dict:space:spacecraft:ru:HST\nstale +dict:space:spacecraft:en:ISS\nstray +dict:space:spacecraft:en:\\x1b\[2J\n.*--repair`,
		failingDictCLI(r, 1, "verify", "spacecraft"))

	var report struct {
		wire.Verification
		AfterRepair wire.Verification
	}
	require.NoError(t, json.Unmarshal([]byte(r.MustCLI("dict", "verify", "spacecraft", "--repair", "--json")), &report))
	require.Equal(t, []int{1, 1, 1, 6}, []int{report.Missing.Count, report.Stale.Count, report.Stray.Count, report.AfterRepair.Checked})
	require.Equal(t, iss, spaceValue(r, "spacecraft:en:ISS"))
	require.Empty(t, spaceValue(r, "spacecraft:en:\x1b[2J"))
	require.Equal(t, "{}", spaceValue(r, "countries:en:XX"))
}

func TestDictImportKeepsASpreadsheetsCodes(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	r.MustCLI("dict", "import", "spacecraft", r.DictFile("sheet.csv", "\ufeffKey;Name (EN);Satellite type\r\nNA;a;NA\r\n007;b;007\r\n1E3;=1+1;1E3\r\n;;\r\n"))
	r.MustCLI("dict", "import", "satellite_types", r.DictFile("types.csv", "\ufeffCode;Name\r\nNA;NA\r\n007;007\r\n1E3;1E3\r\n"))
	for code, name := range map[string]string{"NA": "a", "007": "b", "1E3": "=1+1"} {
		require.JSONEq(t, fmt.Sprintf(`{"businessKey":%q,"name":%q,"satellite_type":%[1]q,"_resolved":{"satellite_type":%[1]q}}`, code, name),
			spaceValue(r, "spacecraft:en:"+code))
	}

	before := dictMessages(r)
	for _, name := range []string{"out.csv", "out.json", "out.jsonl"} {
		path := filepath.Join(t.TempDir(), name)
		r.MustCLI("dict", "export", "spacecraft", "-o", path)
		require.Equal(t, "space/spacecraft: 9 rows: 0 changed, 9 unchanged\n", r.MustCLI("dict", "import", "spacecraft", path, "--prune"))
	}
	require.Equal(t, before, dictMessages(r))
	require.Contains(t, r.MustCLI("dict", "export", "spacecraft", "--format", "csv"), ",'=1+1,")
}

func TestDictImportPrunesOnlyAfterAWholeFile(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	const good = "code,name\nRU,Россия\nFR,Франция\n"
	for text, want := range map[string]string{
		"":                                  "the file has no rows",
		"code,name\n":                       "the file has no rows",
		"[]":                                "the file has no rows",
		`[{"code":"RU","name":"x"},{"code"`: "ends too early",
	} {
		require.Contains(t, failingDictCLI(r, 2, "import", "countries", "--prune", r.DictFile("f", text)), want)
	}
	printed := failingDictCLI(r, 1, "import", "countries", "--prune", r.DictFile("f", good+"fr,x\nRU,again\nDE,\n"))
	for _, want := range []string{
		`line 4, key "fr": field "code"`, `line 5, key "RU": line 2 has the same key`, `line 6, key "DE": field "name": is required`,
		"5 rows: 2 changed, 0 unchanged, 3 failed", "nothing was pruned",
	} {
		require.Contains(t, printed, want)
	}
	require.Contains(t, spaceValue(r, "countries:ru:FR"), "Франция")

	before := dictMessages(r)
	require.Contains(t, r.MustCLI("dict", "import", "countries", "--prune", "--dry-run", r.DictFile("f", good+"IT,Италия")), "1 changed, 2 unchanged; 8 records pruned (AU, CA,")
	require.Equal(t, before, dictMessages(r))
	require.NotEmpty(t, spaceValue(r, "countries:ru:US"))

	r.MustCLI("dict", "import", "countries", "--prune", r.DictFile("f", good))
	require.Empty(t, spaceValue(r, "countries:ru:US"))
	require.Regexp(t, `space/countries +2 `, r.MustCLI("dict", "list"))
}

func TestDictImportRefusesADeeplyNestedRecordAndGoesOn(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	nested := func(depth int) string {
		return fmt.Sprintf(`{"key":"d%d","name":"x","a":%s%s}`+"\n", depth, strings.Repeat("[", depth), strings.Repeat("]", depth))
	}
	file := r.DictFile("f.jsonl", `{"key":"FR","name":"x"}`+"\n"+nested(40_000)+nested(400_000)+`{"key":"IT","name":"y"}`)
	printed := failingDictCLI(r, 1, "import", "countries", file)
	require.Regexp(t, `line 2.*deep`, printed)
	require.Regexp(t, `line 3.*depth`, printed)
	require.Contains(t, printed, "2 changed, 0 unchanged, 2 failed")
}

func TestDictImportMindsVersions(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	file := func(rows string) string { return r.DictFile("f.csv", "code,name,_version\n"+rows+"\n") }
	for _, step := range [][2]string{
		{"FR,first,1\nFR,second,2", "2 changed"},
		{"FR,first,1\nFR,second,2", "1 unchanged, 1 stale"},
		{"FR,second,", "1 unchanged"},
		{"FR,second,5", "1 changed"},
		{"FR,late,4", "0 changed, 0 unchanged, 1 stale"},
	} {
		require.Contains(t, r.MustCLI("dict", "import", "countries", file(step[0])), step[1], step[0])
	}
	require.Contains(t, failingDictCLI(r, 1, "import", "countries", file("FR,edited,5")), "raise the version, or pass --ignore-versions")
	require.Contains(t, spaceValue(r, "countries:en:FR"), "second")
	r.MustCLI("dict", "import", "countries", "--ignore-versions", file("FR,edited,5"))
	require.Contains(t, spaceValue(r, "countries:en:FR"), "edited")

	r.MustCLI("dict", "import", "countries", r.DictFile("f.jsonl", `{"key":"FR","delete":true,"version":9}`))
	require.Contains(t, r.MustCLI("dict", "import", "countries", file("FR,late,8")), "0 changed, 0 unchanged, 1 stale")
	require.Empty(t, spaceValue(r, "countries:en:FR"))
}

func TestDictImportOfManyRowsSendsOnlyTheChanged(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	var rows strings.Builder
	rows.WriteString("key,name\n")
	for i := range 2500 {
		fmt.Fprintf(&rows, "k%d,%0500d\n", i, i)
	}
	huge := "big," + strings.Repeat("x", int(r.NC.MaxPayload())) + "\n"
	printed := failingDictCLI(r, 1, "import", "countries", r.DictFile("all.csv", rows.String()+huge))
	require.Contains(t, printed, "2,500 changed, 0 unchanged, 1 failed")
	require.Contains(t, printed, `line 2502, key "big": the change has`)

	require.Contains(t, r.MustCLI("dict", "import", "countries", r.DictFile("all.csv", rows.String()+"new,x\n")), "1 changed, 2,500 unchanged")
	few := fmt.Sprintf("key,name\nk1,%0500d\nk2,other\nnewer,x\n", 1)
	require.Contains(t, r.MustCLI("dict", "import", "countries", r.DictFile("few.csv", few)), "2 changed, 1 unchanged")
	page := gjson.Parse(r.MustCLI("dict", "list", "countries", "--prefix", "k", "--offset", "2", "--limit", "0", "--json"))
	require.Equal(t, `[2498,2500,"k10","k999"]`, page.Get("[items.#,totalCount,items.0.key,items.2497.key]").Raw)
	require.Equal(t, "50 of 2,511 records; --limit and --offset show the others.\n", r.CLI("dict", "list", "countries").Stderr)
	require.Equal(t, 9+2502, strings.Count(r.MustCLI("dict", "export", "countries"), "\n"))
}

// loadSpaceBundle defines and fills the example dictionaries of the manual.
func loadSpaceBundle(r *rig.Rig) {
	r.T.Helper()
	r.MustCLI("dict", "define", "-f", spaceFolder+"space.yaml")
	for _, name := range []string{"satellite_types", "countries", "spacecraft"} {
		r.MustCLI("dict", "import", name, spaceFolder+name+".csv")
	}
}
