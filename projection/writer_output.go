package projection

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// A chunk is one round trip. These bounds keep Valkey free for its readers in between.
const (
	chunkBytes     = 512 << 10
	chunkKeys      = 1024
	chunksInFlight = 2
	// heldMembers is how many set members are gathered, so that one command carries many.
	heldMembers = 64 << 10
)

// errUnchecked means that the first dictionary was projected after the writer last looked.
var errUnchecked = errors.New("the write counter has not been checked")

// A set is a dictionary's part of an fk: set or, without a target, its dictidx: set.
type set struct {
	d             *dictionary
	target, value string
}

func (s set) key() string {
	if s.target == "" {
		return wire.IndexKey(s.d.id.Bundle, s.d.id.Dictionary)
	}
	return wire.ReferrersKey(s.d.id.Bundle, s.target, s.value)
}

type setChange struct {
	set
	add, remove []string
}

// A chunk owns its bytes: a client that has timed out may read them after the snapshot is gone.
type chunk struct {
	arena []byte
	// pairs are keys and their values, alternating.
	pairs   []string
	removed []string
	sets    []*setChange
	members int
	last    bool
}

func (c *chunk) size() int { return len(c.pairs)/2 + len(c.removed) + len(c.sets) + c.members/8 }

// An output gathers a batch's writes into chunks, and sends them while the next are rendered.
type output struct {
	ctx     context.Context
	writer  *writer
	counter counter

	chunk   *chunk
	sets    map[set]*setChange
	members int
	used    bool

	// The sender owns err and refused until done is closed.
	queue   chan *chunk
	done    chan struct{}
	broken  atomic.Bool
	err     error
	refused []parkedSet
}

func (w *writer) newOutput(ctx context.Context, c counter) *output {
	o := &output{ctx: ctx, writer: w, counter: c, sets: map[set]*setChange{}}
	o.nextChunk()
	return o
}

func (o *output) nextChunk() {
	select {
	case o.chunk = <-o.writer.spare:
	default:
		o.chunk = &chunk{}
	}
}

func (o *output) failed() bool { return o.broken.Load() }

// setRecord writes the renderer's record in its nth locale, and returns the size.
func (o *output) setRecord(prefix string, r *renderer, n int) int {
	c := o.chunk
	start := len(c.arena)
	c.arena = append(append(c.arena, prefix...), r.key...)
	middle := len(c.arena)
	c.arena = r.appendRecord(c.arena, n)
	value := text(c.arena[middle:])
	c.pairs = append(c.pairs, text(c.arena[start:middle]), value)
	o.sendIfFull()
	return len(value)
}

func (o *output) remove(key string) {
	o.chunk.removed = append(o.chunk.removed, key)
	o.sendIfFull()
}

func (o *output) changeSet(s set, member string, present bool) {
	change := o.sets[s]
	if change == nil {
		change = &setChange{set: s}
		o.sets[s] = change
	}
	if present {
		change.add = append(change.add, member)
	} else {
		change.remove = append(change.remove, member)
	}
	o.members++
	if o.members >= heldMembers {
		o.releaseSets()
	}
}

func (o *output) releaseSets() {
	for _, change := range o.sets {
		o.chunk.sets = append(o.chunk.sets, change)
		o.chunk.members += len(change.add) + len(change.remove)
		o.sendIfFull()
	}
	clear(o.sets)
	o.members = 0
}

func (o *output) sendIfFull() {
	if len(o.chunk.arena) >= chunkBytes || o.chunk.size() >= chunkKeys {
		o.send()
		o.nextChunk()
	}
}

func (o *output) send() {
	if !o.used {
		o.used, o.queue, o.done = true, make(chan *chunk, chunksInFlight), make(chan struct{})
		go o.deliverAll()
	}
	o.queue <- o.chunk
}

// finish returns when Valkey has taken everything, or with the first error, the planner's included.
func (o *output) finish(planErr error) error {
	if planErr == nil {
		o.releaseSets()
		o.chunk.last = o.used || o.chunk.size() > 0 || o.writer.lost
		if o.chunk.last {
			o.send()
		} else {
			o.recycle(o.chunk)
		}
	}
	if o.used {
		close(o.queue)
		<-o.done
	}
	return errors.Join(planErr, o.err)
}

func (o *output) deliverAll() {
	defer close(o.done)
	for c := range o.queue {
		if o.err != nil {
			continue
		}
		o.err = o.deliver(c)
		if o.err != nil {
			o.broken.Store(true)
		} else {
			o.recycle(c)
		}
	}
}

func (o *output) recycle(c *chunk) {
	if cap(c.arena) > 4*chunkBytes {
		return
	}
	clear(c.pairs)
	*c = chunk{arena: c.arena[:0], pairs: c.pairs[:0]}
	select {
	case o.writer.spare <- c:
	default:
	}
}

// deliver sends a chunk and, behind it on each shard, the write counter.
func (o *output) deliver(c *chunk) error {
	shardCounters, number := o.writer.shardCounters, o.counter.next
	if shardCounters == nil {
		return errUnchecked
	}
	if c.last {
		number++
	}
	client, err := o.writer.config.Valkey()
	if err != nil {
		return err
	}
	commands := c.keyCommands(client)
	firstSet := len(commands)
	commands = c.appendSetCommands(commands, client.B())
	for _, m := range shardCounters {
		commands = append(commands, m.advance(client.B(), o.counter.format(number)))
	}
	results := valkeyconn.Call(o.ctx, client, commands...)
	for _, result := range results {
		if err := result.NonValkeyError(); err != nil {
			o.writer.abandoned = true
			return err
		}
	}
	firstCounter := len(results) - len(shardCounters)
	for _, result := range results[:firstCounter] {
		if err := result.Error(); err != nil && !valkeyconn.IsWrongType(err) {
			return fmt.Errorf("valkey refuses a write: %w", err)
		}
	}
	o.noteRefusals(c.sets, results[firstSet:firstCounter])
	for i, result := range results[firstCounter:] {
		if err := checkAdvanced(result); err != nil {
			return err
		}
		shardCounters[i].value = o.counter.format(number)
	}
	return nil
}

func (c *chunk) keyCommands(client valkey.Client) (commands valkey.Commands) {
	b := client.B()
	if valkeyconn.IsCluster(client) {
		for i := 0; i < len(c.pairs); i += 2 {
			commands = append(commands, b.Set().Key(c.pairs[i]).Value(c.pairs[i+1]).Build())
		}
		for _, key := range c.removed {
			commands = append(commands, b.Del().Key(key).Build())
		}
		return commands
	}
	if len(c.pairs) > 0 {
		commands = append(commands, b.Arbitrary("MSET").Keys(c.pairs[0]).Args(c.pairs[1:]...).Build())
	}
	if len(c.removed) > 0 {
		commands = append(commands, b.Del().Key(c.removed...).Build())
	}
	return commands
}

func (c *chunk) appendSetCommands(commands valkey.Commands, b valkey.Builder) valkey.Commands {
	for _, s := range c.sets {
		if len(s.add) > 0 {
			commands = append(commands, b.Sadd().Key(s.key()).Member(s.add...).Build())
		}
		if len(s.remove) > 0 {
			commands = append(commands, b.Srem().Key(s.key()).Member(s.remove...).Build())
		}
	}
	return commands
}

// noteRefusals reads the results of appendSetCommands. Only a refused addition parks a set: a key of
// another type has no member to remove.
func (o *output) noteRefusals(sets []*setChange, results []valkey.ValkeyResult) {
	for _, s := range sets {
		if len(s.add) > 0 && results[0].Error() != nil {
			key := s.add[0]
			if s.target != "" {
				key = strings.TrimPrefix(key, s.d.id.Dictionary+":")
			}
			o.refused = append(o.refused, parkedSet{Target: strings.Clone(s.target), Value: strings.Clone(s.value), ParkedKey: wire.ParkedKey{
				Bundle: s.d.id.Bundle, Dictionary: s.d.id.Dictionary, Key: key, ValkeyKey: s.key(), Reason: results[0].Error().Error(),
			}})
		}
		results = results[min(len(s.add), 1)+min(len(s.remove), 1):]
	}
}
