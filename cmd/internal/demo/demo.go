// Package demo is a sample runtime for a small shop. It executes nothing: it plays believable runs
// through the public client, as a real runtime would record them.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/retry"
)

// A Runtime plays the shop until it is stopped.
type Runtime struct {
	// FailedRun is a root run that failed two children deep, and LiveRun one that goes on for long.
	FailedRun, LiveRun string

	client   *client.Client
	recorder *client.Recorder
	playing  sync.WaitGroup
	ctx      context.Context
	stop     context.CancelFunc
}

// Start creates the shop's triggers, loads the sample dictionaries, records a month of past runs,
// and begins to sell.
func Start(ctx context.Context, nc *nats.Conn, kv valkey.ClientOption) (*Runtime, error) {
	c, err := client.New(nc)
	if err != nil {
		return nil, err
	}
	if err := createTriggers(ctx, c); err != nil {
		return nil, err
	}
	if err := loadDictionaries(ctx, c); err != nil {
		return nil, err
	}
	past, err := seedPast(ctx, c, kv)
	if err != nil {
		return nil, err
	}
	rt := &Runtime{FailedRun: past.failedRun, client: c}
	if rt.recorder, err = c.NewRecorder(client.RecorderConfig{Valkey: kv}); err != nil {
		return nil, err
	}
	rt.ctx, rt.stop = context.WithCancel(ctx)
	rt.LiveRun = rt.startLongRun()
	if err := errors.Join(rt.obeyTriggers(), rt.recorder.Flush(ctx)); err != nil {
		return nil, errors.Join(err, rt.Stop(ctx))
	}
	rt.playing.Go(func() { rt.sell(nc, past.orders+1) })
	return rt, nil
}

// Stop ends the runs that are under way and flushes their entries.
func (rt *Runtime) Stop(ctx context.Context) error {
	rt.stop()
	rt.playing.Wait()
	return rt.recorder.Close(ctx)
}

func (rt *Runtime) pass(d time.Duration) error { return retry.Pause(rt.ctx, d) }

// startLongRun starts a reconciliation, and another whenever one ends.
func (rt *Runtime) startLongRun() (id string) {
	const pages = 500
	f := begin(rt.recorder, scriptReconcile, client.RunOptions{Params: object{"pages": pages}}, pages, rt.pass)
	rt.playing.Go(func() {
		reconcile(f, pages)
		if f.run.Close(f.err); f.err == nil {
			rt.startLongRun()
		}
	})
	return f.run.ID()
}

// sell is the shop's front: it publishes events and knows nothing of triggers or runs.
func (rt *Runtime) sell(nc *nats.Conn, first int) {
	publish := func(what string, o order) {
		body, _ := json.Marshal(o)
		_ = nc.Publish("order."+what+"."+o.Country, body)
	}
	for number := first; ; number++ {
		publish("paid", newOrder(number))
		if returned(number) {
			publish("returned", newOrder(number-returnDelay))
		}
		if rt.pass(2*time.Second) != nil {
			return
		}
	}
}
