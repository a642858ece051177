package logread

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A path leads from the root to one row, a step for each depth. It names rows and not counts of
// them, so it stays right while the tree grows. A cursor is the path of a page's last row.
type path []step

type step struct {
	// run is a checksum of the run's id.
	run uint32
	seq int
}

const stepBytes = 8

func runSum(id string) uint32 { return crc32.ChecksumIEEE([]byte(id)) }

func pathTo(b *branch, seq int) (p path) {
	for ; b != nil; b, seq = b.parent, b.via {
		p = append(p, step{runSum(b.id), seq})
	}
	slices.Reverse(p)
	return p
}

func (p path) cursor() string {
	var b []byte
	for _, s := range p {
		b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, s.run), uint32(s.seq))
	}
	return base64.RawURLEncoding.EncodeToString(b)
}

// parseCursor returns no path for no cursor.
func parseCursor(cursor, rootID string) (p path, err error) {
	b, err := base64.RawURLEncoding.DecodeString(cursor)
	valid := err == nil && len(b)%stepBytes == 0 && len(b) <= (maxDepth+1)*stepBytes
	for ; valid && len(b) > 0; b = b[stepBytes:] {
		seq := binary.BigEndian.Uint32(b[4:])
		p, valid = append(p, step{binary.BigEndian.Uint32(b), int(seq)}), seq <= wire.MaxSeq
	}
	if !valid || cursor != "" && (len(p) == 0 || p[0].run != runSum(rootID)) {
		return nil, wire.Errorf(wire.BadRequest, "cursor is not a nextCursor of the run %q", rootID)
	}
	return p, nil
}
