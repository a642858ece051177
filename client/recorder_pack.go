package client

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// packBytes is what a pack is filled to. Valkey serves nobody else while it copies one.
	packBytes = 1 << 20

	// The worker's word that it takes packs holds for packsTrustedFor, since an older worker may take its place.
	packsTrustedFor = time.Minute
	askEvery        = 10 * time.Second
	firstAskAgain   = 100 * time.Millisecond
	askTimeout      = 5 * time.Second
	// A NATS user that may not ask gets no answer, and an error in its log each time. It asks rarely.
	unansweredAskEvery = 10 * time.Minute
)

// LogIntake says in which forms the workers take the log. A Recorder asks by itself.
func (c *Client) LogIntake(ctx context.Context) (wire.LogIntake, error) {
	return Ask(ctx, c, wire.GetLogIntake, wire.Empty{})
}

// askForPacks keeps the Recorder told whether the workers take packs, until ctx ends.
func (r *Recorder) askForPacks(ctx context.Context) {
	asker := r.client.WithQueryTimeout(askTimeout)
	for pause := firstAskAgain; ; {
		intake, err := asker.LogIntake(ctx)
		switch {
		case intake.Packs:
			r.packsUntil.Store(new(time.Now().Add(packsTrustedFor)))
			pause = askEvery
		case errors.Is(err, context.DeadlineExceeded) && r.client.nc.IsConnected():
			pause = min(2*max(pause, askTimeout), unansweredAskEvery)
		default:
			pause = min(2*pause, askEvery)
		}
		if retry.Pause(ctx, pause) != nil {
			return
		}
	}
}

func (r *Recorder) packing() bool {
	until := r.packsUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// A pack is entries of one partition, and their lines.
type pack struct {
	entries []*entry
	lines   []byte
	buffer  *[packBytes]byte
}

// packBuffers spare the runtime a third of the garbage that an entry makes.
var packBuffers = sync.Pool{New: func() any { return new([packBytes]byte) }}

func newPack(firstEntryBytes int) *pack {
	if firstEntryBytes > packBytes {
		return &pack{lines: make([]byte, 0, firstEntryBytes)}
	}
	buffer := packBuffers.Get().(*[packBytes]byte)
	return &pack{lines: buffer[:0], buffer: buffer}
}

// release may be called once nothing can read the lines any more.
func (p *pack) release() {
	if p.buffer != nil {
		packBuffers.Put(p.buffer)
	}
	p.lines, p.buffer = nil, nil
}

// pack puts what it can of a batch into packs, and returns the other entries to be written singly.
func (r *Recorder) pack(batch []*entry) (packs []*pack, single []*entry) {
	packing := r.packing()
	// A Handoff may name a partition that this Recorder has no lane for.
	filling := map[int]*pack{}
	for _, e := range batch {
		if packing && !e.writes.single && e.size <= wire.MaxPackSize {
			p := filling[e.partition]
			if p == nil || len(p.lines)+e.size > packBytes {
				p = newPack(e.size)
				filling[e.partition] = p
			}
			if p.add(e) {
				if len(p.entries) == 1 {
					packs = append(packs, p)
				}
				continue
			}
		}
		e.writes.single, single = true, append(single, e)
	}
	return packs, single
}

// add reports whether the entry fits, which its size alone does not tell: that leaves out the key and escapes.
func (p *pack) add(e *entry) bool {
	lines := append(wire.AppendJSONString(p.lines, e.key.String()), ' ')
	lines = e.appendJSON(lines)
	// A payload that is a wire.Tree keeps the line breaks of its entries.
	if len(lines) >= wire.MaxPackSize || bytes.IndexByte(lines[len(p.lines):], '\n') >= 0 {
		return false
	}
	lines = append(lines, '\n')
	p.entries, p.lines = append(p.entries, e), lines
	return true
}

func entriesOf(packs []*pack) (entries []*entry) {
	for _, p := range packs {
		entries = append(entries, p.entries...)
	}
	return entries
}
