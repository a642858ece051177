package rig

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

// DrainTriggerBacklog has a worker apply commands that waited for it. The time includes its start.
func DrainTriggerBacklog(t testing.TB, commands int) (took time.Duration, transactions int) {
	r := New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	_, err := r.JS.CreateStream(r.Ctx(), bus.TriggerStream())
	require.NoError(t, err)
	for i := range commands {
		subject, body := NthTriggerCommand(i)
		_, err := r.JS.PublishAsync(subject, []byte(body), jetstream.WithStallWait(testenv.Patience))
		require.NoError(t, err)
	}
	testenv.Receive(t, r.JS.PublishAsyncComplete())
	announcement := r.WatchTriggerSubject(wire.SubjectTriggersChanged)
	took = Timed(func() {
		r.Launch()
		require.Equal(t, fmt.Sprintf(`{"revision":%d}`, commands), string(announcement().Data))
	})
	r.Stop()
	return took, r.CheckTriggerStore()
}

// NthTriggerCommand creates a thousand triggers and then changes them in turn.
func NthTriggerCommand(n int) (subject, body string) {
	subject = wire.UpdateTrigger.Subject
	if n < 1000 {
		subject = wire.CreateTrigger.Subject
	}
	return subject, fmt.Sprintf(`{"requestId":"%x","id":"t%d","name":"Edit %d","topic":"order.%[2]d.>","script":"workflows/wf.js","params":{"n":%[3]d}}`,
		sha256.Sum224(fmt.Append(nil, n)), n%1000, n)
}

// RunTriggerCache runs a runtime's cache on nc. stop returns once it has handled what was published.
func (r *Rig) RunTriggerCache(nc *nats.Conn, config client.TriggerCacheConfig) (cache *client.TriggerCache, stop func()) {
	c, err := client.New(nc)
	require.NoError(r.T, err)
	config.FetchTimeout = testenv.Patience / 4
	cache = c.NewTriggerCache(config)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- cache.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		if r.NC.IsConnected() {
			_ = r.NC.Flush()
		}
		cancel()
		require.NoError(r.T, testenv.Receive(r.T, done))
	})
	r.T.Cleanup(stop)
	testenv.Receive(r.T, cache.Loaded())
	return cache, stop
}

func (r *Rig) AddTrigger(id, topic string) wire.Trigger {
	r.T.Helper()
	return Send(r, wire.CreateTrigger, wire.NewTrigger{ID: id, Name: "Trigger " + id, Topic: topic, Script: "wf.js"}).Trigger
}

func (r *Rig) StoredTriggers() wire.TriggerList {
	r.T.Helper()
	var list wire.TriggerList
	testenv.Eventually(r.T, func() (err error) {
		list, err = r.Client.Triggers(r.Ctx(), nil)
		return err
	})
	return list
}

// WatchTriggerSubject subscribes, and returns a function that waits for the next message.
func (r *Rig) WatchTriggerSubject(subject string) (next func() *nats.Msg) {
	sub, err := r.NC.SubscribeSync(subject)
	require.NoError(r.T, err)
	require.NoError(r.T, r.NC.FlushTimeout(testenv.Patience))
	return func() *nats.Msg {
		r.T.Helper()
		msg, err := sub.NextMsg(testenv.Patience)
		require.NoError(r.T, err)
		return msg
	}
}

// CheckTriggerStore verifies the file of a worker that has stopped, and counts its transactions.
func (r *Rig) CheckTriggerStore() (transactions int) {
	r.T.Helper()
	db, err := store.Open(r.Data, triggers.Format)
	require.NoError(r.T, err)
	require.NoError(r.T, db.View(func(tx *bolt.Tx) error {
		transactions = tx.ID()
		return triggers.Check(tx)
	}))
	require.NoError(r.T, db.Close())
	return transactions
}
