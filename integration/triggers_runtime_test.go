package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// runTriggerCache runs a runtime's cache on nc. stop returns once it has handled what was published.
func (r *rig) runTriggerCache(nc *nats.Conn, config client.TriggerCacheConfig) (cache *client.TriggerCache, stop func()) {
	c, err := client.New(nc)
	require.NoError(r.t, err)
	config.FetchTimeout = testenv.Patience / 4
	cache = c.NewTriggerCache(config)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- cache.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		_ = r.nc.Flush()
		cancel()
		require.NoError(r.t, testenv.Receive(r.t, done))
	})
	r.t.Cleanup(stop)
	testenv.Receive(r.t, cache.Loaded())
	return cache, stop
}

func TestAnEventFiresOneTriggerOnceAndObeysTheLatestCommand(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.addTrigger("paid", "order.paid.>")
	r.addTrigger("returned", "order.returned.>")
	fired := make(chan string, 16)
	config := client.TriggerCacheConfig{Handler: func(f client.Firing) {
		fired <- fmt.Sprint(f.Trigger.ID, " ", f.Trigger.Script, " ", string(f.Event.Data))
	}}
	_, stopFirst := r.runTriggerCache(testenv.Connect(t, r.natsURL), config)
	_, stopSecond := r.runTriggerCache(testenv.Connect(t, r.natsURL), config)

	require.NoError(t, r.nc.Publish("order.paid.1", []byte("first")))
	require.Equal(t, "paid wf.js first", testenv.Receive(t, fired))
	r.mustCLI("triggers", "update", "paid", "--script", "new.js")
	require.NoError(t, r.nc.Publish("order.paid.2", []byte("second")))
	require.Equal(t, "paid new.js second", testenv.Receive(t, fired))
	r.switchTrigger("paid", false)
	require.NoError(t, r.nc.Publish("order.paid.3", []byte("third")))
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
	r := startRig(t)
	r.addTrigger("a", "order.>")
	var dialer severableDialer
	var fired atomic.Int64
	nc := testenv.Connect(t, r.natsURL, nats.SetCustomDialer(&dialer))
	cache, stop := r.runTriggerCache(nc, client.TriggerCacheConfig{Handler: func(client.Firing) { fired.Add(1) }})

	dialer.down.Store(true)
	require.NoError(t, nc.ForceReconnect())
	r.switchTrigger("a", false)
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
