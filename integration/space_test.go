package integration

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

var (
	spaceFolder    = rig.RepoPath("docs", "examples", "space") + "/"
	spaceCountries = wire.DictionaryID{Bundle: "space", Dictionary: "countries"}
)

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

// loadSpaceBundle defines and fills the example dictionaries of the manual.
func loadSpaceBundle(r *rig.Rig) {
	r.T.Helper()
	r.MustCLI("dict", "define", "-f", spaceFolder+"space.yaml")
	for _, name := range []string{"satellite_types", "countries", "spacecraft"} {
		r.MustCLI("dict", "import", name, spaceFolder+name+".csv")
	}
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
