package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	logStreamAge   = 48 * time.Hour
	logStreamBytes = 1 << 30
)

// LogStream declares the stream of one log partition.
func LogStream(partition int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        wire.LogStream(partition),
		Description: "rp-dag: keys of log entries that wait in Valkey",
		Subjects:    []string{wire.LogSubject(partition)},
		MaxAge:      logStreamAge,
		MaxBytes:    logStreamBytes,
	}
}

// TriggerStream declares the stream of trigger commands, which never expire.
func TriggerStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        wire.StreamTriggers,
		Description: "rp-dag: trigger commands",
		Subjects:    []string{"dag.triggers.create", "dag.triggers.update", "dag.triggers.delete"},
	}
}

// DictStream declares the stream of dictionary commands, which never expire.
func DictStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        wire.StreamDict,
		Description: "rp-dag: dictionary definitions and records",
		Subjects:    []string{"dag.dict.define", "dag.dict.records", "dag.dict.backfill", "dag.dict.drop"},
	}
}

// EnsureStream returns the declared stream, and creates it if it is absent. One that exists keeps
// whatever an operator has tuned on it.
func (b *Bus) EnsureStream(ctx context.Context, declared jetstream.StreamConfig) (jetstream.Stream, error) {
	if err := b.Err(); err != nil {
		return nil, err
	}
	stream, err := b.JetStream.Stream(ctx, declared.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		declared.Replicas = b.config.Replicas
		stream, err = b.JetStream.CreateStream(ctx, declared)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", declared.Name, err)
	}
	return stream, nil
}
