package integration

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

func TestAnEditSucceedsThoughItMayNotBeAnnounced(t *testing.T) {
	t.Parallel()
	n := testenv.StartNATS(t, func(o *server.Options) {
		denied := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{wire.SubjectTriggersChanged}}}
		o.Users = []*server.User{{Username: "worker", Password: "w", Permissions: denied}, {Username: "operator", Password: "o"}}
	})
	r := newRig(t)
	r.useNATS(strings.Replace(n.URL, "//", "//operator:o@", 1))
	announcements, err := r.nc.SubscribeSync(wire.SubjectTriggersChanged)
	require.NoError(t, err)
	r.natsURL = strings.Replace(n.URL, "//", "//worker:w@", 1)
	r.start()

	r.addTrigger("a", "t")
	r.addTrigger("b", "t")
	require.Equal(t, []string{"a", "b"}, idsOfTriggers(ask(r, wire.ActiveTriggers, wire.Empty{}).Items))
	heard, _, err := announcements.Pending()
	require.NoError(t, err)
	require.Zero(t, heard)
}

func TestAFetchOnTheStartAnnouncementIsAnswered(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.useNATS(testenv.StartNATS(t).URL)
	announcement := r.watchTriggerSubject(wire.SubjectTriggersChanged)
	r.launch()
	announcement()
	reply, err := r.nc.Request(wire.QueryPrefix+wire.ActiveTriggers.Name, nil, testenv.Patience)
	require.NoError(t, err)
	require.Equal(t, `{"items":[],"revision":0}`, string(reply.Data))
}

func TestTriggersAcrossANATSOutage(t *testing.T) {
	t.Parallel()
	n := testenv.StartNATS(t)
	r := newRig(t)
	r.useNATS(n.URL)
	r.start()
	r.addTrigger("a", "t")
	r.stop()
	n.Stop()

	r.launch()
	testenv.Eventually(t, func() error {
		status, body := r.get("/api/v1/listTriggers")
		if status != http.StatusOK {
			return fmt.Errorf("%d %s", status, body)
		}
		require.Equal(t, `["a",true]`, gjson.Get(body, "[items.0.id,stale]").Raw)
		return nil
	})
	n.Restart()
	r.awaitReady()
	require.False(t, r.storedTriggers().Stale)

	r.addTrigger("b", "t")
	announcement := r.watchTriggerSubject(wire.SubjectTriggersChanged)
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
	r := newRig(t)
	r.useNATS(testenv.StartNATS(t).URL)
	r.start()
	id := send(r, wire.CreateTrigger, wire.NewTrigger{Name: "A", Topic: "t", Script: "s"}).Trigger.ID
	// Enough to put the create and the disable in different transactions.
	for i := range 12 {
		r.publish("dag.triggers.update", fmt.Sprintf(`{"id":%q,"name":"%d"}%s`, id, i, strings.Repeat(" ", triggers.GroupBytes/2)))
	}
	r.switchTrigger(id, false)
	before := r.storedTriggers()
	r.stop()
	require.NoError(t, os.Remove(triggers.Format.Path(r.data)))
	announcement := r.watchTriggerSubject(wire.SubjectTriggersChanged)

	// The first attempt dies partway, and leaves a store in which the trigger is on.
	r.env = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/after-fsync@2"}
	r.launch("--adopt")
	require.Equal(t, -1, r.worker.Wait(t))
	r.env = nil
	r.launch("--adopt")
	testenv.Eventually(t, func() error {
		active, err := client.Ask(t.Context(), r.client, wire.ActiveTriggers, wire.Empty{})
		require.Empty(t, active.Items)
		return err
	})
	require.Equal(t, `{"revision":14}`, string(announcement().Data))
	require.Equal(t, before, r.storedTriggers(), "ids and times derive from the stream")
}

func TestTriggerCommandsKeepTheirOrderThroughACrash(t *testing.T) {
	t.Parallel()
	for _, boundary := range []string{"after-fetch", "after-fsync", "before-ack"} {
		t.Run(boundary, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.useNATS(testenv.StartNATS(t).URL)
			r.env = []string{"RPDAG_FAILPOINT=DAG_TRIGGERS/" + boundary + "@2"}
			r.start()
			// Sent once: a resend would be the second group, and bring the crash forward.
			r.publish("dag.triggers.create", `{"id":"kept","name":"0","topic":"t","script":"s"}`)
			r.awaitDrained()
			r.publish("dag.triggers.create", `{"id":"a","name":"1","topic":"t","script":"s"}`)
			r.publish("dag.triggers.update", `{"id":"a","name":"2"}`)
			r.publish("dag.triggers.delete", `{"id":"a"}`)
			require.Equal(t, -1, r.worker.Wait(t))
			r.env = nil
			r.start()
			list := r.storedTriggers()
			require.Equal(t, []string{"kept"}, idsOfTriggers(list.Items))
			require.EqualValues(t, 4, list.Revision)
			require.Zero(t, ask(r, wire.ListRejects, wire.Paging{}).TotalCount)
		})
	}
}

// drainTriggerBacklog has a worker apply commands that waited for it. The time includes its start.
func drainTriggerBacklog(t testing.TB, commands int) (took time.Duration, transactions int) {
	r := newRig(t)
	r.useNATS(testenv.StartNATS(t).URL)
	_, err := r.js.CreateStream(r.ctx(), bus.TriggerStream())
	require.NoError(t, err)
	for i := range commands {
		subject, body := nthTriggerCommand(i)
		_, err := r.js.PublishAsync(subject, []byte(body), jetstream.WithStallWait(testenv.Patience))
		require.NoError(t, err)
	}
	testenv.Receive(t, r.js.PublishAsyncComplete())
	announcement := r.watchTriggerSubject(wire.SubjectTriggersChanged)
	took = timed(func() {
		r.launch()
		require.Equal(t, fmt.Sprintf(`{"revision":%d}`, commands), string(announcement().Data))
	})
	r.stop()
	return took, r.checkTriggerStore()
}

// nthTriggerCommand creates a thousand triggers and then changes them in turn.
func nthTriggerCommand(n int) (subject, body string) {
	subject = wire.UpdateTrigger.Subject
	if n < 1000 {
		subject = wire.CreateTrigger.Subject
	}
	return subject, fmt.Sprintf(`{"requestId":"%x","id":"t%d","name":"Edit %d","topic":"order.%[2]d.>","script":"workflows/wf.js","params":{"n":%[3]d}}`,
		sha256.Sum224(fmt.Append(nil, n)), n%1000, n)
}

func TestABacklogOfTriggerCommandsDrainsInGroups(t *testing.T) {
	t.Parallel()
	_, transactions := drainTriggerBacklog(t, 2000)
	require.Less(t, transactions, 1000)
}
