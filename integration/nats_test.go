package integration

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// useEveryFeed sends a message to each stream, and replays the log's.
func useEveryFeed(t *testing.T, r *rig.Rig) {
	r.AddTrigger("t", "order.paid")
	loadSpace(r)
	require.Equal(t, 1, r.Announce(r.Set(rig.DoneRun("run"))...).Committed)
	require.Equal(t, 1, runReplay(r, "--since", "1h").Announcements)
	r.AwaitDrained()
}

func TestNATSWithTheLimitsOfAHostedAccount(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t, testenv.Hosted(t)).URL)
	r.Start()
	useEveryFeed(t, r)
	for _, s := range rig.Ask(r, wire.GetStatus, wire.Empty{}).Streams {
		require.GreaterOrEqual(t, s.MaxBytes, int64(16<<20), s.Name)
	}
}

func TestNATSBeyondALeafNode(t *testing.T) {
	t.Parallel()
	hub, leaf := testenv.StartLeaf(t, "hub")
	link := testenv.LeafLink(t, hub)
	r := rig.New(t)
	r.UseNATS(leaf.URL)
	r.Launch()
	r.AwaitUnready("--nats-domain")
	r.Stop()

	r.Env = []string{"RPDAG_NATS_DOMAIN=hub"}
	r.Start()
	useEveryFeed(t, r)
	large := `{"bundle":"space","dictionary":"nowhere","padding":"` + strings.Repeat("x", 900_000) + `"}`
	r.Publish(wire.ChangeRecords.Subject, large)
	r.AwaitDrained()
	r.Stop()
	r.Publish(wire.ChangeRecords.Subject, large)
	r.Start()
	r.AwaitDrained()
	require.Equal(t, link, testenv.LeafLink(t, hub))
}

func TestNATSOfTheComposeFileSyncsEveryMessage(t *testing.T) {
	require.True(t, rig.Surely(server.ProcessConfigFile("../docs/deploy/nats.conf")).SyncAlways)
	compose := string(rig.Surely(os.ReadFile("../docs/deploy/compose.yaml")))
	require.Contains(t, compose, "./nats.conf:/etc/nats/rp-dag.conf")
	require.Contains(t, compose, "--config, /etc/nats/rp-dag.conf")
}

func queueTriggers(r *rig.Rig, count int) {
	for i := 1; i <= count; i++ {
		r.Publish(wire.CreateTrigger.Subject, fmt.Sprintf(`{"id":"t%d","name":"n","topic":"a","script":"w.js"}`, i))
	}
}

func TestSkipLetsAFeedThatPanickedGoOn(t *testing.T) {
	t.Parallel()
	for name, skip := range map[string]func(*rig.Rig){
		"cli": func(r *rig.Rig) { r.MustCLI("skip", "DAG_TRIGGERS", "3") },
		"http": func(r *rig.Rig) {
			require.Equal(t, http.StatusConflict, r.PostAPI("admin/skip", `{"stream":"DAG_TRIGGERS","sequence":4}`).Status)
			require.Equal(t, http.StatusOK, r.PostAPI("admin/skip", `{"stream":"DAG_TRIGGERS","sequence":3}`).Status)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t)
			r.Env, r.ExpectPanic = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/panic@3"}, true
			r.Start()
			require.Contains(t, r.CLI("skip", "DAG_TRIGGERS", "3").Stderr, "no running worker has stopped")
			queueTriggers(r, 5)
			testenv.Eventually(t, func() error {
				if out := r.CLI("status"); out.Code != 1 || !strings.Contains(out.Stdout, "stopped at message 3") {
					return fmt.Errorf("%+v", out)
				}
				return nil
			})
			require.Contains(t, r.CLI("status").Stdout, "rp-dag skip DAG_TRIGGERS 3")
			r.AwaitReadyz()
			require.Equal(t, 1, r.Announce(r.Set(rig.DoneRun("run"))...).Committed)

			skip(r)
			r.AwaitDrained()
			require.Equal(t, 4, rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{}).TotalCount)
			require.Contains(t, r.MustCLI("rejects"), "skipped")
		})
	}
}

func TestSkipEndsACrashAtEachStart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	r.Stop()
	queueTriggers(r, 9)
	r.Env = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/crash@5"}
	for starts := 1; !strings.Contains(r.Worker.Output(), `"sequence":5,"subject":"dag.triggers.create"`); starts++ {
		require.LessOrEqual(t, starts, 3, r.Worker.Output())
		r.Launch()
		require.NotZero(t, r.Worker.Wait(t))
	}
	r.MustCLI("skip", "DAG_TRIGGERS", "5", "--data", r.Data)
	r.Start()
	r.AwaitDrained()
	require.Equal(t, 8, rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{}).TotalCount)
}
