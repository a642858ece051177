package wire

import (
	"strings"
	"time"
)

// The parts that a Problem can lie in. The first four are also a Status's Dependencies.
const (
	PartNATS         = "nats"
	PartValkey       = "valkey"
	PartDisk         = "disk"
	PartLease        = "lease"
	PartPartitions   = "partitions"
	PartStore        = "store"
	PartLog          = "log"
	PartTriggers     = "triggers"
	PartDictionaries = "dictionaries"
)

// A Problem is something that holds up work or gives readers wrong data, for as long as it does.
type Problem struct {
	Part   string    `json:"part" jsonschema:"nats, valkey, disk, lease, partitions, store, log, triggers or dictionaries"`
	Code   string    `json:"code" jsonschema:"the kind of problem, such as valkey_full, for programs"`
	Cause  string    `json:"cause"`
	Since  time.Time `json:"since"`
	Remedy string    `json:"remedy" jsonschema:"what to do"`

	Waiting uint64 `json:"waiting,omitempty" jsonschema:"how much work it holds up"`
	Unit    string `json:"unit,omitempty" jsonschema:"what waiting counts, in the singular, such as message"`

	Unready   bool `json:"unready,omitempty" jsonschema:"the worker should get no traffic meanwhile, and /readyz says so"`
	Partition *int `json:"partition,omitempty" jsonschema:"whose worker has it, unless there is only one"`
}

// PartOfStream is the part in which the problems of a stream and its feed lie.
func PartOfStream(name string) string {
	switch {
	case strings.HasPrefix(name, StreamLog):
		return PartLog
	case name == StreamDict:
		return PartDictionaries
	}
	return PartTriggers
}
