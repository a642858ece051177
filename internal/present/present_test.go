package present

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDurationsRoundTheirSeconds(t *testing.T) {
	for ms, want := range map[time.Duration][2]string{
		999: {"999 ms", "999ms"}, 1004: {"1.00 s", "1.00s"}, 2499: {"2.50 s", "2.50s"}, 12_370: {"12.4 s", "12.4s"},
		61_000: {"1 min 1 s", "1m01s"}, 7_260_000: {"2 h 1 min", "2h01m"}, 90_000_000: {"1 d 1 h", "1d01h"},
	} {
		d := ms * time.Millisecond
		require.Equal(t, want, [2]string{Duration(d), ShortDuration(d)})
	}
}

func TestDurationsMayBeWrittenInDays(t *testing.T) {
	for text, want := range map[string]time.Duration{"7d": 168 * time.Hour, "90m": 90 * time.Minute} {
		got, err := ParseDuration(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err := ParseDuration("a week")
	require.ErrorContains(t, err, "7d")
}

func TestSelectionIsSpelledAsAFilter(t *testing.T) {
	got, err := RunSelection{}.Filter()
	require.NoError(t, err)
	require.Nil(t, got)

	got, err = RunSelection{
		States: []string{" Failed", Stalled}, Labels: []string{"order=1", "urgent", "order=2"},
		Since: time.UnixMilli(5), Roots: true,
	}.Filter()
	require.NoError(t, err)
	require.JSONEq(t, `{"AND":[{"labels.urgent":{"notEq":null}},{"labels.order":{"in":["1","2"]}},
		{"OR":[{"status":{"eq":"failed"}},{"stalled":{"eq":true}}]},
		{"startedAt":{"gte":5}},{"parentExecutionId":{"eq":null}}]}`, string(got))

	_, err = RunSelection{States: []string{"broken"}}.Filter()
	require.ErrorContains(t, err, `not "broken"`)
}
