package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestARefusedSubscriptionCausesNoFlood(t *testing.T) {
	t.Parallel()
	n := testenv.StartNATS(t, func(o *server.Options) {
		deaf := &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{"dag.>"}}}
		o.Users = []*server.User{{Username: "u", Password: "p", Permissions: deaf}}
	})
	nc := testenv.Connect(t, n.URL, nats.UserInfo("u", "p"), nats.PermissionErrOnSubscribe(true),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(testenv.Patience))
	require.NoError(t, err)
	stream, err := js.CreateStream(t.Context(), bus.TriggerStream())
	require.NoError(t, err)
	c, err := client.New(nc)
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = client.Send(ctx, c, wire.DeleteTrigger, wire.TriggerDeletion{ID: "a"})
	require.Error(t, err)
	info, err := stream.Info(t.Context())
	require.NoError(t, err)
	require.LessOrEqual(t, info.State.Msgs, uint64(2))

	events, err := c.WatchRuns(t.Context())
	require.NoError(t, err)
	require.Zero(t, testenv.Receive(t, events), "the channel closes")
}
