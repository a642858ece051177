package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

func TestEventsAreReadFromAUsersStreamWhichStaysAsItIs(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			r := startOnOutsideNATS(t)
			orders := rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"order.>"}, Retention: retention}))
			before := orders.CachedInfo().Config
			r.Publish("order.paid", "too early")
			r.AddDurable("paid", "order.paid", wire.Durability{})
			r.Publish("order.paid", "1")
			r.Publish("order.sent", "too early")
			r.AddDurable("sent", "order.sent", wire.Durability{})
			r.Stop()
			r.Publish("order.other", "no trigger's")
			r.Publish("order.paid", "2")
			r.Start()
			fired, _ := collectFirings(r)
			expectBodies(t, fired, "1", "2")
			r.Publish("order.sent", "3")
			expectBodies(t, fired, "3")
			r.AwaitFirings("", "", 3)
			require.Equal(t, before, rig.Surely(orders.Info(r.Ctx())).Config)
			require.Empty(t, rig.Ask(r, wire.GetStatus, wire.Empty{}).Problems)
		})
	}
}

func TestCaptureAnswersNoRequestAndSparesAWorkQueue(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	jobs := rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"job.a.>"}, Retention: jetstream.WorkQueuePolicy}))
	refused := rig.Ask(r, wire.CheckCapture, wire.CaptureRequest{Topics: []string{"job.a.x", "job.*.x", "price"}}).Refused
	require.Len(t, refused, 2)
	require.Contains(t, refused[0].Reason, "work queue")
	require.Contains(t, refused[1].Reason, "only a part")
	r.AddDurable("job", "job.a.x", wire.Durability{})
	r.Publish("job.a.x", "the user's")
	require.Contains(t, r.AwaitTriggerProblem("trigger_refused").Cause, "work queue")

	r.AddDurable("price", "price", wire.Durability{})
	rig.Surely(r.NC.Subscribe("price", func(m *nats.Msg) {
		r.AwaitFirings("price", wire.FiringWaiting, 1)
		_ = m.Respond([]byte("42"))
	}))
	require.Equal(t, "42", string(rig.Surely(r.NC.Request("price", nil, testenv.Patience)).Data))
	state := rig.Surely(jobs.Info(r.Ctx())).State
	require.Equal(t, []int{1, 0}, []int{int(state.Msgs), state.Consumers})
}

func TestAUsersStreamTakesACapturedSubjectOver(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("paid", "order.paid.*", wire.Durability{})
	fired, _ := collectFirings(r)
	emit(r, "order.paid.1", "1")
	expectBodies(t, fired, "1")
	rig.Send(r, wire.ReleaseSubject, wire.SubjectRelease{Subject: "order.>"})
	emit(r, "order.paid.2", "in no stream")
	expectBodies(t, fired, "in no stream")
	emit(r, "order.paid.3", "just before")
	orders := rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"order.>"}}))
	expectBodies(t, fired, "just before")

	r.Poll(time.Millisecond, func() bool { return rig.Surely(orders.Info(r.Ctx())).State.Consumers > 0 })
	// Its outcome follows a later round than the one that ended the handover.
	r.AddDurable("other", "other", wire.Durability{})
	r.Publish("order.paid.4", "4")
	r.Publish("order.paid.5", "5")
	expectBodies(t, fired, "4", "5")
	r.AwaitFirings("paid", "", 5)
	require.Empty(t, rig.Ask(r, wire.GetStatus, wire.Empty{}).Problems)
}

func TestAStopInTheMiddleOfAHandoverIsAProblem(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("paid", "order.paid", wire.Durability{})
	rig.Send(r, wire.ReleaseSubject, wire.SubjectRelease{Subject: "order.>"})
	r.Stop()
	r.Start()
	require.Contains(t, r.AwaitTriggerProblem("events_missed").Cause, "released subject")
}

func TestEventsThatExpireUnreadAreAProblem(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "SHORT", Subjects: []string{"a"}, MaxMsgs: 2}))
	r.AddDurable("a", "a", wire.Durability{})
	r.Stop()
	for i := range 5 {
		r.Publish("a", fmt.Sprint(i))
	}
	r.Start()
	require.Contains(t, r.AwaitTriggerProblem("events_missed").Cause, "3 messages expired from the stream SHORT")
	r.AwaitFirings("a", wire.FiringWaiting, 2)
}

func TestEventsThatArePurgedUnreadAreAProblem(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	stream := rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "PURGED", Subjects: []string{"a"}}))
	r.AddDurable("a", "a", wire.Durability{})
	r.Publish("a", "read")
	r.AwaitFirings("a", wire.FiringWaiting, 1)
	r.Stop()
	r.Publish("a", "unread")
	require.NoError(t, stream.Purge(r.Ctx()))
	r.Start()
	require.Contains(t, r.AwaitTriggerProblem("events_missed").Cause, "PURGED")
}

func TestFiringsOutliveTheirStreamAndTheStore(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("a", "a", wire.Durability{})
	emit(r, "a", "1")
	rig.Send(r, wire.FireTrigger, wire.FireRequest{ID: "a", Data: []byte("2")})
	r.AwaitFirings("a", wire.FiringWaiting, 2)
	require.NoError(t, r.JS.DeleteStream(r.Ctx(), wire.StreamFirings))
	fired, stop := collectFirings(r)
	bodies := []string{string(testenv.Receive(t, fired).Event.Data), string(testenv.Receive(t, fired).Event.Data)}
	require.ElementsMatch(t, []string{"1", "2"}, bodies)
	stop()

	r.Stop()
	require.NoError(t, os.Remove(triggers.Format.Path(r.Data)))
	emit(r, "a", "3")
	r.Start("--adopt")
	emit(r, "a", "4")
	fired, _ = collectFirings(r)
	expectBodies(t, fired, "3", "4")
}

func TestARuntimeSaysWhatItHoldsAndWhatItMayNotHear(t *testing.T) {
	t.Parallel()
	n := testenv.StartNATS(t, func(o *server.Options) {
		narrow := &server.Permissions{
			Subscribe: &server.SubjectPermission{Deny: []string{"secret.>"}}, Publish: &server.SubjectPermission{Deny: []string{"$JS.>"}},
		}
		o.Users = []*server.User{{Username: "runtime", Password: "r", Permissions: narrow}, {Username: "worker", Password: "w"}}
	})
	r := rig.New(t)
	r.UseNATS(strings.Replace(n.URL, "//", "//worker:w@", 1))
	r.Start()
	r.AddTrigger("a", "secret.a")
	r.AddTrigger("b", "open")
	r.AddTrigger("c", "secret.c")
	r.AddDurable("d", "d", wire.Durability{})
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	c := rig.Surely(client.New(testenv.Connect(t, strings.Replace(n.URL, "//", "//runtime:r@", 1), quiet)))
	cache := c.NewTriggerCache(client.TriggerCacheConfig{Name: "shop", Handler: func(client.Firing) {}})
	go func() { _ = cache.Run(t.Context()) }()
	testenv.Eventually(t, func() error {
		var said []any
		for _, runtime := range rig.Ask(r, wire.ListRuntimes, wire.Paging{}).Items {
			said = append(said, runtime.Name, runtime.Revision)
			for _, failure := range runtime.Failures {
				said = append(said, failure.Trigger)
			}
		}
		if fmt.Sprint(said) != "[shop 4 a c d]" {
			return fmt.Errorf("%v", said)
		}
		return nil
	})
	require.Contains(t, r.AwaitTriggerProblem("runtime_cannot_listen").Cause, "secret.a")
}
