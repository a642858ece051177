package present

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// FaultWord is a word to put beside an entry's state if the entry is not as it should be, or "".
// Damage is a state of its own.
func FaultWord(f wire.Faults) string {
	switch {
	case f.Refused != "":
		return "refused"
	case len(f.Malformed) > 0:
		return "malformed"
	}
	return ""
}

// FaultNotes explains each of an entry's faults, and what to do about it.
func FaultNotes(f wire.Faults) (notes []string) {
	if f.Damaged {
		notes = append(notes, "Its stored bytes are damaged and are not shown. rp-dag check names all that is affected.")
	}
	if f.Refused != "" {
		why := cmp.Or(refusals[f.Refused], "was refused")
		notes = append(notes, fmt.Sprintf("It may have ended: the last value written for it %s (%s).", why, f.Refused))
	}
	if len(f.Malformed) > 0 {
		note := "The runtime left out, or wrote in a wrong form: " + strings.Join(f.Malformed, ", ") + "."
		if slices.ContainsFunc(f.Malformed, func(field string) bool { return strings.HasSuffix(field, "At") }) {
			note += " Times are Unix milliseconds."
		}
		notes = append(notes, note)
	}
	return notes
}

var refusals = map[string]string{
	wire.ReasonBadEntry: "was refused, since it is not a valid JSON object, as when it holds NaN",
	wire.ReasonTooLarge: "was refused, since it is over 16 MiB",
}
