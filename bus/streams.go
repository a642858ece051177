package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
)

// LeaseStream holds the owner of each partition.
const LeaseStream = "DAG_OWNERS"

const (
	logStreamAge   = 48 * time.Hour
	logStreamBytes = 1 << 30

	// deletionTime is how long a stream that has vanished is left absent. The server forgets a stream
	// before it removes its folder, and one that is created in between loses the folder too.
	deletionTime = 2 * time.Second
)

var errJustDeleted = errors.New("it has been deleted, and is made again in a moment")

// LogStream declares the stream of one log partition.
func LogStream(partition int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        wire.LogStream(partition),
		Description: "rp-dag: keys of log entries that wait in Valkey, and erasures",
		Subjects:    []string{wire.LogSubject(partition), wire.EraseSubject(partition)},
		MaxAge:      logStreamAge,
		MaxBytes:    logStreamBytes,
	}
}

// OldRulesUntil is the metadata of the trigger stream that has the time, in Unix nanoseconds, of its last command
// that was applied by the rules of version 1.
const OldRulesUntil = "rp-dag.old-rules-until"

// TriggerStream declares the stream of trigger commands. They never expire, and under a bound it is the
// new ones that are refused.
func TriggerStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        wire.StreamTriggers,
		Description: "rp-dag: trigger commands",
		Subjects: []string{
			wire.CreateTrigger.Subject, wire.UpdateTrigger.Subject, wire.DeleteTrigger.Subject,
			wire.FireTrigger.Subject, wire.RetryFirings.Subject, wire.DiscardFirings.Subject, wire.EraseFirings.Subject,
			wire.ReleaseSubject.Subject,
		},
		Metadata: map[string]string{OldRulesUntil: "0"},
		Discard:  jetstream.DiscardNew,
	}
}

// DictStream declares the stream of dictionary commands. Only those that a checkpoint covers leave it.
func DictStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        wire.StreamDict,
		Description: "rp-dag: dictionary definitions and records",
		Subjects:    []string{"dag.dict.define", "dag.dict.records", "dag.dict.backfill", "dag.dict.drop", "dag.dict.revert"},
		Discard:     jetstream.DiscardNew,
	}
}

// EnsureStream returns the declared stream, and creates it if it is absent, but not just after it
// was deleted. A new one may get another MaxBytes than declared, to fit the account. One that exists
// keeps whatever an operator has tuned on it.
func (b *Bus) EnsureStream(ctx context.Context, declared jetstream.StreamConfig) (jetstream.Stream, error) {
	if err := b.Err(); err != nil {
		return nil, err
	}
	// This is read first, or a stream that another caller makes meanwhile would look deleted.
	_, seen := b.missedAt.Load(declared.Name)
	stream, err := b.JetStream.Stream(ctx, declared.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = errJustDeleted
		if !seen || b.missedLongEnough(declared.Name) {
			stream, err = b.createStream(ctx, declared)
		}
	}
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabled) {
		err = fmt.Errorf("%w (if JetStream is beyond a leaf node, --nats-domain must name its domain)", err)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", declared.Name, err)
	}
	b.missedAt.Store(declared.Name, time.Time{})
	return stream, nil
}

// missedLongEnough notes that a stream which was once seen is absent, and reports whether it has been for deletionTime.
func (b *Bus) missedLongEnough(name string) bool {
	b.missedAt.CompareAndSwap(name, time.Time{}, time.Now())
	missed, _ := b.missedAt.Load(name)
	since := missed.(time.Time)
	return !since.IsZero() && time.Since(since) >= deletionTime
}

// CompleteStream gives a stream that exists what an earlier version or start did not ask for: the declared
// subjects that it does not cover, and the configured number of copies if it has fewer. One that is declared to
// refuse messages when full is made to, if it has been given a bound. Nothing else is changed.
func (b *Bus) CompleteStream(ctx context.Context, declared jetstream.StreamConfig) error {
	defer b.lockStream(declared.Name)()
	stream, err := b.EnsureStream(ctx, declared)
	if err != nil {
		return err
	}
	tuned := stream.CachedInfo().Config
	missing := missingSubjects(tuned.Subjects, declared.Subjects)
	bounded := tuned.MaxBytes > 0 || tuned.MaxMsgs > 0
	wouldDrop := bounded && declared.Discard == jetstream.DiscardNew && tuned.Discard != jetstream.DiscardNew
	if len(missing) == 0 && tuned.Replicas >= b.config.Replicas && !wouldDrop {
		return nil
	}
	if wouldDrop {
		tuned.Discard = jetstream.DiscardNew
	}
	tuned.Subjects = append(tuned.Subjects, missing...)
	tuned.Replicas = max(tuned.Replicas, b.config.Replicas)
	if _, err := b.JetStream.UpdateStream(ctx, tuned); err != nil {
		return fmt.Errorf("stream %s needs the subjects %s, %d replicas and %s: %w",
			declared.Name, strings.Join(tuned.Subjects, ","), tuned.Replicas, tuned.Discard, b.Explain(err))
	}
	return nil
}

// EditStream changes a stream's settings as they are now, so it keeps whatever an operator has tuned.
func (b *Bus) EditStream(ctx context.Context, declared jetstream.StreamConfig, edit func(*jetstream.StreamConfig)) error {
	defer b.lockStream(declared.Name)()
	stream, err := b.EnsureStream(ctx, declared)
	if err != nil {
		return err
	}
	tuned := stream.CachedInfo().Config
	edit(&tuned)
	if _, err := b.JetStream.UpdateStream(ctx, tuned); err != nil {
		return fmt.Errorf("change the stream %s: %w", declared.Name, err)
	}
	return nil
}

// lockStream keeps two changes of one stream's settings from undoing each other.
func (b *Bus) lockStream(name string) (unlock func()) {
	lock, _ := b.editing.LoadOrStore(name, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	return lock.(*sync.Mutex).Unlock
}

// Replicas is the number of copies that the worker's streams should have at least.
func (b *Bus) Replicas() int { return b.config.Replicas }

// missingSubjects returns those of wanted that no subject in present covers, by name or by a wildcard.
func missingSubjects(present, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(subject string) bool {
		return slices.ContainsFunc(present, func(filter string) bool { return server.SubjectMatchesFilter(subject, filter) })
	})
}

// CheckLeader refuses the state of a stream that has no leader. Any of its replicas answers then, and one that is
// behind would make messages look lost, or hide an edit.
func CheckLeader(info *jetstream.StreamInfo) error {
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return fmt.Errorf("the stream %s has no leader", info.Config.Name)
	}
	return nil
}
