package integration

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

func TestAnEditSucceedsThoughItMayNotBeAnnounced(t *testing.T) {
	t.Parallel()
	n := testenv.StartNATS(t, func(o *server.Options) {
		denied := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{wire.SubjectTriggersChanged}}}
		o.Users = []*server.User{{Username: "worker", Password: "w", Permissions: denied}, {Username: "operator", Password: "o"}}
	})
	r := rig.New(t)
	r.UseNATS(strings.Replace(n.URL, "//", "//operator:o@", 1))
	announcements, err := r.NC.SubscribeSync(wire.SubjectTriggersChanged)
	require.NoError(t, err)
	r.NATSURL = strings.Replace(n.URL, "//", "//worker:w@", 1)
	r.Start()

	r.AddTrigger("a", "t")
	r.AddTrigger("b", "t")
	require.Equal(t, []string{"a", "b"}, idsOfTriggers(rig.Ask(r, wire.ActiveTriggers, wire.Empty{}).Items))
	heard, _, err := announcements.Pending()
	require.NoError(t, err)
	require.Zero(t, heard)
}

func TestAFetchOnTheStartAnnouncementIsAnswered(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	announcement := r.WatchTriggerSubject(wire.SubjectTriggersChanged)
	r.Launch()
	announcement()
	reply, err := r.NC.Request(wire.QueryPrefix+wire.ActiveTriggers.Name, nil, testenv.Patience)
	require.NoError(t, err)
	require.Equal(t, `[[],[],0]`, gjson.GetBytes(reply.Data, "[items,durable,revision]").Raw)
}

func TestTriggersAcrossANATSOutage(t *testing.T) {
	t.Parallel()
	n := testenv.StartNATS(t)
	r := rig.New(t)
	r.UseNATS(n.URL)
	r.Start()
	r.AddTrigger("a", "t")
	r.Stop()
	n.Stop()

	r.Launch()
	testenv.Eventually(t, func() error {
		status, body := r.Get("/api/v1/listTriggers")
		if status != http.StatusOK {
			return fmt.Errorf("%d %s", status, body)
		}
		require.Equal(t, `["a",true]`, gjson.Get(body, "[items.0.id,stale]").Raw)
		return nil
	})
	n.Restart()
	r.AwaitReady()
	require.False(t, r.StoredTriggers().Stale)

	r.AddTrigger("b", "t")
	announcement := r.WatchTriggerSubject(wire.SubjectTriggersChanged)
	connections, err := n.Server.Connz(nil)
	require.NoError(t, err)
	for _, c := range connections.Conns {
		if c.Name == "rp-dag" {
			require.NoError(t, n.Server.DisconnectClientByID(c.Cid))
		}
	}
	require.Equal(t, `{"revision":2}`, string(announcement().Data), "announced again after a reconnect")
}

func TestARebuildNeverShowsATriggerThatWasSwitchedOff(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	id := rig.Send(r, wire.CreateTrigger, wire.NewTrigger{Name: "A", Topic: "t", Script: "s"}).Trigger.ID
	// Enough to put the create and the disable in different transactions.
	for i := range 12 {
		r.Publish("dag.triggers.update", fmt.Sprintf(`{"id":%q,"name":"%d"}%s`, id, i, strings.Repeat(" ", triggers.GroupBytes/2)))
	}
	switchTrigger(r, id, false)
	before := r.StoredTriggers()
	r.Stop()
	require.NoError(t, os.Remove(triggers.Format.Path(r.Data)))
	announcement := r.WatchTriggerSubject(wire.SubjectTriggersChanged)

	// The first attempt dies partway, and leaves a store in which the trigger is on.
	r.Env = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/after-fsync@2"}
	r.Launch("--adopt")
	require.Equal(t, -1, r.Worker.Wait(t))
	r.Env = nil
	r.Launch("--adopt")
	testenv.Eventually(t, func() error {
		active, err := client.Ask(t.Context(), r.Client, wire.ActiveTriggers, wire.Empty{})
		require.Empty(t, active.Items)
		return err
	})
	require.Equal(t, `{"revision":14}`, string(announcement().Data))
	require.Equal(t, before, r.StoredTriggers(), "ids and times derive from the stream")
}

func TestTriggerCommandsKeepTheirOrderThroughACrash(t *testing.T) {
	t.Parallel()
	for _, boundary := range []string{"after-fetch", "after-fsync", "before-ack"} {
		t.Run(boundary, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.UseNATS(testenv.StartNATS(t).URL)
			r.Env = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/" + boundary + "@2"}
			r.Start()
			// Sent once: a resend would be the second group, and bring the crash forward.
			r.Publish("dag.triggers.create", `{"id":"kept","name":"0","topic":"t","script":"s"}`)
			r.AwaitDrained()
			r.Publish("dag.triggers.create", `{"id":"a","name":"1","topic":"t","script":"s"}`)
			r.Publish("dag.triggers.update", `{"id":"a","name":"2"}`)
			r.Publish("dag.triggers.delete", `{"id":"a"}`)
			require.Equal(t, -1, r.Worker.Wait(t))
			r.Env = nil
			r.Start()
			list := r.StoredTriggers()
			require.Equal(t, []string{"kept"}, idsOfTriggers(list.Items))
			require.EqualValues(t, 4, list.Revision)
			require.Zero(t, rig.Ask(r, wire.ListRejects, wire.Paging{}).TotalCount)
		})
	}
}

func TestABacklogOfTriggerCommandsDrainsInGroups(t *testing.T) {
	t.Parallel()
	_, transactions := rig.DrainTriggerBacklog(t, 2000)
	require.Less(t, transactions, 1000)
}
