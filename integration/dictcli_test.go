package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
)

const spaceFolder = "../docs/examples/space/"

var spaceCountries = wire.DictionaryID{Bundle: "space", Dictionary: "countries"}

// startSpaceRig runs a worker whose Valkey holds the space bundle.
func startSpaceRig(t *testing.T) *rig {
	t.Helper()
	r := startRig(t)
	r.loadSpace()
	return r
}

func (r *rig) loadSpace() {
	r.t.Helper()
	r.loadSpaceBundle()
	r.mustCLI("dict", "status", "--wait")
}

func (r *rig) dictFile(name, text string) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), name)
	require.NoError(r.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// spaceValue returns what Valkey holds at dict:space:<rest>, or "".
func (r *rig) spaceValue(rest string) string {
	r.t.Helper()
	value, err := r.kv.Do(r.ctx(), r.kv.B().Get().Key("dict:space:"+rest).Build()).ToString()
	if !valkey.IsValkeyNil(err) {
		require.NoError(r.t, err)
	}
	return value
}

func (r *rig) dictMessages() uint64 {
	r.t.Helper()
	stream, err := r.js.Stream(r.ctx(), wire.StreamDict)
	require.NoError(r.t, err)
	return stream.CachedInfo().State.LastSeq
}

// failingDictCLI runs a command that has to exit with this code, and returns all that it printed.
func (r *rig) failingDictCLI(code int, args ...string) string {
	r.t.Helper()
	result := r.cli(append([]string{"dict"}, args...)...)
	require.Equal(r.t, code, result.code, result.stdout+result.stderr)
	return result.stdout + result.stderr
}

func TestDictCLIFromFilesToValkey(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	require.Contains(t, r.cli("dict", "list").stderr, "No dictionaries")
	require.Regexp(t, `space/spacecraft +created`, r.mustCLI("dict", "define", "-f", spaceFolder+"space.yaml"))
	for _, name := range []string{"spacecraft", "countries", "satellite_types"} {
		r.mustCLI("dict", "import", name, spaceFolder+name+".csv")
	}
	const iss = `{"businessKey":"ISS","name":"ISS","satellite_type":"OPERATIONAL","country":"RU","partners":["US","JP","CA"],
		"crewed":true,"mass_kg":419725,"launch":{"year":1998,"country":"KZ"},"_resolved":{"satellite_type":"Operational",
		"country":"Russia","partners":["United States","Japan","Canada"],"launch.country":"Kazakhstan"}}`
	require.JSONEq(t, iss, r.spaceValue("spacecraft:en:ISS"))
	require.JSONEq(t, iss, r.mustCLI("dict", "get", "space/spacecraft", "ISS", "--locale", "en"))
	require.Contains(t, r.mustCLI("dict", "get", "-b", "space", "spacecraft", "ISS"), `"ru": "МКС"`)
	require.Regexp(t, `SPUTNIK-1 +country +SU +absent`, r.mustCLI("dict", "misses", "spacecraft"))
	require.Regexp(t, `space/spacecraft +6 +1 +ru,en`, r.mustCLI("dict", "list"))
	require.Regexp(t, `^KEY.*\nKEPLER .*"Kepler".*\n$`, r.mustCLI("dict", "list", "spacecraft", "--prefix", "K", "-l", "en"))

	definition := r.dictFile("again.json", r.mustCLI("dict", "get", "spacecraft"))
	require.Contains(t, r.mustCLI("dict", "define", "-f", definition), "unchanged")
	require.Contains(t, r.failingDictCLI(3, "get", "spacecraft", "MIR"), "MIR")
	require.Contains(t, r.failingDictCLI(3, "misses", "rockets"), "no dictionary rockets")

	r.mustCLI("dict", "define", "-b", "other", "-f", r.dictFile("other.yaml", "name: countries"))
	require.Contains(t, r.failingDictCLI(2, "drop", "countries"), "write other/countries or space/countries")
	require.Contains(t, r.failingDictCLI(2, "drop", "space/countries"), "has 9 records and was not dropped")
	require.NotEmpty(t, r.spaceValue("countries:en:RU"))
	r.mustCLI("dict", "drop", "space/countries", "--yes")
	require.Empty(t, r.spaceValue("countries:en:RU"))
}

func TestDictCLIDefineAndBackfill(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	const types = "bundle: space\nname: satellite_types\nprojection: true\nlocales: [%s]\nschema: {properties: {name: {x-localized: true}}}\n"

	before := r.dictMessages()
	broken := r.dictFile("broken.yaml", fmt.Sprintf(types, "ru")+"---\nbundle: space\nname: x\nschema: {properties: {a: {x-resolve-label: true}}}")
	require.Contains(t, r.failingDictCLI(2, "define", "-f", broken), `"x" from line 7: schema: field "a": x-resolve-label needs x-references`)
	require.Equal(t, before, r.dictMessages())

	require.Contains(t, r.mustCLI("dict", "define", "-f", r.dictFile("a.yaml", fmt.Sprintf(types, "ru, en"))), "needs 'rp-dag dict backfill space/satellite_types'")
	require.Contains(t, r.mustCLI("dict", "status"), "space/satellite_types needs")
	require.Contains(t, r.mustCLI("dict", "backfill", "satellite_types"), "3 records rewritten")
	require.Contains(t, r.spaceValue("satellite_types:en:RETIRED"), `"Retired"`)

	r.mustCLI("dict", "define", "--backfill", "-f", r.dictFile("b.yaml", fmt.Sprintf(types, "ru, en, no")))
	require.NotEmpty(t, r.spaceValue("satellite_types:no:RETIRED"))
	require.Regexp(t, `backfill +space/satellite_types +done +3/3`, r.mustCLI("dict", "status"))
}

func TestDictCLIVerifyAndRepair(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	require.Contains(t, r.mustCLI("dict", "verify", "spacecraft"), "6 records checked; Valkey matches the store")
	iss := r.spaceValue("spacecraft:en:ISS")
	for _, result := range r.kv.DoMulti(r.ctx(),
		r.kv.B().Del().Key("dict:space:spacecraft:ru:HST").Build(),
		r.kv.B().Mset().KeyValue().KeyValue("dict:space:spacecraft:en:ISS", "{}").
			KeyValue("dict:space:spacecraft:en:\x1b[2J", "{}").KeyValue("dict:space:countries:en:XX", "{}").Build(),
	) {
		require.NoError(t, result.Error())
	}
	require.Regexp(t, `(?s)missing +dict:space:spacecraft:ru:HST\nstale +dict:space:spacecraft:en:ISS\nstray +dict:space:spacecraft:en:\\x1b\[2J\n.*--repair`,
		r.failingDictCLI(1, "verify", "spacecraft"))

	var report struct {
		wire.Verification
		AfterRepair wire.Verification
	}
	require.NoError(t, json.Unmarshal([]byte(r.mustCLI("dict", "verify", "spacecraft", "--repair", "--json")), &report))
	require.Equal(t, []int{1, 1, 1, 6}, []int{report.Missing.Count, report.Stale.Count, report.Stray.Count, report.AfterRepair.Checked})
	require.Equal(t, iss, r.spaceValue("spacecraft:en:ISS"))
	require.Empty(t, r.spaceValue("spacecraft:en:\x1b[2J"))
	require.Equal(t, "{}", r.spaceValue("countries:en:XX"))
}

func TestDictImportKeepsASpreadsheetsCodes(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	r.mustCLI("dict", "import", "spacecraft", r.dictFile("sheet.csv", "\ufeffKey;Name (EN);Satellite type\r\nNA;a;NA\r\n007;b;007\r\n1E3;=1+1;1E3\r\n;;\r\n"))
	r.mustCLI("dict", "import", "satellite_types", r.dictFile("types.csv", "\ufeffCode;Name\r\nNA;NA\r\n007;007\r\n1E3;1E3\r\n"))
	for code, name := range map[string]string{"NA": "a", "007": "b", "1E3": "=1+1"} {
		require.JSONEq(t, fmt.Sprintf(`{"businessKey":%q,"name":%q,"satellite_type":%[1]q,"_resolved":{"satellite_type":%[1]q}}`, code, name),
			r.spaceValue("spacecraft:en:"+code))
	}

	before := r.dictMessages()
	for _, name := range []string{"out.csv", "out.json", "out.jsonl"} {
		path := filepath.Join(t.TempDir(), name)
		r.mustCLI("dict", "export", "spacecraft", "-o", path)
		require.Equal(t, "space/spacecraft: 9 rows: 0 changed, 9 unchanged\n", r.mustCLI("dict", "import", "spacecraft", path, "--prune"))
	}
	require.Equal(t, before, r.dictMessages())
	require.Contains(t, r.mustCLI("dict", "export", "spacecraft", "--format", "csv"), ",'=1+1,")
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
		require.Contains(t, r.failingDictCLI(2, "import", "countries", "--prune", r.dictFile("f", text)), want)
	}
	printed := r.failingDictCLI(1, "import", "countries", "--prune", r.dictFile("f", good+"fr,x\nRU,again\nDE,\n"))
	for _, want := range []string{
		`line 4, key "fr": field "code"`, `line 5, key "RU": line 2 has the same key`, `line 6, key "DE": field "name": is required`,
		"5 rows: 2 changed, 0 unchanged, 3 failed", "nothing was pruned",
	} {
		require.Contains(t, printed, want)
	}
	require.Contains(t, r.spaceValue("countries:ru:FR"), "Франция")

	before := r.dictMessages()
	require.Contains(t, r.mustCLI("dict", "import", "countries", "--prune", "--dry-run", r.dictFile("f", good+"IT,Италия")), "1 changed, 2 unchanged; 8 records pruned (AU, CA,")
	require.Equal(t, before, r.dictMessages())
	require.NotEmpty(t, r.spaceValue("countries:ru:US"))

	r.mustCLI("dict", "import", "countries", "--prune", r.dictFile("f", good))
	require.Empty(t, r.spaceValue("countries:ru:US"))
	require.Regexp(t, `space/countries +2 `, r.mustCLI("dict", "list"))
}

func TestDictImportRefusesADeeplyNestedRecordAndGoesOn(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	nested := func(depth int) string {
		return fmt.Sprintf(`{"key":"d%d","name":"x","a":%s%s}`+"\n", depth, strings.Repeat("[", depth), strings.Repeat("]", depth))
	}
	file := r.dictFile("f.jsonl", `{"key":"FR","name":"x"}`+"\n"+nested(40_000)+nested(400_000)+`{"key":"IT","name":"y"}`)
	printed := r.failingDictCLI(1, "import", "countries", file)
	require.Regexp(t, `line 2.*deep`, printed)
	require.Regexp(t, `line 3.*depth`, printed)
	require.Contains(t, printed, "2 changed, 0 unchanged, 2 failed")
}

func TestDictImportMindsVersions(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	file := func(rows string) string { return r.dictFile("f.csv", "code,name,_version\n"+rows+"\n") }
	for _, step := range [][2]string{
		{"FR,first,1\nFR,second,2", "2 changed"},
		{"FR,first,1\nFR,second,2", "1 unchanged, 1 stale"},
		{"FR,second,", "1 unchanged"},
		{"FR,second,5", "1 changed"},
		{"FR,late,4", "0 changed, 0 unchanged, 1 stale"},
	} {
		require.Contains(t, r.mustCLI("dict", "import", "countries", file(step[0])), step[1], step[0])
	}
	require.Contains(t, r.failingDictCLI(1, "import", "countries", file("FR,edited,5")), "raise the version, or pass --ignore-versions")
	require.Contains(t, r.spaceValue("countries:en:FR"), "second")
	r.mustCLI("dict", "import", "countries", "--ignore-versions", file("FR,edited,5"))
	require.Contains(t, r.spaceValue("countries:en:FR"), "edited")

	r.mustCLI("dict", "import", "countries", r.dictFile("f.jsonl", `{"key":"FR","delete":true,"version":9}`))
	require.Contains(t, r.mustCLI("dict", "import", "countries", file("FR,late,8")), "0 changed, 0 unchanged, 1 stale")
	require.Empty(t, r.spaceValue("countries:en:FR"))
}

func TestDictImportOfManyRowsSendsOnlyTheChanged(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	var rows strings.Builder
	rows.WriteString("key,name\n")
	for i := range 2500 {
		fmt.Fprintf(&rows, "k%d,%0500d\n", i, i)
	}
	huge := "big," + strings.Repeat("x", int(r.nc.MaxPayload())) + "\n"
	printed := r.failingDictCLI(1, "import", "countries", r.dictFile("all.csv", rows.String()+huge))
	require.Contains(t, printed, "2,500 changed, 0 unchanged, 1 failed")
	require.Contains(t, printed, `line 2502, key "big": the change has`)

	require.Contains(t, r.mustCLI("dict", "import", "countries", r.dictFile("all.csv", rows.String()+"new,x\n")), "1 changed, 2,500 unchanged")
	few := fmt.Sprintf("key,name\nk1,%0500d\nk2,other\nnewer,x\n", 1)
	require.Contains(t, r.mustCLI("dict", "import", "countries", r.dictFile("few.csv", few)), "2 changed, 1 unchanged")
	page := gjson.Parse(r.mustCLI("dict", "list", "countries", "--prefix", "k", "--offset", "2", "--limit", "0", "--json"))
	require.Equal(t, `[2498,2500,"k10","k999"]`, page.Get("[items.#,totalCount,items.0.key,items.2497.key]").Raw)
	require.Equal(t, "50 of 2,511 records; --limit and --offset show the others.\n", r.cli("dict", "list", "countries").stderr)
	require.Equal(t, 9+2502, strings.Count(r.mustCLI("dict", "export", "countries"), "\n"))
}

// loadSpaceBundle defines and fills the example dictionaries of the manual.
func (r *rig) loadSpaceBundle() {
	r.t.Helper()
	r.mustCLI("dict", "define", "-f", spaceFolder+"space.yaml")
	for _, name := range []string{"satellite_types", "countries", "spacecraft"} {
		r.mustCLI("dict", "import", name, spaceFolder+name+".csv")
	}
}
