package rig

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

var zstdMagic = []byte{0x28, 0xB5, 0x2F, 0xFD}

// FilesHolding returns the files at or under a path that hold a text or its lower case, as an index would, also
// inside zstd frames at any offset and depth. The text must be random, as rand.Text is: S2 then keeps it
// as it is, but perhaps for its ends.
func (r *Rig) FilesHolding(path, text string) (files []string) {
	r.T.Helper()
	err := filepath.WalkDir(path, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(file)
		if holds(content, []byte(text[4:len(text)-4]), 3) {
			files = append(files, filepath.Join(filepath.Base(path), file[len(path):]))
		}
		return err
	})
	require.NoError(r.T, err)
	return files
}

func holds(content, text []byte, depth int) bool {
	if bytes.Contains(content, text) || bytes.Contains(content, bytes.ToLower(text)) {
		return true
	}
	decoder := Surely(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)))
	defer decoder.Close()
	for rest := content; depth > 0; rest = rest[1:] {
		at := bytes.Index(rest, zstdMagic)
		if at < 0 {
			break
		}
		rest = rest[at:]
		// What follows a frame, or what is left of one, ends the reading with an error.
		_ = decoder.Reset(bytes.NewReader(rest))
		unpacked, _ := io.ReadAll(decoder)
		if holds(unpacked, text, depth-1) {
			return true
		}
	}
	return false
}
