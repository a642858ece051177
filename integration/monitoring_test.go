package integration

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

func readDoc(t testing.TB, name string) string {
	text, err := os.ReadFile("../docs/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestMonitoringNamesOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	loadSpaceBundle(r)
	r.AwaitDrained()
	_, err := r.NC.RequestWithContext(r.Ctx(), "dag.events.sources", []byte(`{"sources":[{"bundle":"b","dictionary":"d","slot":"s"}]}`))
	require.NoError(t, err)
	_, page := r.Get("/metrics")
	require.True(t, json.Valid([]byte(readDoc(t, "monitoring/dashboard.json"))))
	for _, file := range []string{"monitoring/alerts.yml", "monitoring/dashboard.json", "runbook.md"} {
		names := regexp.MustCompile(`\b(rpdag|go|process)_[a-z_]+`).FindAllString(readDoc(t, file), -1)
		require.NotEmpty(t, names, file)
		for _, name := range names {
			// A problem's series exist only while it lasts.
			if strings.HasPrefix(name, "rpdag_problem_") {
				continue
			}
			require.True(t, strings.Contains(page, "\n"+name+" ") || strings.Contains(page, "\n"+name+"{"), "%s names %s", file, name)
		}
	}
}

func TestRunbookHasOneEntryAnAlert(t *testing.T) {
	t.Parallel()
	names := func(pattern, file string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(readDoc(t, file), -1) {
			found = append(found, match[1])
		}
		return found
	}
	alerts := names(`- alert: (\w+)`, "monitoring/alerts.yml")
	require.NotEmpty(t, alerts)
	require.Equal(t, alerts, names(`\| .(RpDag\w+). \|`, "runbook.md"))
}
