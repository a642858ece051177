package wire

import "encoding/json"

// IsUnixMillis reports whether a time can be Unix milliseconds: it lies between the years 1973 and 5138.
// Today in seconds lies below that, and in microseconds above.
func IsUnixMillis(t int64) bool { return MinUnixMillis <= t && t < 1e14 }

// MinUnixMillis is the earliest such time.
const MinUnixMillis = 1e11

// InOtherUnit reports whether a time looks like Unix seconds, microseconds or nanoseconds, so that not
// even a duration can be taken from it. A smaller one may be milliseconds since the runtime started.
func InOtherUnit(t int64) bool { return t >= 1e8 && !IsUnixMillis(t) }

// A fieldRule says what a known field of an entry must hold, unless it is null or absent.
type fieldRule struct {
	name  string
	holds func(value []byte) bool
}

// Both lists start with the fields that may be needed, in this order.
const stateRule, startRule, endRule = 0, 1, 2

var (
	runRules = []fieldRule{
		{"status", isText}, {"startedAt", isTime}, {"endedAt", isTime}, {"wakeAt", isTime},
		{"workflow", isText}, {"error", isText}, {"labels", isObject}, {"traceparent", isText},
		{"parentExecutionId", isText}, {"parentNode", isText}, {"parentSeq", isAtLeast(0)},
	}
	nodeRules = []fieldRule{
		{"state", isText}, {"startedAt", isTime}, {"endedAt", isTime}, {"wakeAt", isTime},
		{"node", isText}, {"error", isText}, {"kind", isText}, {"childExecutionId", isText}, {"attempt", isAtLeast(1)},
	}
)

func isText(value []byte) bool   { return value[0] == '"' }
func isObject(value []byte) bool { return value[0] == '{' }

func isTime(value []byte) bool {
	t, _ := number(value)
	return IsUnixMillis(t)
}

func isAtLeast(lowest int64) func([]byte) bool {
	return func(value []byte) bool {
		n, isNumber := number(value)
		return isNumber && n >= lowest
	}
}

// KnownFields are the fields of an entry that the worker acts on. They share the entry's memory.
type KnownFields struct {
	rules []fieldRule
	found [11][]byte
}

// ReadKnownFields reads an entry, which must be a valid JSON object, in one pass. Of a name that is
// given twice the last counts.
func ReadKnownFields(key Key, entry []byte) KnownFields {
	known := KnownFields{rules: nodeRules}
	if key.Seq == RunSeq {
		known.rules = runRules
	}
	for m := range members(entry) {
		for i := range known.rules {
			if known.rules[i].name == string(m.name) {
				known.found[i] = m.value
				break
			}
		}
	}
	return known
}

// JSON returns a field's value, or nil if it is absent or null.
func (k *KnownFields) JSON(name string) []byte {
	for i := range k.rules {
		if k.rules[i].name == name && !isAbsent(k.found[i]) {
			return k.found[i]
		}
	}
	return nil
}

// Text returns a field that is a string, or nil.
func (k *KnownFields) Text(name string) []byte {
	value := k.JSON(name)
	if value == nil || value[0] != '"' {
		return nil
	}
	return unquote(value)
}

// Number returns a field that is a number, without its fraction.
func (k *KnownFields) Number(name string) (int64, bool) {
	value := k.JSON(name)
	if value == nil {
		return 0, false
	}
	return number(value)
}

// Malformed names the fields that have the wrong type, hold a time that cannot be milliseconds, or are
// absent though needed. The state and startedAt are always needed, and endedAt by an entry that is
// done, failed or cancelled.
func (k *KnownFields) Malformed() (names []string) {
	for i, rule := range k.rules {
		absent := isAbsent(k.found[i])
		needed := i == stateRule || i == startRule || i == endRule && absent && hasEnded(k.found[stateRule])
		if absent && needed || !absent && !rule.holds(k.found[i]) {
			names = append(names, rule.name)
		}
	}
	return names
}

// MalformedFields is Malformed of an entry's known fields.
func MalformedFields(key Key, entry []byte) []string {
	known := ReadKnownFields(key, entry)
	return known.Malformed()
}

func isAbsent(value []byte) bool { return value == nil || value[0] == 'n' }

func hasEnded(state []byte) bool {
	if state == nil {
		return false
	}
	text := NormalState(member{value: state}.text())
	return text == Done || text == Failed || text == Cancelled
}

// setFault reports whether the member is one of the Faults.
func (f *Faults) setFault(m member) bool {
	switch string(m.name) {
	case "refused":
		f.Refused = m.text()
	case "malformed":
		var names []string
		_ = json.Unmarshal(m.value, &names) // What is no list of names counts as none.
		f.Malformed = names
	case "damaged":
		f.Damaged = m.isTrue()
	default:
		return false
	}
	return true
}

func (f *Faults) appendFaults(dst []byte) []byte {
	if f.Refused != "" {
		dst = AppendJSONString(append(dst, `,"refused":`...), f.Refused)
	}
	if len(f.Malformed) > 0 {
		names, _ := Encode(f.Malformed)
		dst = append(append(dst, `,"malformed":`...), names...)
	}
	if f.Damaged {
		dst = append(dst, `,"damaged":true`...)
	}
	return dst
}
