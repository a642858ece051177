package firing

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
)

// settingsKey is the metadata in which a consumer has the settings that the worker asked for. Those in force may
// be lower, to fit an account.
const settingsKey = "rp-dag.settings"

type consumerState struct {
	settings string
	paused   bool
}

// listConsumers returns the worker's own consumers on DAG_FIRINGS.
func listConsumers(ctx context.Context, stream jetstream.Stream) (map[string]*jetstream.ConsumerInfo, error) {
	return bounded(ctx, func(ctx context.Context) (map[string]*jetstream.ConsumerInfo, error) {
		consumers := map[string]*jetstream.ConsumerInfo{}
		list := stream.ListConsumers(ctx)
		for info := range list.Info() {
			if info.Config.Metadata[settingsKey] != "" {
				consumers[info.Name] = info
			}
		}
		if err := list.Err(); err != nil {
			return nil, fmt.Errorf("list the consumers of %s: %w", wire.StreamFirings, err)
		}
		return consumers, nil
	})
}

// arrangeConsumers gives each durable trigger its consumer, and pauses those of triggers that are off or deleted.
// What NATS refuses for one trigger is entered in faults, and holds up no other.
func (e *Engine) arrangeConsumers(ctx context.Context, current *rules, faults map[string]string) error {
	stream, err := e.queuesStream(ctx)
	if err != nil {
		return err
	}
	// Someone may have deleted or paused one.
	if e.consumers == nil || stream.CachedInfo().State.Consumers < len(e.consumers) || time.Since(e.consumersListedAt) > time.Minute {
		listed, err := listConsumers(ctx, stream)
		if err != nil {
			return err
		}
		e.consumers, e.consumersListedAt = map[string]consumerState{}, time.Now()
		for name, info := range listed {
			e.consumers[name] = consumerState{info.Config.Metadata[settingsKey], info.Paused}
		}
	}
	for name := range e.consumers {
		if current.byQueue[name] == nil && current.whole {
			// The tracker removes it in a moment, or has done so.
			_ = e.setPaused(ctx, stream, name, true)
			delete(e.consumers, name)
		}
	}
	view := e.tracking.view.Load()
	for _, r := range current.all {
		if !r.current().Durable && view.queues[r.queue].waiting == 0 {
			continue
		}
		err := e.arrangeConsumer(ctx, stream, r)
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			faults[r.current().ID] = "NATS refuses its consumer: " + err.Error()
		} else if err != nil {
			e.consumers = nil
			return fmt.Errorf("the consumer of trigger %q: %w", r.current().ID, err)
		}
	}
	return nil
}

// queuesStream returns DAG_FIRINGS with its present state, after openQueues has checked it.
func (e *Engine) queuesStream(ctx context.Context) (jetstream.Stream, error) {
	if _, err := e.openQueues(ctx); err != nil {
		return nil, err
	}
	last := e.queue.last.Load()
	stream, err := e.stream(ctx, wire.StreamFirings)
	if err == nil && stream.CachedInfo().State.LastSeq < last {
		err = errors.New("it has lost firings")
	}
	if err != nil {
		e.queue.distrust()
		return nil, fmt.Errorf("stream %s: %w", wire.StreamFirings, err)
	}
	return stream, nil
}

func (e *Engine) arrangeConsumer(ctx context.Context, stream jetstream.Stream, r *rule) error {
	t := r.current()
	settings := fmt.Sprintf("concurrency %d, timeout %s", t.Concurrency, e.config.AckWait)
	state := e.consumers[r.queue]
	if state.settings != settings {
		_, err := bounded(ctx, func(ctx context.Context) (jetstream.Consumer, error) {
			return bus.PutConsumer(ctx, stream, jetstream.ConsumerConfig{
				Durable: r.queue, FilterSubject: queueSubject(r.queue), Metadata: map[string]string{settingsKey: settings},
				AckPolicy: jetstream.AckExplicitPolicy, AckWait: e.config.AckWait,
				MaxDeliver: maxDeliveries, MaxAckPending: t.Concurrency,
			})
		})
		if err != nil {
			return err
		}
		state.settings = settings
		e.consumers[r.queue] = state
	}
	if state.paused == !t.Enabled {
		return nil
	}
	if err := e.setPaused(ctx, stream, r.queue, !t.Enabled); err != nil {
		return err
	}
	e.consumers[r.queue] = consumerState{settings, !t.Enabled}
	return nil
}

// setPaused holds a queue's firings back even from a runtime that has not heard of the edit. NATS 2.10 cannot.
func (e *Engine) setPaused(ctx context.Context, stream jetstream.Stream, queue string, paused bool) error {
	if strings.HasPrefix(e.config.Bus.Conn.ConnectedServerVersion(), "2.10.") {
		return nil
	}
	_, err := bounded(ctx, func(ctx context.Context) (*jetstream.ConsumerPauseResponse, error) {
		if paused {
			return stream.PauseConsumer(ctx, queue, endOfTime)
		}
		return stream.ResumeConsumer(ctx, queue)
	})
	return err
}
