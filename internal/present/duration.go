package present

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Duration gives a duration in at most two units, for running text: "1 min 5 s".
func Duration(d time.Duration) string {
	return formatDuration(d, "%s %s", "%d %s %d %s", "min")
}

// ShortDuration has the digits of Duration without the spaces, for columns: "1m05s".
func ShortDuration(d time.Duration) string {
	return formatDuration(d, "%s%s", "%d%s%02d%s", "m")
}

func formatDuration(d time.Duration, oneUnit, twoUnits, minute string) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf(oneUnit, strconv.FormatInt(d.Milliseconds(), 10), "ms")
	case d < 10*time.Second:
		return fmt.Sprintf(oneUnit, strconv.FormatFloat(d.Seconds(), 'f', 2, 64), "s")
	case d < time.Minute:
		return fmt.Sprintf(oneUnit, strconv.FormatFloat(d.Seconds(), 'f', 1, 64), "s")
	case d < time.Hour:
		return fmt.Sprintf(twoUnits, d/time.Minute, minute, d%time.Minute/time.Second, "s")
	case d < day:
		return fmt.Sprintf(twoUnits, d/time.Hour, "h", d%time.Hour/time.Minute, minute)
	}
	return fmt.Sprintf(twoUnits, d/day, "d", d%day/time.Hour, "h")
}

// ParseDuration reads a Go duration, or a number of days such as 7d.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		d = time.Duration(days) * day
	}
	if err != nil {
		return 0, errors.New("write a duration such as 90s, 2h or 7d")
	}
	return d, nil
}
