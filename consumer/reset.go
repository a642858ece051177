package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
)

// For minutes after a cluster has lost a server, it may still pick that one to lead a new consumer. The creation is
// then answered only when the others have held an election, which begins after 4 to 9 s. Starting over is usually
// quicker, but may be unlucky any number of times, so the last try waits the election out.
var replicatedCreationWaits = []time.Duration{electionPatience, electionPatience, electionPatience, electionTime}

// resetConsumer makes the worker's JetStream consumer anew, since one that exists cannot be moved.
func (c *Consumer) resetConsumer(
	ctx context.Context, stream jetstream.Stream, config jetstream.ConsumerConfig,
) (pull jetstream.Consumer, err error) {
	config.Durable = c.name()
	waits := []time.Duration{apiTimeout}
	if stream.CachedInfo().Config.Replicas > 1 {
		waits = replicatedCreationWaits
	}
	for _, wait := range waits {
		if err := c.deleteConsumer(ctx, stream, c.name()); err != nil {
			return nil, fmt.Errorf("reset the consumer: %w", err)
		}
		creation, cancel := context.WithTimeout(ctx, wait)
		pull, err = bus.PutConsumer(creation, stream, config)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("create the consumer: %w", err)
	}
	return pull, nil
}

// deleteConsumer returns nil once the consumer is known to be gone. Only a consumer's leader confirms its deletion,
// so one without a leader goes in silence, and a second request is told that it is not found.
func (c *Consumer) deleteConsumer(ctx context.Context, stream jetstream.Stream, name string) (err error) {
	for _, wait := range []time.Duration{electionPatience / 2, c.patience()} {
		deletion, cancel := context.WithTimeout(ctx, wait)
		err = stream.DeleteConsumer(deletion, name)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil
	}
	return err
}

// patience is how long to wait for the answer to one request while a session is opened.
func (c *Consumer) patience() time.Duration {
	if c.config.Conn.ConnectedClusterName() != "" && time.Since(c.sessionWantedAt) < electionTime {
		return electionPatience
	}
	return apiTimeout
}

// request makes one request to JetStream while a session is opened.
func request[T any](ctx context.Context, c *Consumer, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	return call(ctx)
}

// existingConsumer returns the worker's JetStream consumer as an earlier session left it.
func (c *Consumer) existingConsumer(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	return request(ctx, c, func(ctx context.Context) (jetstream.Consumer, error) { return stream.Consumer(ctx, c.name()) })
}
