package store

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
)

func TestABadFileIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	format := testFormat(2)
	dir, _ := makeStore(t, format, 10_000)
	whole, page := readFile(t, format.Path(dir)), os.Getpagesize()
	fileOf := func(other Format) []byte {
		dir, _ := makeStore(t, other, 1)
		return readFile(t, other.Path(dir))
	}
	barePath := filepath.Join(t.TempDir(), "bare")
	bare, err := bolt.Open(barePath, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, bare.Close())

	for _, bad := range []struct {
		want    string
		content []byte
	}{
		{"is empty", []byte{}},
		{"truncated", whole[:100]},
		{"truncated", whole[:page]},
		{"truncated", whole[:2*page]},
		{"truncated", whole[:200_001]},
		{"damaged", append(bytes.Clone(whole[:2*page]), make([]byte, len(whole)-2*page)...)},
		{"not an rp-dag store", bytes.Repeat([]byte("some text\n"), 10_000)},
		{"not an rp-dag test store", fileOf(Format{Name: "other", Version: 2, Buckets: format.Buckets})},
		{"not an rp-dag test store", readFile(t, barePath)},
		{"upgrade rp-dag", fileOf(testFormat(3))},
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(format.Path(dir), bad.content, 0o600))
		_, err := Open(dir, format)
		require.ErrorContains(t, err, bad.want)
		require.True(t, bytes.Equal(bad.content, readFile(t, format.Path(dir))), bad.want)
	}
}
