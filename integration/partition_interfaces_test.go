package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestAnyPartitionServesTriggersAndDictionaries(t *testing.T) {
	t.Parallel()
	base := onOwnNATS(t)
	f := rig.Fleet{base.Rival(), base.Rival()}
	f[0].Env = []string{`WORKFLOWS=[{"name":"invoice","script":"wf-invoice.js"}]`}
	f[0].Start(rig.PartitionFlags(0, 2)...)
	f[1].Start(rig.PartitionFlags(1, 2)...)

	routes := func(r *rig.Rig) (names []string) {
		_, document := r.Get("/api/v1/openapi.json")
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
		awaitAnswer(f[1], edit[0], edit[1], http.StatusOK, `"ok":true`)
	}
	awaitAnswer(f[1], "projectionStatus", ``, http.StatusOK, `"dirty":0`)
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
		require.Contains(t, f.ExpectSame(f[0], asked.name, asked.body), asked.want)
	}
	f[1].AwaitPage("/triggers", "Paid orders")
	f[1].AwaitPage("/dictionaries", "craft")

	// While partition 0 is down an edit waits in the stream, and the others say what is missing.
	f[0].Worker.Kill()
	awaitAnswer(f[1], "activeTriggers", ``, http.StatusServiceUnavailable, "partition 0 does not answer")
	awaitAnswer(f[1], "updateTrigger", `{"id":"paid","name":"Renamed"}`, http.StatusAccepted, "queued")
	f[1].AwaitPage("/", "partition 0 does not answer")
	f[0].Start(rig.PartitionFlags(0, 2)...)
	awaitAnswer(f[1], "activeTriggers", ``, http.StatusOK, "Renamed")
}

func TestOutboxOfAnotherPartitionOutlastsNATS(t *testing.T) {
	t.Parallel()
	base, server := rig.New(t), testenv.StartNATS(t)
	base.UseNATS(server.URL)
	f := rig.StartFleet(base, 2)
	server.Stop()
	f[1].AwaitUnready("nats")
	awaitAnswer(f[1], "createTrigger", `{"name":"Queued","topic":"a.b","script":"w.js"}`, http.StatusAccepted, "queued")
	awaitAnswer(f[1], "stats", ``, http.StatusServiceUnavailable, "partition 0 cannot be asked")
	server.Restart()
	awaitAnswer(f[1], "listTriggers", ``, http.StatusOK, `"totalCount":1`)
}

func TestLiveViewsSeeEveryPartition(t *testing.T) {
	t.Parallel()
	f := rig.StartFleet(onOwnNATS(t), 2)
	events, err := f[0].Client.WatchRuns(f[0].Ctx())
	require.NoError(t, err)
	for n := range f {
		id, watcher := fmt.Sprint("run-on-", n), f[1-n]
		live := func() string { return watcher.Fetch(http.MethodGet, "/runs", "", "X-Live", "1").Body }
		require.NotContains(t, live(), id)
		f[0].CommitTo(n, rig.DoneRun(id))
		require.Equal(t, []string{id}, (<-events).IDs)
		testenv.Eventually(t, func() error {
			if page := live(); !strings.Contains(page, id) {
				return fmt.Errorf("the live view lacks %s:\n%s", id, page)
			}
			return nil
		})
		watcher.AwaitPage("/run?id="+id, "w.js")
		watcher.AwaitPage("/api/v1/export?id="+id, "w.js")
	}
}
