package wire

import "encoding/json"

// IsUnixMillis reports whether a time can be Unix milliseconds: it lies between the years 1973 and 5138.
// Today in seconds lies below that, and in microseconds above.
func IsUnixMillis(t int64) bool { return 1e11 <= t && t < 1e14 }

// InOtherUnit reports whether a time looks like Unix seconds, microseconds or nanoseconds, so that not
// even a duration can be taken from it. A smaller one may be milliseconds since the runtime started.
func InOtherUnit(t int64) bool { return t >= 1e8 && !IsUnixMillis(t) }

// A fieldRule says what a known field of an entry must hold, unless it is null or absent.
type fieldRule struct {
	name  string
	holds func(member) bool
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

func isText(m member) bool   { return m.value[0] == '"' }
func isObject(m member) bool { return m.value[0] == '{' }

func isTime(m member) bool {
	t, _ := m.number()
	return IsUnixMillis(t)
}

func isAtLeast(lowest int64) func(member) bool {
	return func(m member) bool {
		n, isNumber := m.number()
		return isNumber && n >= lowest
	}
}

// MalformedFields names the known fields of an entry that have the wrong type, hold a time that cannot
// be milliseconds, or are absent though needed. The state and startedAt are always needed, and endedAt
// by an entry that is done, failed or cancelled. The entry must be a valid JSON object.
func MalformedFields(key Key, entry []byte) (names []string) {
	rules := nodeRules
	if key.Seq == RunSeq {
		rules = runRules
	}
	var found [16]member
	for m := range members(entry) {
		for i := range rules {
			if rules[i].name == string(m.name) {
				found[i] = m
				break
			}
		}
	}
	for i, rule := range rules {
		absent := found[i].value == nil || found[i].value[0] == 'n'
		needed := i == stateRule || i == startRule || i == endRule && absent && hasEnded(found[stateRule])
		if absent && needed || !absent && !rule.holds(found[i]) {
			names = append(names, rule.name)
		}
	}
	return names
}

func hasEnded(state member) bool {
	if state.value == nil {
		return false
	}
	text := NormalState(state.text())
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
