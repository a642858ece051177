package bus

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// EmbeddedDir is the embedded server's part of a data folder.
func EmbeddedDir(data string) string { return filepath.Join(data, "nats") }

// Scrub blanks the deleted messages of some streams in the folder of an embedded server, which must be stopped.
//
// The server keeps the bytes of a message that was acknowledged or purged until all its neighbours have gone, and has
// no call that overwrites them afterwards. So each is made what the server itself makes of a securely deleted one.
func Scrub(ctx context.Context, dir string, streams ...string) error {
	streams = slices.DeleteFunc(slices.Clone(streams), func(name string) bool {
		_, err := os.Stat(blocksDir(dir, name))
		return errors.Is(err, fs.ErrNotExist)
	})
	if len(streams) == 0 {
		return nil
	}
	states, err := readStates(ctx, dir, streams)
	if err != nil {
		return fmt.Errorf("read the streams in %s: %w", dir, err)
	}
	for name, state := range states {
		files, err := os.ReadDir(blocksDir(dir, name))
		if err != nil {
			return err
		}
		for _, file := range files {
			index, isBlock := strings.CutSuffix(file.Name(), ".blk")
			if !isBlock {
				continue
			}
			path := filepath.Join(blocksDir(dir, name), file.Name())
			if err := scrubBlock(path, sha256.Sum256([]byte(name+"-"+index)), state); err != nil {
				return fmt.Errorf("%s may still hold deleted messages: %w", path, err)
			}
		}
	}
	return nil
}

func blocksDir(dir, stream string) string {
	return filepath.Join(dir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams", stream, "msgs")
}

// readStates runs the server for a moment, without a port, since only it knows which messages are deleted.
func readStates(ctx context.Context, dir string, streams []string) (map[string]jetstream.StreamState, error) {
	options, err := embeddedOptions(Config{Listen: "127.0.0.1:0", Dir: dir})
	if err != nil {
		return nil, err
	}
	options.DontListen = true
	e := &embedded{options: options, log: zerolog.Nop()}
	if err := e.start(); err != nil {
		return nil, err
	}
	defer e.stop()
	conn, err := nats.Connect("", nats.InProcessServer(e), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(startTimeout))
	if err != nil {
		return nil, err
	}
	states := map[string]jetstream.StreamState{}
	for _, name := range streams {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", name, err)
		}
		info, err := stream.Info(ctx, jetstream.WithDeletedDetails(true))
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", name, err)
		}
		slices.Sort(info.State.Deleted)
		states[name] = info.State
	}
	return states, nil
}

// scrubBlock replaces a file of messages in one step, so a kill leaves the old one.
func scrubBlock(path string, key [sha256.Size]byte, state jetstream.StreamState) error {
	block, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	changed := false
	for rest := block; len(rest) > 0; {
		r, err := firstRecord(rest, key)
		if err != nil {
			return err
		}
		rest = rest[len(r):]
		_, isDeleted := slices.BinarySearch(state.Deleted, r.sequence())
		if isDeleted || r.sequence() < state.FirstSeq {
			r.blank(key)
			changed = true
		}
	}
	if !changed {
		return nil
	}
	fresh, err := os.OpenFile(filepath.Join(filepath.Dir(path), "scrubbed.tmp"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fresh.Write(block)
	if err := errors.Join(err, fresh.Sync(), fresh.Close()); err != nil {
		return errors.Join(err, os.Remove(fresh.Name()))
	}
	return os.Rename(fresh.Name(), path)
}

// A record is a message in the server's file store. It has, in little-endian order: its length (4 bytes), sequence (8),
// time (8), the subject's length (2), the subject, the headers' length (4) if there are any, headers, data and a
// checksum (8). The checksum leaves the lengths out.
type record []byte

const (
	sequenceAt, timeAt, subjectLengthAt, subjectAt = 4, 12, 20, 22
	checksumBytes                                  = 8

	// hasHeadersBit is set in the length. erasedBit is set in the sequence, which is then above that of any message,
	// as is that of the server's own marks of deletion.
	hasHeadersBit = 1 << 31
	erasedBit     = 1 << 63
)

var errUnknownBlock = errors.New("it is damaged, or its stream is compressed")

// firstRecord accepts only what has the right checksum, so a file of another layout is never changed.
func firstRecord(block []byte, key [sha256.Size]byte) (record, error) {
	if len(block) < subjectAt {
		return nil, errUnknownBlock
	}
	length := int(binary.LittleEndian.Uint32(block) &^ hasHeadersBit)
	_, contentAt := record(block).offsets()
	if length > len(block) || length < contentAt+checksumBytes {
		return nil, errUnknownBlock
	}
	r := record(block[:length])
	if !bytes.HasSuffix(r, r.checksum(key)) {
		return nil, errUnknownBlock
	}
	return r, nil
}

func (r record) sequence() uint64 { return binary.LittleEndian.Uint64(r[sequenceAt:]) }

func (r record) offsets() (subjectEnd, contentAt int) {
	subjectEnd = subjectAt + int(binary.LittleEndian.Uint16(r[subjectLengthAt:]))
	if binary.LittleEndian.Uint32(r)&hasHeadersBit != 0 {
		return subjectEnd, subjectEnd + 4
	}
	return subjectEnd, subjectEnd
}

func (r record) checksum(key [sha256.Size]byte) []byte {
	subjectEnd, contentAt := r.offsets()
	covered := slices.Concat(r[sequenceAt:subjectLengthAt], r[subjectAt:subjectEnd], r[contentAt:len(r)-checksumBytes])
	return binary.LittleEndian.AppendUint64(nil, highwayhash.Sum64(covered, key[:]))
}

// blank keeps only the record's length and sequence.
func (r record) blank(key [sha256.Size]byte) {
	binary.LittleEndian.PutUint32(r, uint32(len(r)))
	binary.LittleEndian.PutUint64(r[sequenceAt:], r.sequence()|erasedBit)
	clear(r[timeAt:])
	copy(r[len(r)-checksumBytes:], r.checksum(key))
}
