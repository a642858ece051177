package firing

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// skippedBodyBytes is how much of a skipped event's body is kept.
const skippedBodyBytes = 1024

// A phase is what the store knows of a firing.
type phase byte

const (
	// due has yet to be published.
	due phase = 'p'
	// queued was published. Only DAG_FIRINGS knows whether it still waits, so a finished firing costs no write.
	queued  phase = 'q'
	done    phase = 'd'
	failed  phase = 'f'
	skipped phase = 's'
)

// A record is a firing, or a skipped event, as it is stored.
type record struct {
	id    string
	phase phase
	// sequence is that of a queued firing in DAG_FIRINGS.
	sequence       uint64
	trigger, queue string
	origin, reason string
	event
	// ordered, which is not stored, says that the firing must not overtake an earlier one of its queue.
	ordered bool
}

// An event is what a firing carries.
type event struct {
	subject string
	header  nats.Header
	body    []byte
	// size is more than the length of body if that was cut short.
	size int
}

// idEncoding sorts as the bytes do.
var idEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

// newRecord makes the due firing of a trigger. Its id starts with the time, so records lie in the order of their
// events, and goes on with a hash of the queue and of the origin, which must be the same whenever this is repeated.
func newRecord(trigger, queue string, at time.Time, origin string, ev event) *record {
	sum := sha256.Sum256([]byte(queue + " " + origin))
	raw := append(binary.BigEndian.AppendUint64(make([]byte, 0, 15), uint64(at.UnixNano())), sum[:7]...)
	ev.size = len(ev.body)
	return &record{
		id: wire.FiringIDPrefix + idEncoding.EncodeToString(raw), phase: due,
		trigger: trigger, queue: queue, origin: origin, event: ev,
	}
}

func (r *record) time() time.Time {
	raw, _ := idEncoding.DecodeString(strings.TrimPrefix(r.id, wire.FiringIDPrefix))
	if len(raw) < 8 {
		return time.Time{}
	}
	return time.Unix(0, int64(binary.BigEndian.Uint64(raw))).UTC()
}

func (r *record) skip(reason string) {
	r.phase, r.reason, r.body = skipped, reason, r.body[:min(len(r.body), skippedBodyBytes)]
}

// weight is about what the record takes on disk.
func (r *record) weight() int {
	weight := len(r.body) + len(r.subject) + 200
	for name, values := range r.header {
		for _, value := range values {
			weight += len(name) + len(value)
		}
	}
	return weight
}

// QueueName names a trigger's consumer on DAG_FIRINGS. A trigger that is deleted and made again gets another, and
// so none of the firings that waited.
func QueueName(t wire.Trigger) string {
	readable := strings.Map(func(c rune) rune {
		if wire.IsName(string(c)) {
			return c
		}
		return '_'
	}, t.ID)
	sum := sha256.Sum256([]byte(t.ID + " " + strconv.FormatInt(t.CreatedAt.UnixNano(), 10)))
	return readable[:min(len(readable), 24)] + "-" + hex.EncodeToString(sum[:6])
}

func (r *record) encode(out []byte) []byte {
	out = binary.AppendUvarint(append(out, byte(r.phase)), r.sequence)
	out = binary.AppendUvarint(out, uint64(r.size))
	for _, text := range []string{r.trigger, r.queue, r.origin, r.reason, r.subject} {
		out = appendText(out, text)
	}
	out = binary.AppendUvarint(out, uint64(len(r.header)))
	for name, values := range r.header {
		out = binary.AppendUvarint(appendText(out, name), uint64(len(values)))
		for _, value := range values {
			out = appendText(out, value)
		}
	}
	return append(out, r.body...)
}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// decodeRecord returns a record whose body dies with the transaction.
func decodeRecord(id, value []byte) (*record, error) {
	if len(value) == 0 {
		return nil, store.Damagef("firing %q is damaged", id)
	}
	r := &record{id: string(id), phase: phase(value[0])}
	d := decoder{rest: value[1:]}
	r.sequence, r.size = d.number(), int(d.number())
	r.trigger, r.queue, r.origin, r.reason, r.subject = d.text(), d.text(), d.text(), d.text(), d.text()
	for names := d.number(); names > 0 && !d.short; names-- {
		if r.header == nil {
			r.header = nats.Header{}
		}
		name := d.text()
		for values := d.number(); values > 0 && !d.short; values-- {
			r.header.Add(name, d.text())
		}
	}
	if d.short {
		return nil, store.Damagef("firing %q ends too early", id)
	}
	r.body = d.rest
	return r, nil
}

type decoder struct {
	rest  []byte
	short bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.short = true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) text() string { return string(d.bytes()) }

func (d *decoder) bytes() []byte {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.short = true
		return nil
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}
