package recovery

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// replayPrefix starts the requestId of Replay's own announcements, which a later Replay passes over.
const replayPrefix = "rp-dag-replay-"

// Config is what Replay and Recover have in common.
type Config struct {
	Conn *nats.Conn
	// Domain is the streams' JetStream domain, or empty.
	Domain string
	// Since, unless zero, leaves out what is older.
	Since  time.Time
	DryRun bool
	// Timeout bounds each wait for NATS or a worker.
	Timeout time.Duration
	// Progress is told how far a stage has come. A total below zero is unknown.
	Progress func(stage string, done, total int)
}

// Announced counts keys and what became of them.
type Announced struct {
	DryRun bool `json:"dryRun"`
	// Keys were announced, or would be. A pack is one.
	Keys int `json:"keys"`
	// Committed and Failed count entries.
	Committed int `json:"committed"`
	Failed    int `json:"failed"`
	// Queued keys are in the stream, but no worker answered in time.
	Queued int `json:"queued"`
}

// A job is one run of Replay or Recover.
type job struct {
	Config
	js         jetstream.JetStream
	client     *client.Client
	partitions int
	announced  Announced
}

func newJob(ctx context.Context, config Config) (j *job, err error) {
	j = &job{Config: config, announced: Announced{DryRun: config.DryRun}}
	if j.js, err = bus.NewJetStream(config.Conn, config.Domain); err != nil {
		return nil, err
	}
	if j.client, err = client.NewWithDomain(config.Conn, config.Domain); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	owners, err := lease.All(ctx, j.js)
	if err != nil {
		return nil, err
	}
	if len(owners) == 0 {
		return nil, wire.Errorf(wire.Unavailable, "no worker has run on this NATS; start one with 'rp-dag serve', or name its NATS with --nats")
	}
	// The workers' own counts may differ, as they do while a partition is added.
	for partition, owner := range owners {
		j.partitions = max(j.partitions, partition+1, owner.Partitions)
	}
	return j, nil
}

// messageBytes bounds the text in one message, so that it fits even if JSON escapes every byte as six.
func (j *job) messageBytes() int { return int(j.Conn.MaxPayload()) / 8 }

// messagePacks bounds the packs in one message, so that its outcome comes in time.
const messagePacks = 64

// An announcer gathers one partition's keys into messages. It waits for each outcome, so that it
// cannot crowd live announcements out of the stream.
type announcer struct {
	*job
	subject, idPrefix string

	keys  []string
	bytes int
	// unanswered is set once a worker has not answered in time. Later messages are sent without waiting.
	unanswered bool
}

func (j *job) newAnnouncer(partition int, idPrefix string) *announcer {
	return &announcer{job: j, subject: wire.LogSubject(partition), idPrefix: idPrefix}
}

func (a *announcer) add(ctx context.Context, key string) error {
	a.keys, a.bytes = append(a.keys, key), a.bytes+len(key)
	if wire.IsPackKey(key) {
		a.bytes += a.messageBytes() / messagePacks
	}
	if a.bytes < a.messageBytes() {
		return nil
	}
	return a.flush(ctx)
}

func (a *announcer) flush(ctx context.Context) error {
	if len(a.keys) > 0 && !a.DryRun {
		if err := a.send(ctx); err != nil {
			return fmt.Errorf("announce keys: %w", err)
		}
	}
	a.announced.Keys += len(a.keys)
	a.keys, a.bytes = a.keys[:0], 0
	return ctx.Err()
}

func (a *announcer) send(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	message := wire.Announcement{Request: wire.Request{RequestID: a.idPrefix + rand.Text()}, Keys: a.keys}
	if a.unanswered {
		body, err := wire.Encode(message)
		if err == nil {
			_, err = a.js.Publish(ctx, a.subject, body)
		}
		a.announced.Queued += len(a.keys)
		return err
	}
	var outcome wire.CommitOutcome
	err := a.client.Submit(ctx, a.subject, &message, &outcome)
	if errors.Is(err, client.ErrQueued) {
		a.unanswered = true
		a.announced.Queued += len(a.keys)
		return nil
	}
	// The outcome counts a key that is named twice once.
	a.announced.Committed += outcome.Committed
	a.announced.Failed += outcome.FailedCount
	return err
}
