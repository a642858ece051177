package runlog

import (
	"encoding/binary"

	"github.com/rp-dag/rp-dag/internal/store"
)

// errUndecodable is damage that no checksum has shown, as in a file of version 1.
var errUndecodable = store.Damagef("a record of the log cannot be decoded")

func appendInt[N int | int64 | uint64](b []byte, n N) []byte {
	return binary.AppendUvarint(b, uint64(n))
}

func appendBytes[S string | []byte](b []byte, s S) []byte { return append(appendInt(b, len(s)), s...) }

// A decoder reads what appendInt and appendBytes wrote. After an error it returns zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) uint() uint64 {
	if len(d.rest) > 0 && d.rest[0] < 0x80 {
		n := d.rest[0]
		d.rest = d.rest[1:]
		return uint64(n)
	}
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.rest, d.err = nil, errUndecodable
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) int() int { return int(d.uint()) }

// intOrZero reads a number that may have been left out at the end.
func (d *decoder) intOrZero() int {
	if len(d.rest) == 0 {
		return 0
	}
	return d.int()
}

func (d *decoder) int64() int64 { return int64(d.uint()) }

func (d *decoder) bytes() []byte {
	n := d.uint()
	if n > uint64(len(d.rest)) {
		d.rest, d.err = nil, errUndecodable
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}
