package integration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestCLICountsRuns(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	require.Contains(t, r.MustCLI("stats"), "0 runs in the log")
	yesterday := time.Now().UTC().AddDate(0, 0, -1)
	for i, status := range []string{"done", "done", "done", "failed", "running"} {
		r.Commit(rig.RunEntry(fmt.Sprint(i), fmt.Sprintf(`{"workflow":"wf-%d.js","status":%q,"startedAt":%d}`, i%2, status, yesterday.UnixMilli())))
	}
	shown := r.MustCLI("stats")
	require.Regexp(t, `5 runs in the log\n✓ done +3\n✗ failed +1 +25.0% `, shown)
	require.Regexp(t, `FAILED\n`+yesterday.Format(time.DateOnly)+` +5 +3 +1 `, shown)
	require.Regexp(t, `wf-0.js +3\nwf-1.js +2\n`, shown)
	require.EqualValues(t, 30, gjson.Get(r.MustCLI("stats", "--json"), "daily.#").Int())
}

func TestCLIReportsRejectsAndHealth(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	require.Equal(t, rig.CLIResult{Stderr: "No message has been refused.\n"}, r.CLI("rejects"))
	r.Publish("dag.log.commit", `{"keys":7}`)
	r.Publish("dag.log.commit", `{"keys":["session:1"]}`)
	r.AwaitDrained()
	require.Regexp(t, `(?s)DAG_LOG +2 .*\n  session:1: bad_key\n.*DAG_LOG +1 .*keys`, r.MustCLI("rejects"))
	require.Regexp(t, `(?s)Worker +✓ ready.*bad_key=1.*DAG_LOG +2 +0 `, r.MustCLI("status"))

	r.Valkey.Kill()
	var unwell rig.CLIResult
	testenv.Eventually(t, func() error {
		if unwell = r.CLI("status"); unwell.Code != 1 {
			return fmt.Errorf("%+v", unwell)
		}
		return nil
	})
	require.Regexp(t, `valkey +✗ `, unwell.Stdout)
	require.Contains(t, unwell.Stderr, "not ready")
}

func TestCLIExitCodes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"runs lst", 2, "did you mean list?"},
		{"runs show", 2, "name a run by its id"},
		{"runs list --status broken", 2, `not "broken"`},
		{"runs list --since yesterday", 2, "such as 90m"},
		{"runs list --limit -1", 2, "--limit"},
		{"stats --timeout 0s", 2, "above zero"},
		{"runs list --label =42", 2, "name=value"},
		{"runs list --filter {", 2, "--filter must be JSON"},
		{`runs list --filter {"colour":{"eq":1}}`, 2, "colour"},
		{"runs entry dag:log:pending", 2, "is no log key"},
		{"runs entry absent two", 2, "SEQ must be"},
		{"runs export absent --format xml", 2, "json or otlp"},
		{"runs show absent", 3, "absent"},
		{"runs show absent --json", 3, "absent"},
		{"runs show absent --follow", 3, "absent"},
		{"runs entry absent 1", 3, "absent"},
		{"runs diff absent", 3, "absent"},
		{"runs export absent --format otlp", 3, "absent"},
		{"runs list --nats nats://" + testenv.FreeAddr(t), 4, "NATS"},
		{"status --nats " + testenv.StartNATS(t).URL, 4, "no rp-dag worker"},
	} {
		result := r.CLI(strings.Fields(c.line)...)
		require.Equal(t, c.code, result.Code, c.line)
		require.Empty(t, result.Stdout, c.line)
		require.Regexp(t, `^rp-dag: .*`+regexp.QuoteMeta(c.says)+`.*\n$`, result.Stderr, c.line)
	}
	require.Regexp(t, `^rp-dag \S+ \(go`, r.MustCLI("version"))
	require.Equal(t, gjson.Get(r.MustCLI("status", "--json"), "version").Str, gjson.Get(r.MustCLI("version", "--json"), "version").Str)
}

func TestCLICompletesFromTheLog(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitShopRuns(r)
	for typed, want := range map[string]string{
		"runs show ":             "kid bad good",
		"runs diff bad g":        "good",
		"runs show bad ":         "",
		"runs list --workflow ":  "order.js ship.js",
		"runs list --label ord":  "order=41 order=42",
		"runs list --status ":    "running done failed stalled unknown",
		"runs export --format o": "json otlp",
	} {
		var words []string
		for line := range strings.Lines(r.MustCLI(strings.Split("__complete "+typed, " ")...)) {
			if line[0] != ':' {
				words = append(words, strings.Fields(line)[0])
			}
		}
		require.Equal(t, want, strings.Join(words, " "), typed)
	}
}
