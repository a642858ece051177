package consumer

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// An arrival says when the stream stored a message.
type arrival struct {
	sequence uint64
	time     time.Time
}

// A backlog remembers when the unsettled messages were stored, so that their age can be told without
// reading one from the stream.
type backlog struct {
	mu sync.Mutex
	// delivered is in the stream's order.
	delivered []arrival
	// seen stands in for messages that wait and were never delivered. It was the stream's newest when those were
	// first noticed.
	seen arrival
}

func (b *backlog) add(m *Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.delivered); n > 0 && m.Sequence <= b.delivered[n-1].sequence {
		// A new session has gone back.
		b.delivered = nil
	}
	b.delivered = append(b.delivered, arrival{m.Sequence, m.Time})
}

func (b *backlog) settle(sequence uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.delivered) > 0 && b.delivered[0].sequence <= sequence {
		b.delivered = b.delivered[1:]
	}
}

// measure returns how many of a stream's messages come after a sequence, and when the first of them was
// stored. If that one was never delivered, the time may be that of a later one.
func (b *backlog) measure(state jetstream.StreamState, after uint64) (count uint64, since time.Time) {
	switch {
	case state.LastSeq <= after || state.Msgs == 0:
		return 0, since
	case state.FirstSeq > after:
		return state.Msgs, state.FirstTime
	}
	count = min(state.LastSeq-after, state.Msgs)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.delivered {
		if m.sequence > after && m.sequence <= state.LastSeq {
			return count, m.time
		}
	}
	if b.seen.sequence <= after || b.seen.sequence > state.LastSeq {
		b.seen = arrival{state.LastSeq, state.LastTime}
	}
	return count, b.seen.time
}
