package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestFiringsOutliveTheLeaderOfTheirStream(t *testing.T) {
	t.Parallel()
	r, servers := rig.New(t, "--replicas", "3", "--firing-timeout", "5s"), testenv.StartNATSProcesses(t, 3)
	r.UseNATS(servers.URL)
	r.Start()
	rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"order"}, Replicas: 3}))
	r.AddDurable("free", "order", wire.Durability{})
	r.AddDurable("ordered", "order", wire.Durability{Concurrency: 1})
	r.AddDurable("captured", "signup", wire.Durability{})
	awaitThreeCopies(r, "ORDERS")
	awaitThreeCopies(r, wire.StreamEvents)
	leader := servers.Servers[awaitThreeCopies(r, wire.StreamFirings).Cluster.Leader]
	fired, _ := collectFirings(r)

	const each = 50
	var sent int
	order := func() {
		for range each {
			body := fmt.Sprint(sent)
			testenv.Eventually(t, func() error {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := r.JS.Publish(ctx, "order", []byte(body), jetstream.WithMsgID(body))
				return err
			})
			sent++
		}
	}
	ids, inOrder := map[string]string{}, 0
	awaitDistinct := func(count int) {
		for len(ids) < count {
			f := testenv.Receive(t, fired)
			name := f.Trigger.ID + " " + string(f.Event.Data)
			if first, repeated := ids[name]; repeated {
				require.Equal(t, first, f.ID, name)
			} else if f.Trigger.ID == "ordered" {
				require.Equal(t, fmt.Sprint(inOrder), string(f.Event.Data))
				inOrder++
			}
			ids[name] = f.ID
		}
	}
	emit(r, "signup", "before")
	order()
	awaitDistinct(each)
	leader.Kill()
	order()
	awaitDistinct(2*sent + 1)

	leader.Restart()
	awaitThreeCopies(r, wire.StreamEvents)
	emit(r, "signup", "after")
	order()
	awaitDistinct(2*sent + 2)
	r.AwaitFirings("", wire.FiringWaiting, 0)
	r.AwaitFirings("", wire.FiringDone, len(ids))
	require.Zero(t, r.Metric("rpdag_event_losses_total"))
}
