package schedule

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, text, zoneName string, anchor time.Time) *Schedule {
	zone, err := Zone(zoneName)
	require.NoError(t, err)
	s, err := Parse(text, zone, anchor)
	require.NoError(t, err)
	return s
}

func moment(t *testing.T, text string) time.Time {
	parsed, err := time.Parse("2006-01-02T15:04Z07:00", text)
	require.NoError(t, err)
	return parsed
}

// A fake clock ticks through each change, and asks what is due as the worker does.
func TestClockChanges(t *testing.T) {
	for _, c := range []struct{ zone, schedule, from, want string }{
		{"America/New_York", "30 2 * * *", "2027-03-13T00:00-05:00", "13 02:30-0500, 14 03:00-0400, 15 02:30-0400"},
		{"America/New_York", "30 1 * * *", "2027-11-06T00:00-04:00", "06 01:30-0400, 07 01:30-0400, 08 01:30-0500"},
		{"America/New_York", "0 2,3 * * *", "2027-03-14T00:00-05:00", "14 03:00-0400, 15 02:00-0400"},
		{"America/New_York", "0 1,2 * * *", "2027-11-07T00:00-04:00", "07 01:00-0400, 07 02:00-0500, 08 01:00-0500"},
		{"America/New_York", "30 * * * *", "2027-03-14T01:00-05:00", "14 01:30-0500, 14 03:30-0400, 14 04:30-0400"},
		{"America/New_York", "@hourly", "2027-11-07T00:30-04:00", "07 01:00-0400, 07 01:00-0500, 07 02:00-0500"},
		{"Europe/Berlin", "*/30 * * * *", "2027-10-31T02:10+02:00", "31 02:30+0200, 31 02:00+0100, 31 02:30+0100, 31 03:00+0100"},
		{"Europe/Berlin", "10,40 * * * *", "2027-03-28T01:20+01:00", "28 01:40+0100, 28 03:10+0200"},
		{"Europe/Berlin", "*/20 2 * * *", "2027-03-28T00:00+01:00", "28 03:00+0200, 29 02:00+0200"},
		{"Europe/Berlin", "@every 45m", "2027-10-31T01:30+02:00", "31 02:15+0200, 31 02:00+0100, 31 02:45+0100"},
		// Clocks move by half an hour.
		{"Australia/Lord_Howe", "15 2 * * *", "2027-10-02T12:00+10:30", "03 02:30+1100, 04 02:15+1100"},
		{"Australia/Lord_Howe", "45 1 * * *", "2027-04-03T12:00+11:00", "04 01:45+1100, 05 01:45+1030"},
		{"Australia/Lord_Howe", "*/15 * * * *", "2027-04-04T01:40+11:00", "04 01:45+1100, 04 01:30+1030, 04 01:45+1030"},
		{"Australia/Lord_Howe", "*/15 * * * *", "2027-10-03T01:40+10:30", "03 01:45+1030, 03 02:30+1100, 03 02:45+1100"},
		// Clocks move at midnight.
		{"America/Santiago", "@daily", "2027-09-04T12:00-04:00", "05 01:00-0300, 06 00:00-0300"},
		{"America/Santiago", "30 23 * * *", "2027-04-03T12:00-03:00", "03 23:30-0300, 04 23:30-0400"},
		{"America/Havana", "@daily", "2027-11-06T12:00-04:00", "07 00:00-0400, 08 00:00-0500"},
		{"America/Havana", "0 0 * * SUN", "2027-03-13T12:00-05:00", "14 01:00-0400, 21 00:00-0400"},
		{"Europe/Lisbon", "0 12 * * *", "2040-12-30T13:00Z", "31 12:00+0000, 01 12:00+0000"},
		{"", "0 0 4 * fri", "2027-01-02T12:00Z", "04 00:00+0000, 08 00:00+0000"},
	} {
		from := moment(t, c.from)
		s := mustParse(t, c.schedule, c.zone, from)
		var fired, listed []string
		for last, now := from, from; len(fired) <= strings.Count(c.want, ","); now = now.Add(5 * time.Minute) {
			if due, found := s.Latest(last, now); found {
				require.True(t, due.Equal(now), "%v fired at %v", c, now)
				fired, listed = append(fired, due.Format("02 15:04-0700")), append(listed, s.Next(last).Format("02 15:04-0700"))
				last = due
			}
		}
		require.Equal(t, c.want, strings.Join(fired, ", "), "%v", c)
		require.Equal(t, fired, listed)
	}
}

func TestAfterAnOutageOnlyTheLatestTimeIsDue(t *testing.T) {
	stopped, now := moment(t, "2017-01-01T00:00Z"), moment(t, "2027-06-15T10:07Z")
	for text, want := range map[string]string{
		"* * * * *": "2027-06-15T10:07Z", "@daily": "2027-06-15T00:00Z", "0 0 29 2 *": "2024-02-29T00:00Z", "@every 1h": "2027-06-15T10:00Z",
	} {
		s := mustParse(t, text, "", stopped)
		due, found := s.Latest(stopped, now)
		require.True(t, found && due.Equal(moment(t, want)), "%s: %v", text, due)
		_, found = s.Latest(due, now)
		require.False(t, found, text)
		_, found = s.Latest(due, stopped)
		require.False(t, found, "a clock that is set back fires nothing again")
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"0 0 30 2 *": "no time", "@manual": "no time", "* * * * * *": "five cron fields", "61 * * * *": "61", "daily": "five cron fields",
		"@every 1500ms": "whole number of seconds", "@every 0s": "whole number", "CRON_TZ=UTC @daily": "timeZone",
	} {
		_, err := Parse(text, time.UTC, time.Time{})
		require.ErrorContains(t, err, want, text)
	}
	for _, name := range []string{"Local", "Lisbon", "../etc/passwd"} {
		_, err := Zone(name)
		require.Error(t, err, name)
	}
}
