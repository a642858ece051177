// Package demo is a sample runtime for a small shop. It executes nothing: it plays believable runs
// through the public client, as a real runtime would record them.
package demo

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/internal/health"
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

// Start records a month of past runs and begins to play new ones.
func Start(ctx context.Context, c *client.Client, kv valkey.ClientOption) (*Runtime, error) {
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
	rt.playing.Go(func() { rt.sell(past.orders + 1) })
	if err := rt.recorder.Flush(ctx); err != nil {
		return nil, errors.Join(err, rt.Stop(ctx))
	}
	return rt, nil
}

// Stop ends the runs that are under way and flushes their entries.
func (rt *Runtime) Stop(ctx context.Context) error {
	rt.stop()
	rt.playing.Wait()
	return rt.recorder.Close(ctx)
}

func (rt *Runtime) pass(d time.Duration) error { return health.Pause(rt.ctx, d) }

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

func (rt *Runtime) sell(first int) {
	for number := first; rt.pass(2*time.Second) == nil; number++ {
		rt.playing.Go(func() { playOrder(rt.recorder, orderPaid, newOrder(number), rt.pass) })
	}
}
