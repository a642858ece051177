package dictfile

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A dateReader respells the cells of a date or date-time field as JSON Schema wants them.
type dateReader struct {
	// format is what the user named, and layouts are its spellings for time.Parse.
	format  string
	layouts []string
	// zone is that of times without an offset, or nil.
	zone *time.Location
}

// dateTokens are tried in this order. MM is the minute after an hour, and otherwise the month.
var dateTokens = strings.NewReplacer(
	"%Y", "2006", "%y", "06", "%m", "01", "%d", "02", "%b", "Jan", "%B", "January", "%H", "15", "%M", "04", "%S", "05",
	"HH:MM", "15:04", "HH:mm", "15:04", "hh:mm", "15:04", "SS", "05", "ss", "05",
	"YYYY", "2006", "yyyy", "2006", "YY", "06", "yy", "06", "MMMM", "January", "mmmm", "January", "MMM", "Jan", "mmm", "Jan",
	"MM", "01", "mm", "01", "M", "1", "m", "1", "DD", "02", "dd", "02", "D", "2", "d", "2",
)

// unpadded lets a day or month have one digit, wherever a mark stands between it and the next.
var unpadded = regexp.MustCompile(`\b0([12])\b`)

func newDateReader(options ReadOptions) (dateReader, error) {
	r := dateReader{format: options.DateFormat, zone: options.TimeZone}
	if r.format == "" {
		return r, nil
	}
	layout := dateTokens.Replace(r.format)
	probe := time.Date(2031, 11, 28, 0, 0, 0, 0, time.UTC)
	if back, err := time.Parse(layout, probe.Format(layout)); err != nil || !back.Equal(probe) {
		return r, fmt.Errorf("--date-format %s needs a day, a month and a year, as in DD.MM.YYYY or MM/DD/YYYY", quote(r.format))
	}
	r.layouts = []string{unpadded.ReplaceAllString(layout, "$1")}
	// A column may hold days without a time, or with one, whichever the format has.
	if day, _, hasTime := strings.Cut(r.layouts[0], " 15:04"); hasTime {
		r.layouts = append(r.layouts, day)
	} else {
		r.layouts = append(r.layouts, day+" 15:04:05", day+" 15:04")
	}
	return r, nil
}

// isoTime captures the day, the hour and minute, the seconds, and the offset's hours and minutes.
var isoTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(?:([Zz])|([+-]\d\d):?(\d\d)?)?)?$`)

// read leaves it to the schema to refuse an ISO day that does not exist.
func (r *dateReader) read(k kind, text string) (string, error) {
	iso := text
	for _, layout := range r.layouts {
		if t, err := time.Parse(layout, text); err == nil {
			iso = t.Format("2006-01-02T15:04:05.999999999")
			break
		}
	}
	match := isoTime.FindStringSubmatch(iso)
	switch {
	case match == nil && r.format == "":
		return "", fmt.Errorf("%s is not an ISO date such as 2024-03-31; say how to read it, as in --date-format DD.MM.YYYY", quote(text))
	case match == nil:
		return "", fmt.Errorf("%s is not a date by --date-format %s", quote(text), r.format)
	}
	day, clock, offset := match[1], cmp.Or(match[2], "00:00")+cmp.Or(match[3], ":00"), strings.ToUpper(match[4])
	if match[5] != "" {
		offset = match[5] + ":" + cmp.Or(match[6], "00")
	}
	switch {
	case k == kindDate && strings.Trim(clock, "0:.") != "":
		return "", fmt.Errorf("%s has a time of day, and the field holds only a date", quote(text))
	case k == kindDate:
		return day, nil
	case offset != "":
		return day + "T" + clock + offset, nil
	case r.zone == nil:
		return "", fmt.Errorf("%s has no time zone; name it, as in --time-zone UTC or --time-zone Europe/Oslo", quote(text))
	}
	t, err := time.ParseInLocation("2006-01-02T15:04:05", day+"T"+clock, r.zone)
	if err != nil || !strings.HasPrefix(clock, t.Format(time.TimeOnly)) {
		return "", fmt.Errorf("%s is no time that the clocks of %s show", quote(text), r.zone)
	}
	return t.Format(time.RFC3339Nano), nil
}
