package wire

import (
	"hash/crc32"
	"strconv"
	"strings"
)

// Limits of log keys and values.
const (
	LogKeyPrefix = "dag:log:"
	MaxIDBytes   = 512
	MaxSeq       = 999_999
	MaxEntrySize = 16 << 20
	// EntryMagic may stand before the JSON of an entry. It does not count toward MaxEntrySize.
	EntryMagic = "KVJ0"
)

// RunSeq is the Seq of the key that holds the run itself. It sorts before every node.
const RunSeq = -1

// A Key names one log entry: a run, or one of its nodes.
type Key struct {
	ExecutionID string
	Seq         int
}

// RunKey is the key of a run's own entry.
func RunKey(executionID string) Key { return Key{executionID, RunSeq} }

// String spells the key as it stands in Valkey.
func (k Key) String() string {
	if k.Seq == RunSeq {
		return LogKeyPrefix + k.ExecutionID + ":exec"
	}
	digits := strconv.Itoa(k.Seq)
	const zeros = "000000"
	return LogKeyPrefix + k.ExecutionID + ":n:" + zeros[min(len(digits), len(zeros)):] + digits
}

// ParseKey reads dag:log:<id>:exec or dag:log:<id>:n:<six digits>. An id may hold colons, so the
// key is read from the right.
func ParseKey(s string) (Key, bool) {
	rest, ok := strings.CutPrefix(s, LogKeyPrefix)
	if !ok {
		return Key{}, false
	}
	id, isRun := strings.CutSuffix(rest, ":exec")
	seq := RunSeq
	if !isRun {
		digits := len(rest) - len("000000")
		if digits < 0 {
			return Key{}, false
		}
		if id, ok = strings.CutSuffix(rest[:digits], ":n:"); !ok {
			return Key{}, false
		}
		seq = 0
		for _, c := range []byte(rest[digits:]) {
			if c < '0' || c > '9' {
				return Key{}, false
			}
			seq = seq*10 + int(c-'0')
		}
	}
	if id == "" || len(id) > MaxIDBytes {
		return Key{}, false
	}
	return Key{id, seq}, true
}

// PartitionOf is the log partition for a new tree, given its root's id and the number of partitions.
func PartitionOf(rootID string, partitions int) int {
	return int(crc32.ChecksumIEEE([]byte(rootID)) % uint32(partitions))
}
