package dictfile

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // A zone must be found where the system has none.
	"unicode/utf8"
)

// SetNotation sets Separator, Decimal and TimeZone from the texts that a user typed. Any may be empty.
func (o *ReadOptions) SetNotation(separator, decimal, timeZone string) error {
	if separator == "tab" || separator == `\t` {
		separator = "\t"
	}
	if utf8.RuneCountInString(separator) > 1 || strings.ContainsAny(separator, "\"\r\n\ufffd") {
		return errors.New("--separator must be one character, or tab")
	}
	if decimal != "" && decimal != "." && decimal != "," {
		return errors.New("--decimal must be . or ,")
	}
	o.Separator, o.Decimal = []rune(separator + "\x00")[0], []rune(decimal + "\x00")[0]
	if timeZone == "" {
		return nil
	}
	zone, err := time.LoadLocation(timeZone)
	if err != nil {
		return fmt.Errorf("--time-zone %q is no IANA zone such as UTC or Europe/Oslo", timeZone)
	}
	o.TimeZone = zone
	return nil
}
