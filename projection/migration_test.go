package projection

import (
	"compress/gzip"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// The first release wrote testdata/version1.db.gz, and had projected all of it. It has b/target with the
// record 1 in zh and zh-Hant, and b/d in zh-TW, with the record a at version 3 and gone deleted at 5.
func TestVersion1OpensAndIsProjectedAnew(t *testing.T) {
	t.Parallel()
	packed, err := os.Open("testdata/version1.db.gz")
	require.NoError(t, err)
	defer func() { _ = packed.Close() }()
	unpacker, err := gzip.NewReader(packed)
	require.NoError(t, err)
	file, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(Format.Path(dir), file, 0o600))
	h := openHarnessIn(t, dir, testenv.StartValkey(t).Connect())

	// The write counter agrees, so no self-repair can do the migration's work.
	h.do("SET", "dict:b:d:zh-TW:a", `{"businessKey":"a","to":1,"_resolved":{"to":"中国"}}`)
	require.NoError(t, h.view(func(s snapshot) error {
		c := readCounter(s.tx)
		h.do("SET", counterKey(h.deployment()), c.format(c.done))
		return nil
	}))
	h.settle()
	require.Equal(t, `{"businessKey":"a","to":1,"_resolved":{"to":"中國"}}`, h.get("dict:b:d:zh-TW:a"))
	for _, job := range h.status().Jobs {
		require.Equal(t, wire.JobRewrite, job.Kind)
	}

	require.Empty(t, h.changes())
	require.Equal(t, 2, h.as("stale", versioned("a", 3, `{}`), versioned("gone", 5, `{}`)).Stale)
	h.as("first", remove("a"))
	h.mustRevert(undoing("first"))
	require.Equal(t, map[string]string{"a": `{"to":1}`}, h.stored("d"))
}
