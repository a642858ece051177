// Package outbox puts the commands that arrive over HTTP on their streams. A trigger edit is first
// written to disk, and one sender publishes the edits in that order, so neither a bus outage nor a
// crash fails or reorders one.
package outbox

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Past either limit an edit is refused.
const (
	MaxEdits = 1000
	MaxBytes = 16 << 20
)

const (
	// patience is how long an edit waits for its outcome on a bus that seems to be up, but may be frozen.
	patience = 4 * time.Second
	// shownRefusals is how many of the edits that were refused after their 202 are listed.
	shownRefusals = 20
)

var editsBucket = []byte("edits")

// Format is the outbox's file: edits in the order of their arrival.
var Format = store.Format{
	Name: "outbox", Version: 2, Buckets: [][]byte{editsBucket},
	Migrations: []store.Migration{{From: 1, Run: addChecksums}},
	Describe: func(_ *bolt.Tx, _, key []byte) string {
		return fmt.Sprintf("queued trigger edit number %d", binary.BigEndian.Uint64(key))
	},
}

func addChecksums(m *store.Migrator) error {
	return m.Copy(editsBucket, func(key, value []byte) ([]byte, []byte, error) {
		if err := json.Unmarshal(value, &Command{}); err != nil {
			return nil, nil, m.Skip("a queued trigger edit", err)
		}
		return key, value, nil
	})
}

// Config is what an Outbox needs.
type Config struct {
	DB     *store.DB
	Client *client.Client
	// BusErr says why the bus is known to be down, or is nil.
	BusErr func() error
	// MaxMessage is the size of the largest body that the bus takes.
	MaxMessage func() int
	// Validate makes the checks on a trigger edit that need no stored state.
	Validate func(subject string, body []byte) error
	// Mask hides secrets in the edits that Contents shows.
	Mask *mask.Masker
	Log  zerolog.Logger
}

// An Outbox is safe for concurrent use. Edits leave it only while Run runs.
type Outbox struct {
	Config
	health *health.Monitor
	wake   chan struct{}

	mu    sync.Mutex
	edits []*edit // as on disk
	bytes int
}

type edit struct {
	Command
	key []byte
	// unattended is set once a caller has been told "queued", and so will not hear of a refusal.
	unattended bool

	sent    chan struct{}
	outcome json.RawMessage
	err     error
}

// New takes up the edits that an earlier process left in the file. A damaged one stays there unsent, and
// the store reports it. If the store has failed, trigger edits are refused and other commands still work.
func New(config Config) (*Outbox, error) {
	o := &Outbox{Config: config, health: health.NewMonitor(config.Log, "sending queued trigger edits"), wake: make(chan struct{}, 1)}
	if o.DB.Err() != nil {
		return o, nil
	}
	return o, o.DB.View(func(tx *bolt.Tx) error {
		c := store.BucketOf(tx, editsBucket).TolerantCursor()
		for key, value := c.First(); key != nil; key, value = c.Next() {
			if value == nil {
				continue
			}
			e := &edit{key: slices.Clone(key), unattended: true, sent: make(chan struct{})}
			if err := json.Unmarshal(value, &e.Command); err != nil {
				return err
			}
			o.push(e)
		}
		return nil
	})
}

// Submit carries out a command through its stream and returns the outcome. The error is a *Queued if
// the command is safe but unanswered, and otherwise says why it was refused.
func (o *Outbox) Submit(ctx context.Context, subject string, body []byte) (json.RawMessage, error) {
	c, err := newCommand(subject, body)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(bus.TriggerStream().Subjects, subject) {
		return o.send(ctx, c, o.Client.SubmitOnce)
	}
	if limit := o.MaxMessage(); len(c.Body) > limit {
		return nil, wire.Errorf(wire.TooLarge, "the edit has %d bytes and a message may have %d", len(c.Body), limit)
	}
	if err := o.Validate(subject, c.Body); err != nil {
		return nil, err
	}
	e, err := o.add(c)
	if err != nil {
		return nil, err
	}
	return o.await(ctx, e)
}

func (o *Outbox) add(c Command) (*edit, error) {
	value, err := wire.Encode(c)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if i := slices.IndexFunc(o.edits, func(e *edit) bool { return e.RequestID == c.RequestID }); i >= 0 {
		return o.edits[i], nil
	}
	if len(o.edits) >= MaxEdits || o.bytes+len(c.Body) > MaxBytes {
		return nil, wire.Errorf(wire.Unavailable, "the outbox is full: %d edits of %d bytes wait for the bus", len(o.edits), o.bytes)
	}
	e := &edit{Command: c, sent: make(chan struct{})}
	err = o.DB.Update(func(tx *bolt.Tx) error {
		edits := store.BucketOf(tx, editsBucket)
		n, err := edits.NextSequence()
		e.key = store.Uint64Key(n)
		return errors.Join(err, edits.Put(e.key, value))
	})
	// An unsynced edit is in the file, and would otherwise be sent after a restart, behind later ones.
	if err == nil || errors.Is(err, store.ErrUnsynced) {
		o.push(e)
	}
	if err != nil {
		return nil, wire.Errorf(wire.Unavailable, "cannot keep the edit: %v", err)
	}
	return e, nil
}

func (o *Outbox) push(e *edit) {
	o.edits, o.bytes = append(o.edits, e), o.bytes+len(e.Body)
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *Outbox) await(ctx context.Context, e *edit) (json.RawMessage, error) {
	if o.BusErr() == nil {
		select {
		case <-e.sent:
		case <-time.After(patience):
		case <-ctx.Done():
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case <-e.sent:
		return e.outcome, e.err
	default:
		e.unattended = true
		return nil, &Queued{RequestID: e.RequestID}
	}
}

// Run sends the edits one by one until ctx ends. What is left stays on disk.
func (o *Outbox) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if e := o.first(); e != nil {
			_ = o.health.Retry(ctx, func() error { return o.deliver(ctx, e) })
			continue
		}
		select {
		case <-o.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

func (o *Outbox) first() *edit {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.edits) == 0 {
		return nil
	}
	return o.edits[0]
}

// deliver sends the first edit, and forgets it once the stream has it.
func (o *Outbox) deliver(ctx context.Context, e *edit) error {
	outcome, result := o.send(ctx, e.Command, o.Client.Submit)
	refusal, refused := errors.AsType[*wire.Error](result)
	_, inStream := errors.AsType[*Queued](result)
	if result != nil && !inStream && (!refused || refusal.Code == wire.Unavailable) {
		return result
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	err := o.DB.Update(func(tx *bolt.Tx) error {
		err := store.BucketOf(tx, editsBucket).Delete(e.key)
		if err != nil || !refused || !e.unattended {
			return err
		}
		o.Log.Warn().Str("requestId", e.RequestID).Err(refusal).Msg("a queued trigger edit was refused")
		return store.AddReject(tx, wire.Reject{
			Stream: wire.StreamTriggers, Subject: e.Subject, Time: time.Now().UTC(), Reason: refusal.Message, Body: e.Body,
		})
	})
	if err != nil {
		return err
	}
	o.edits, o.bytes = slices.Delete(o.edits, 0, 1), o.bytes-len(e.Body)
	e.outcome, e.err = outcome, result
	close(e.sent)
	return nil
}

// Contents is what waits in an Outbox, and what became of edits that nobody waited for.
type Contents struct {
	Items   []Command     `json:"items" jsonschema:"trigger edits that wait for the bus, oldest first"`
	Refused []wire.Reject `json:"refused" jsonschema:"the latest queued edits that were refused when their turn came, newest first"`
}

// Contents lists the edits that wait.
func (o *Outbox) Contents() (Contents, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	items := make([]Command, len(o.edits))
	for i, e := range o.edits {
		items[i] = e.Command
		items[i].Body = o.Mask.JSON(e.Body)
	}
	refused, _, err := o.DB.Rejects(shownRefusals)
	for i := range refused {
		refused[i].Body = o.Mask.JSON(refused[i].Body)
	}
	return Contents{Items: items, Refused: append([]wire.Reject{}, refused...)}, err
}

// Dismiss takes the edit that was refused at this time off the list.
func (o *Outbox) Dismiss(refusedAt time.Time) error {
	return o.DB.Update(func(tx *bolt.Tx) error { return store.DeleteReject(tx, refusedAt) })
}

// Len is the number of edits that wait.
func (o *Outbox) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.edits)
}
