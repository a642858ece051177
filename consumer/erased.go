package consumer

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// erasedKey is the metadata of a stream that lists the sequences which were deleted on purpose.
	erasedKey = "rp-dag.erased"
	// maxErased keeps the list within the size that NATS allows metadata. The oldest then count as trimmed.
	maxErased = 5000
)

// NoteErased enters in a stream's settings that a message is about to be deleted, so that a store which is restored
// or rebuilt does not take the gap for a loss.
func NoteErased(stream *jetstream.StreamConfig, sequence uint64) {
	noted, text := strings.Fields(stream.Metadata[erasedKey]), strconv.FormatUint(sequence, 10)
	if slices.Contains(noted, text) {
		return
	}
	noted = append(noted, text)
	if stream.Metadata == nil {
		stream.Metadata = map[string]string{}
	}
	stream.Metadata[erasedKey] = strings.Join(noted[max(0, len(noted)-maxErased):], " ")
}

// erasedSequences ascend.
type erasedSequences []uint64

func erasedFrom(stream jetstream.StreamConfig) (erased erasedSequences) {
	for text := range strings.FieldsSeq(stream.Metadata[erasedKey]) {
		if sequence, err := strconv.ParseUint(text, 10, 64); err == nil {
			erased = append(erased, sequence)
		}
	}
	slices.Sort(erased)
	return slices.Compact(erased)
}

// lostBetween counts the sequences between two, neither included, that were not erased.
func (e erasedSequences) lostBetween(after, before uint64) uint64 {
	from, _ := slices.BinarySearch(e, after+1)
	to, _ := slices.BinarySearch(e, before)
	return before - after - 1 - uint64(to-from)
}
