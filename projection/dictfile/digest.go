package dictfile

import (
	"hash/maphash"

	"github.com/tidwall/gjson"
)

// The seed differs in each process. If two records ever had the same digest, the next import would
// tell them apart.
var digestSeed = maphash.MakeSeed()

// digest is equal for JSON values that differ only in white space, escapes or the order of fields.
func digest(record []byte) uint64 { return digestOf(gjson.ParseBytes(record), maxDepth) }

// maxDepth is more than the worker lets a record nest. Each level scans what lies below it,
// so what is deeper counts as plain text.
const maxDepth = 100

func digestOf(value gjson.Result, levels int) uint64 {
	switch {
	case value.Type == gjson.String:
		return maphash.String(digestSeed, value.Str)
	case value.Type != gjson.JSON || levels == 0:
		return ^maphash.String(digestSeed, value.Raw)
	}
	// A member counts with its index in an array, and with the hash of its name in an object.
	sum, position := uint64(value.Raw[0]), uint64(0)
	isObject := value.IsObject()
	for name, member := range value.ForEach {
		position++
		if isObject {
			position = maphash.String(digestSeed, name.Str)
		}
		sum += maphash.Comparable(digestSeed, [2]uint64{position, digestOf(member, levels-1)})
	}
	return sum
}
