package integration

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestAnEventFiresOneTriggerOnceAndObeysTheLatestCommand(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddTrigger("paid", "order.paid.>")
	r.AddTrigger("returned", "order.returned.>")
	fired := make(chan string, 16)
	config := client.TriggerCacheConfig{Handler: func(f client.Firing) {
		fired <- fmt.Sprint(f.Trigger.ID, " ", f.Trigger.Script, " ", string(f.Event.Data))
	}}
	_, stopFirst := r.RunTriggerCache(testenv.Connect(t, r.NATSURL), config)
	_, stopSecond := r.RunTriggerCache(testenv.Connect(t, r.NATSURL), config)

	require.NoError(t, r.NC.Publish("order.paid.1", []byte("first")))
	require.Equal(t, "paid wf.js first", testenv.Receive(t, fired))
	r.MustCLI("triggers", "update", "paid", "--script", "new.js")
	require.NoError(t, r.NC.Publish("order.paid.2", []byte("second")))
	require.Equal(t, "paid new.js second", testenv.Receive(t, fired))
	switchTrigger(r, "paid", false)
	require.NoError(t, r.NC.Publish("order.paid.3", []byte("third")))
	stopFirst()
	stopSecond()
	require.Empty(t, fired)
}

// A severableDialer refuses to connect while it is down.
type severableDialer struct{ down atomic.Bool }

func (d *severableDialer) Dial(network, address string) (net.Conn, error) {
	if d.down.Load() {
		return nil, errors.New("the network is down")
	}
	return net.Dial(network, address)
}

func TestATriggerDisabledWhileTheRuntimeIsAwayFiresNothingAfterwards(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddTrigger("a", "order.>")
	var dialer severableDialer
	var fired atomic.Int64
	nc := testenv.Connect(t, r.NATSURL, nats.SetCustomDialer(&dialer))
	cache, stop := r.RunTriggerCache(nc, client.TriggerCacheConfig{Handler: func(client.Firing) { fired.Add(1) }})

	dialer.down.Store(true)
	require.NoError(t, nc.ForceReconnect())
	switchTrigger(r, "a", false)
	// This waits in the reconnect buffer, and so reaches the restored subscription before any fetch.
	require.NoError(t, nc.Publish("order.paid", nil))
	require.Len(t, cache.Set().Items, 1)
	dialer.down.Store(false)
	testenv.Eventually(t, func() error {
		if len(cache.Set().Items) > 0 {
			return errors.New("the trigger is still on")
		}
		return nil
	})
	stop()
	require.Zero(t, fired.Load())
}
