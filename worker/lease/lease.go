package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// Term is how long a successor waits for an owner that has fallen silent.
	Term = 5 * time.Second
	// margin ends the owner's own term early, so that a write under way finishes within it.
	margin       = time.Second
	renewEvery   = time.Second
	retryEvery   = 100 * time.Millisecond
	roundTimeout = 3 * time.Second
	// rereadTimeout is short because a cluster drops requests while it elects a leader. An owner whose
	// reads were much slower could not renew within its term anyway.
	rereadTimeout = time.Second
)

// ErrNotOwner is in every error that must stop the worker because the streams belong to another.
var ErrNotOwner = errors.New("this worker does not own the streams")

// Config says what to own.
type Config struct {
	Bus                   *bus.Bus
	Partition, Partitions int
	// Folder is the absolute path of the data folder, whose lock the process holds.
	Folder string
	// Stores is keyed by stream.
	Stores map[string]*store.DB
	Adopt  bool
	// AcceptLoss allows a rebuild from a stream that lacks some of its messages.
	AcceptLoss bool
	// Checkpoint, if set, gives the position of the checkpoint that a stream's store would start from, or
	// the zero position.
	Checkpoint func(ctx context.Context, stream string) (store.Position, error)
	Log        zerolog.Logger
}

// A Lease is one worker's hold on its partition.
type Lease struct {
	config Config
	health *health.Monitor
	self   Record
	won    chan struct{}
	held   atomic.Pointer[hold]

	location   string
	deployment atomic.Pointer[deployment]

	// Only Run uses these.
	answering *nats.Subscription
	// watched is the revision of another worker's record that was first seen at watchedAt.
	watched    uint64
	watchedAt  time.Time
	warnOfLoss sync.Once
}

// A hold is the right to write until a time. A reconnect ends it early: while the connection was down
// the worker answered no ping, so another may have taken it for dead and taken over.
type hold struct {
	until      time.Time
	reconnects uint64
}

// New returns a Lease that is not held until Run has won it. Config.Stores may be filled until then.
func New(config Config) *Lease {
	host, _ := os.Hostname()
	self := Record{Partition: config.Partition, Partitions: config.Partitions, Instance: rand.Text(), Host: host, Folder: config.Folder}
	return &Lease{
		config:   config,
		health:   health.NewMonitor(config.Log, "holding the lease"),
		self:     self,
		location: self.location(),
		won:      make(chan struct{}),
	}
}

// Won is closed once the worker is known to be the owner.
func (l *Lease) Won() <-chan struct{} { return l.won }

// Err says why the worker may not write just now, or is nil.
func (l *Lease) Err() error {
	if err := l.config.Bus.Err(); err != nil {
		return err
	}
	h := l.held.Load()
	if h != nil && time.Now().Before(h.until) && h.reconnects == l.config.Bus.Conn.Stats().Reconnects {
		return nil
	}
	if err := l.health.Err(); err != nil {
		return fmt.Errorf("lease: %w", l.config.Bus.Explain(err))
	}
	return errors.New("lease: not confirmed yet")
}

// Run wins the lease and keeps it until ctx ends, then releases it. It outlasts every outage, and
// fails only with ErrNotOwner or ErrIncomplete.
func (l *Lease) Run(ctx context.Context) error {
	reconnected := make(chan struct{}, 1)
	l.config.Bus.OnReconnect(func() {
		select {
		case reconnected <- struct{}{}:
		default:
		}
	})
	defer l.stopAnswering()
	defer l.held.Store(nil)
	for {
		err := l.round(ctx)
		if errors.Is(err, ErrNotOwner) || errors.Is(err, ErrIncomplete) {
			return err
		}
		pause := renewEvery
		if err != nil {
			pause = retryEvery
		}
		// The bus has logged a broken connection already.
		if ctx.Err() == nil && l.config.Bus.Err() == nil {
			l.health.Report(err)
		}
		select {
		case <-ctx.Done():
			l.release()
			return nil
		case <-reconnected:
		case <-time.After(pause):
		}
	}
}

// round reads before it writes, so it does not matter whether an unanswered write was applied.
func (l *Lease) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	next := &hold{until: time.Now().Add(Term - margin), reconnects: l.config.Bus.Conn.Stats().Reconnects}
	current, err := l.read(ctx)
	if err != nil {
		return err
	}
	first := !l.hasWon()
	switch {
	case current.Instance == l.self.Instance:
	case first:
		err = l.claim(ctx, current)
	default:
		err = l.defend(ctx, current)
	}
	if err == nil {
		err = l.write(ctx, current.revision)
	}
	if err != nil {
		return err
	}
	l.held.Store(next)
	if first {
		close(l.won)
	}
	return nil
}

func (l *Lease) hasWon() bool {
	select {
	case <-l.won:
		return true
	default:
		return false
	}
}

func (l *Lease) read(ctx context.Context) (Record, error) {
	if l.hasWon() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rereadTimeout)
		defer cancel()
	}
	stream, err := l.config.Bus.EnsureStream(ctx, Stream)
	if err != nil {
		return Record{}, err
	}
	return decode(stream.GetLastMsgForSubject(ctx, RecordSubject(l.config.Partition)))
}

func (l *Lease) write(ctx context.Context, revision uint64) error {
	for stream, db := range l.config.Stores {
		position, err := db.Position()
		id := db.ID()
		// For a store that cannot be read, the record keeps what was last known. A store that later takes
		// its place is judged by that.
		if err == nil && id != "" {
			l.self.Stores[stream] = StoreState{ID: id, Applied: position.Applied, Sequence: &position.Sequence}
		}
	}
	// The lease does not depend on a disk that may be full. The next renewal tries again.
	_ = l.saveDeployment()
	body, err := wire.Encode(l.self)
	if err != nil {
		return err
	}
	_, err = l.config.Bus.JetStream.Publish(ctx, RecordSubject(l.config.Partition), body, jetstream.WithExpectLastSequencePerSubject(revision))
	if err != nil {
		return fmt.Errorf("write the owner to %s: %w", StreamName, err)
	}
	return nil
}

// release spares a successor the wait. If it fails, the term runs out instead.
func (l *Lease) release() {
	l.held.Store(nil)
	if !l.hasWon() {
		return
	}
	l.self.Released = true
	ctx, cancel := context.WithTimeout(context.Background(), roundTimeout)
	defer cancel()
	// A renewal that was cut short may still land between the read and the write.
	_ = health.NewMonitor(zerolog.Nop(), "").Retry(ctx, func() error {
		if l.config.Bus.Err() != nil {
			return nil
		}
		current, err := l.read(ctx)
		if err != nil || current.Instance != l.self.Instance {
			return err
		}
		return l.write(ctx, current.revision)
	})
}

func (l *Lease) pingSubject() string { return pingPrefix + strconv.Itoa(l.config.Partition) }

func (l *Lease) answerPings() (err error) {
	instance, location := l.self.Instance, l.self.location()
	l.answering, err = l.config.Bus.Conn.Subscribe(l.pingSubject(), func(ping *nats.Msg) {
		if string(ping.Data) != instance {
			_ = ping.Respond([]byte(location))
		}
	})
	return err
}

func (l *Lease) stopAnswering() {
	if l.answering != nil {
		_ = l.answering.Unsubscribe()
		l.answering = nil
	}
}

// ping fails if another worker answers for the partition. It reports absent only if NATS says that
// nobody is subscribed. Mere silence proves nothing: the subscriber may be a frozen owner, a dead one
// whose connection lingers, or some other client with a wildcard.
func (l *Lease) ping(ctx context.Context, patience time.Duration) (absent bool, err error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := l.config.Bus.Conn.RequestWithContext(waiting, l.pingSubject(), []byte(l.self.Instance))
	switch {
	case err == nil:
		return false, fmt.Errorf("%w: their owner is running at %s; stop it first, and use --adopt if this store is to take its place",
			ErrNotOwner, wire.Clip(string(reply.Data), 512))
	case errors.Is(err, nats.ErrNoResponders):
		return true, nil
	case waiting.Err() != nil:
		return false, ctx.Err()
	}
	return false, err
}
