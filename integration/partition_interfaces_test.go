package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestAnyPartitionServesTriggersAndDictionaries(t *testing.T) {
	t.Parallel()
	base := onOwnNATS(t)
	f := fleet{base.rival(), base.rival()}
	f[0].env = []string{`WORKFLOWS=[{"name":"invoice","script":"wf-invoice.js"}]`}
	f[0].start(partitionFlags(0, 2)...)
	f[1].start(partitionFlags(1, 2)...)

	routes := func(r *rig) (names []string) {
		_, document := r.get("/api/v1/openapi.json")
		for _, path := range gjson.Get(document, "paths.@keys").Array() {
			names = append(names, path.Str)
		}
		return names
	}
	require.Contains(t, routes(f[0]), "/api/v1/listRecords")
	require.ElementsMatch(t, routes(f[0]), routes(f[1]), "partition 1 has to borrow each query and command of partition 0")

	for _, edit := range [][2]string{
		{"createTrigger", `{"id":"paid","name":"Paid orders","topic":"order.paid.>","script":"wf-invoice.js"}`},
		{"defineDictionary", `{"bundle":"space","name":"craft","projection":true,"locales":["en"]}`},
		{"changeRecords", `{"bundle":"space","dictionary":"craft","changes":[{"key":"ISS","data":{"mass":9007199254740993}}]}`},
	} {
		f[1].awaitAnswer(edit[0], edit[1], http.StatusOK, `"ok":true`)
	}
	f[1].awaitAnswer("projectionStatus", ``, http.StatusOK, `"dirty":0`)
	const craft = `"bundle":"space","dictionary":"craft"`
	for _, asked := range []struct{ name, body, want string }{
		{"listAvailableWorkflows", ``, "wf-invoice.js"},
		{"listTriggers", ``, "Paid orders"},
		{"activeTriggers", ``, "Paid orders"},
		{"matchTriggers", `{"topic":"order.paid.42"}`, "Paid orders"},
		{"triggerHistory", `{"id":"paid"}`, "Paid orders"},
		{"listDictionaries", ``, "craft"},
		{"listRecords", "{" + craft + "}", "9007199254740993"},
		{"listRecords", `{"bundle":"space","dictionary":"none"}`, "not_found"},
		{"listMisses", "{" + craft + "}", `"totalCount":0`},
		{wire.VerifyDictionary.Name, "{" + craft + "}", `"checked":1`},
	} {
		require.Contains(t, f.expectSame(f[0], asked.name, asked.body), asked.want)
	}
	f[1].awaitPage("/triggers", "Paid orders")
	f[1].awaitPage("/dictionaries", "craft")

	// While partition 0 is down an edit waits in the stream, and the others say what is missing.
	f[0].worker.Kill()
	f[1].awaitAnswer("activeTriggers", ``, http.StatusServiceUnavailable, "partition 0 does not answer")
	f[1].awaitAnswer("updateTrigger", `{"id":"paid","name":"Renamed"}`, http.StatusAccepted, "queued")
	f[1].awaitPage("/", "partition 0 does not answer")
	f[0].start(partitionFlags(0, 2)...)
	f[1].awaitAnswer("activeTriggers", ``, http.StatusOK, "Renamed")
}

func TestOutboxOfAnotherPartitionOutlastsNATS(t *testing.T) {
	t.Parallel()
	base, server := newRig(t), testenv.StartNATS(t)
	base.useNATS(server.URL)
	f := startFleet(base, 2)
	server.Stop()
	f[1].awaitUnready("nats")
	f[1].awaitAnswer("createTrigger", `{"name":"Queued","topic":"a.b","script":"w.js"}`, http.StatusAccepted, "queued")
	f[1].awaitAnswer("stats", ``, http.StatusServiceUnavailable, "partition 0 cannot be asked")
	server.Restart()
	f[1].awaitAnswer("listTriggers", ``, http.StatusOK, `"totalCount":1`)
}

func TestLiveViewsSeeEveryPartition(t *testing.T) {
	t.Parallel()
	f := startFleet(onOwnNATS(t), 2)
	events, err := f[0].client.WatchRuns(f[0].ctx())
	require.NoError(t, err)
	for n := range f {
		id, watcher := fmt.Sprint("run-on-", n), f[1-n]
		live := func() string { return watcher.fetch(http.MethodGet, "/runs", "", "X-Live", "1").body }
		require.NotContains(t, live(), id)
		f[0].commitTo(n, doneRun(id))
		require.Equal(t, []string{id}, (<-events).IDs)
		testenv.Eventually(t, func() error {
			if page := live(); !strings.Contains(page, id) {
				return fmt.Errorf("the live view lacks %s:\n%s", id, page)
			}
			return nil
		})
		watcher.awaitPage("/run?id="+id, "w.js")
		watcher.awaitPage("/api/v1/export?id="+id, "w.js")
	}
}
