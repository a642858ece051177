package query

import (
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func catalogueOf(env map[string]string) (reply, warnings string, err error) {
	var log strings.Builder
	catalogue, err := ReadCatalogue(func(name string) string { return env[name] }, zerolog.New(&log))
	encoded, _ := wire.Encode(catalogue)
	return string(encoded), log.String(), err
}

func TestCatalogueRepublishesTheEnvironment(t *testing.T) {
	env := map[string]string{
		"WORKFLOWS": `[{"name":"A","script":"a.js","brief":"b","description":"d","parameters":{"max":9007199254740993},"owner":"x"},
			{"id":"b","name":"B","script":"b.js"}, {"id":7,"name":"C","script":"c.js","sourceUrl":"ignored","parameters":null},
			{"name":"no script"}, {"script":"no-name.js"}, 7, {"name":7,"script":"e.js"}]`,
		"WORKFLOW_DIGESTS":   `{"a.js":"sha256:aa","b.js":"sha256:bb"}`,
		"WORKFLOW_ENDPOINTS": `{"a.js":"https://a.example/a.js"}`,
		"MODULE_PROXY":       "https://proxy.example/",
	}
	reply, warnings, err := catalogueOf(env)
	require.NoError(t, err)
	require.Equal(t, `{"items":[`+
		`{"id":"A","name":"A","script":"a.js","brief":"b","description":"d","parameters":{"max":9007199254740993},"sourceUrl":"https://a.example/a.js"},`+
		`{"id":"b","name":"B","script":"b.js","sourceUrl":"https://proxy.example/sha256:bb"},`+
		`{"id":"7","name":"C","script":"c.js"}]}`, reply)
	require.Equal(t, 4, strings.Count(warnings, "skipping"))

	delete(env, "MODULE_PROXY")
	reply, _, _ = catalogueOf(env)
	require.Contains(t, reply, `{"id":"b","name":"B","script":"b.js"}`)
	reply, _, _ = catalogueOf(nil)
	require.Equal(t, `{"items":[]}`, reply)
}

func TestABrokenCatalogueVariableIsNamedAndNotQuoted(t *testing.T) {
	for _, name := range []string{"WORKFLOWS", "WORKFLOW_DIGESTS", "WORKFLOW_ENDPOINTS"} {
		for _, value := range []string{`{"a.js":"https://user:secret@host"`, `"secret"`, `{"a.js":["secret"]}`} {
			_, _, err := catalogueOf(map[string]string{name: value})
			require.ErrorContains(t, err, name+" ")
			require.NotContains(t, err.Error(), "secret")
		}
	}
}
