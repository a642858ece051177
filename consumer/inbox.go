package consumer

import "sync"

// messageOverhead is what a message weighs beyond its body, so that tiny ones are bounded too.
const messageOverhead = 128

// An inbox gathers delivered messages into the next group. It makes the deliverer wait when that
// group is full.
type inbox struct {
	limit int

	mu      sync.Mutex
	changed *sync.Cond
	group   []*Message
	bytes   int
	closed  bool
}

func newInbox(limit int) *inbox {
	in := &inbox{limit: limit}
	in.changed = sync.NewCond(&in.mu)
	return in
}

// put adds a message, or drops it if the inbox is closed.
func (in *inbox) put(m *Message) {
	size := len(m.Data) + messageOverhead
	in.mu.Lock()
	defer in.mu.Unlock()
	for !in.closed && in.bytes > 0 && in.bytes+size > in.limit {
		in.changed.Wait()
	}
	if !in.closed {
		in.group, in.bytes = append(in.group, m), in.bytes+size
		in.changed.Broadcast()
	}
}

// take waits for a message and returns all that are there. It returns nil once closed and empty.
func (in *inbox) take() []*Message {
	in.mu.Lock()
	defer in.mu.Unlock()
	for !in.closed && in.bytes == 0 {
		in.changed.Wait()
	}
	group := in.group
	in.group, in.bytes = nil, 0
	in.changed.Broadcast()
	return group
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	in.changed.Broadcast()
}
