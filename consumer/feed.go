// Package consumer is the one loop behind every stream. It fetches messages, lets a Feed prepare
// whatever is waiting as a group, applies that in one bbolt transaction together with the stream
// position, and only after the fsync publishes outcomes and acknowledges.
//
// The three steps overlap, each on its own goroutine, and none waits to fill a group. The stored
// position is the truth: after any interruption the JetStream consumer is put there again, so
// messages take effect once and in order without waiting for a redelivery.
//
// A panic in a feed stops that feed alone, at the message that causes it, until an operator skips it.
package consumer

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"
)

// A Message is one stream message.
type Message struct {
	Subject  string
	Header   nats.Header
	Data     []byte
	Sequence uint64
	// Time is when the stream stored the message. It is the same on every replay.
	Time time.Time
	// Repeat is true of a message that is applied already, and is back only because its after-commit step
	// may not have run. Only a feed with Config.RepeatUnsettled sees one.
	Repeat bool

	// delivery is nil for a message that was looked up in the stream.
	delivery jetstream.Msg
}

// A Feed turns messages into changes to its store.
type Feed interface {
	// Prepare does the work on a group that needs no transaction, and calls emit with batches that
	// together complete every message, in order. It runs while earlier batches are being applied, so
	// whatever depends on stored state must be decided in Apply.
	//
	// An error means a passing fault: Prepare is called again, without limit, on the messages that
	// are not yet complete. An error from emit must be returned. A feed whose Run is about to be
	// ended may complete nothing more.
	Prepare(ctx context.Context, group []*Message, emit func(Batch) error) error
}

// A Batch is the work of one transaction.
type Batch struct {
	// Completes is how many more of the group's messages this batch finishes. It is zero for the
	// first parts of a message that is too large for one transaction.
	Completes int
	// Apply changes the store and calls tx.Each once. If the transaction fails, the batch is thrown
	// away and its messages are prepared again, so memory may be changed only in tx.OnCommit, which
	// runs after the fsync and before the outcomes are published.
	Apply func(tx *Tx) error
	// Answer, if set, is given each outcome after the fsync, and may publish it later. It must not block.
	Answer func(outcome []byte, publish func())
	// After, if set, runs after the outcomes and before the acknowledgement. It is retried until it
	// succeeds, and must be safe to repeat.
	After func(ctx context.Context) error
}

// A Tx is the transaction of one Batch.
type Tx struct {
	*bolt.Tx

	config   *Config
	messages []*Message
	outcomes []outcome
	rejected int
}
