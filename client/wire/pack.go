package wire

import (
	"encoding/json"
	"iter"
	"strings"
)

// MaxPackSize bounds a pack: many entries under one key, one a line, that is written once and never changed.
const MaxPackSize = 4 << 20

const packSuffix = ":pack"

// GetLogIntake tells a runtime in which forms it may write the log.
var GetLogIntake = Query[Empty, LogIntake]{
	Name: "logIntake",
	Doc:  "Say whether the worker of every partition takes packs.",
}

// LogIntake is the reply to GetLogIntake.
type LogIntake struct {
	Packs bool `json:"packs" jsonschema:"entries may be written as packs"`
}

// PackKey spells the key of a pack as it stands in Valkey.
func PackKey(packID string) string { return LogKeyPrefix + packID + packSuffix }

// IsPackKey reports whether s is dag:log:<packId>:pack. No such key is an entry's.
func IsPackKey(s string) bool {
	rest, isLog := strings.CutPrefix(s, LogKeyPrefix)
	id, isPack := strings.CutSuffix(rest, packSuffix)
	return isLog && isPack && id != "" && len(id) <= MaxIDBytes
}

// A PackLine is one entry of a pack. Neither its key nor its JSON has been checked.
type PackLine struct {
	Key, Entry string
	// Unreadable is set, and nothing else, if the line does not begin with a JSON string.
	Unreadable bool
}

// PackLines yields the lines of a pack that are not blank, in order. They share the pack's memory.
func PackLines(pack string) iter.Seq[PackLine] {
	return func(yield func(PackLine) bool) {
		for line := range strings.SplitSeq(pack, "\n") {
			if strings.TrimSpace(line) != "" && !yield(readPackLine(line)) {
				return
			}
		}
	}
}

func readPackLine(line string) PackLine {
	key, rest, ok := cutJSONString(line)
	if !ok {
		return PackLine{Unreadable: true}
	}
	entry, spaced := strings.CutPrefix(rest, " ")
	if !spaced {
		// The key is known, so the line is refused under that name.
		entry = ""
	}
	return PackLine{Key: key, Entry: entry}
}

// cutJSONString decodes the JSON string with which s begins, and returns what follows it.
func cutJSONString(s string) (text, rest string, ok bool) {
	if s[0] != '"' {
		return "", "", false
	}
	plain := true
	for i := 1; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"' && plain:
			return s[1:i], s[i+1:], true
		case c == '"':
			var decoded string
			err := json.Unmarshal([]byte(s[:i+1]), &decoded)
			return decoded, s[i+1:], err == nil
		case c == '\\':
			plain = false
			i++
		case c < ' ':
			return "", "", false
		}
	}
	return "", "", false
}
