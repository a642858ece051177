package tally

import (
	"cmp"
	"encoding/binary"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A row is the runs of one workflow, or of one failure group, that ended in one hour or day.
type row struct {
	wire.Tally
	// Only a failure group has these.
	firstAt, lastAt int64
	workflow        []byte
}

func (r *row) add(other *row) {
	r.Add(&other.Tally)
	r.firstAt = min(cmp.Or(r.firstAt, other.firstAt), cmp.Or(other.firstAt, r.firstAt))
	r.lastAt = max(r.lastAt, other.lastAt)
	if r.workflow == nil {
		r.workflow = other.workflow
	}
}

// appendTo encodes the row: its numbers, its workflow, and for each bucket of the durations the
// distance from the one before and the count.
func (r *row) appendTo(b []byte) []byte {
	for _, n := range [...]int64{
		int64(r.Total), int64(r.Done), int64(r.Failed), int64(r.Cancelled), r.Durations.MaxMs,
		r.firstAt, r.lastAt - r.firstAt, int64(len(r.workflow)),
	} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	b = append(b, r.workflow...)
	var before int64
	for _, bucket := range r.Durations.Buckets {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(bucket.Ms-before)), uint64(bucket.Count))
		before = bucket.Ms
	}
	return b
}

// decodeCounts reads all but the durations, and returns the bytes of those. The workflow is not copied.
func (r *row) decodeCounts(value []byte) (durations []byte, ok bool) {
	var numbers [8]uint64
	for i := range numbers {
		n, size := binary.Uvarint(value)
		if size <= 0 {
			return nil, false
		}
		numbers[i], value = n, value[size:]
	}
	if numbers[7] > uint64(len(value)) {
		return nil, false
	}
	r.Total, r.Done, r.Failed, r.Cancelled = int(numbers[0]), int(numbers[1]), int(numbers[2]), int(numbers[3])
	r.Durations = wire.Histogram{MaxMs: int64(numbers[4]), Buckets: r.Durations.Buckets[:0]}
	r.firstAt, r.lastAt, r.workflow = int64(numbers[5]), int64(numbers[5]+numbers[6]), value[:numbers[7]]
	return value[numbers[7]:], true
}

// decode reads the whole row, into the memory of the durations that r had.
func (r *row) decode(value []byte) bool {
	value, ok := r.decodeCounts(value)
	var ms int64
	for ok && len(value) > 0 {
		distance, size := binary.Uvarint(value)
		count, countSize := binary.Uvarint(value[max(size, 0):])
		if size <= 0 || countSize <= 0 {
			return false
		}
		ms, value = ms+int64(distance), value[size+countSize:]
		r.Durations.Buckets = append(r.Durations.Buckets, wire.Bucket{Ms: ms, Count: int(count)})
		r.Durations.Count += int(count)
	}
	return ok
}
