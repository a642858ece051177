package bus

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

func TestScrubLeavesOfAStreamOnlyWhatItHolds(t *testing.T) {
	t.Parallel()
	const messages = 12
	for name, kept := range map[string][]uint64{"some": {4, 6, 7, 10}, "the last": {messages}, "none": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, dir := t.Context(), t.TempDir()
			text := func(sequence uint64) string { return fmt.Sprintf("text-%02d", sequence) }
			// So small a stream has small files, and these messages fill several.
			declared := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, MaxBytes: 100_000}
			body := func(sequence uint64) string { return text(sequence) + strings.Repeat("x", 7000) }
			withStream := func(use func(*Bus, jetstream.Stream)) {
				b, err := Open(Config{Listen: "127.0.0.1:0", Dir: dir, Replicas: 1}, zerolog.Nop())
				require.NoError(t, err)
				defer b.Close()
				stream, err := b.JetStream.CreateOrUpdateStream(ctx, declared)
				require.NoError(t, err)
				use(b, stream)
			}
			withStream(func(b *Bus, stream jetstream.Stream) {
				for n := uint64(1); n <= messages; n++ {
					headers := []jetstream.PublishOpt{jetstream.WithMsgID(text(n))}
					_, err := b.JetStream.Publish(ctx, "s."+text(n), []byte(body(n)), headers[:n%2]...)
					require.NoError(t, err)
				}
				require.NoError(t, stream.Purge(ctx, jetstream.WithPurgeSequence(3)))
				for n := uint64(3); n <= messages; n++ {
					if !slices.Contains(kept, n) {
						require.NoError(t, stream.DeleteMsg(ctx, n))
					}
				}
			})
			inFiles := func() (found []uint64) {
				paths, err := filepath.Glob(filepath.Join(blocksDir(dir, "S"), "*"))
				require.NoError(t, err)
				var all strings.Builder
				for _, path := range paths {
					content, err := os.ReadFile(path)
					require.NoError(t, err)
					all.Write(content)
				}
				for n := uint64(1); n <= messages; n++ {
					if strings.Contains(all.String(), text(n)) {
						found = append(found, n)
					}
				}
				return found
			}
			if len(kept) > 1 {
				require.Greater(t, len(inFiles()), len(kept), "the server keeps deleted messages")
			}
			for range 2 {
				require.NoError(t, Scrub(ctx, dir, "S", "ABSENT"))
				require.Equal(t, kept, inFiles())
			}

			requireWhole := func(_ *Bus, stream jetstream.Stream) {
				state := stream.CachedInfo().State
				require.EqualValues(t, len(kept), state.Msgs)
				require.EqualValues(t, messages, state.LastSeq)
				for _, n := range kept {
					msg, err := stream.GetMsg(ctx, n)
					require.NoError(t, err)
					require.Equal(t, body(n), string(msg.Data))
				}
			}
			withStream(requireWhole)
			// After a crash the server reads every record again.
			require.NoError(t, os.Remove(filepath.Join(blocksDir(dir, "S"), "index.db")))
			withStream(requireWhole)
		})
	}
}

func TestScrubChangesNoFileThatItDoesNotUnderstand(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "1.blk"), make([]byte, 40)
	content[0] = byte(len(content))
	require.NoError(t, os.WriteFile(path, content, 0o600))
	require.ErrorIs(t, scrubBlock(path, [32]byte{}, jetstream.StreamState{FirstSeq: 9}), errUnknownBlock)
}
