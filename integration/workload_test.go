package integration

import (
	"encoding/base64"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A workload is seeded log traffic of one shape.
type workload struct {
	seed uint64
	// entries is the number of distinct keys.
	entries, nodesPerRun, runsAtOnce, keysPerMessage int
	// entryBytes is about the size of a closed node.
	entryBytes int
	// live writes each key open before it writes it closed. A backlog holds only what Valkey was left with.
	live      bool
	randomIDs bool
	// noise fills payloads with random bytes instead of order data.
	noise bool
	// partition is where feed announces it.
	partition int
}

// usualWorkload is 21 entries a run, about 420 bytes each, with 64 runs interleaved.
func usualWorkload(entries int) workload {
	return workload{seed: 1, entries: entries, nodesPerRun: 20, runsAtOnce: 64, keysPerMessage: 64, entryBytes: 420}
}

var (
	workloadFlows = strings.Fields("invoice refund shipment onboarding reconcile renewal payout audit")
	workloadSteps = strings.Fields("load validate price reserve charge settle render notify archive index")
	workloadWords = strings.Fields(`order payment customer account balance ledger warehouse parcel carrier invoice tax discount
		approved pending reserved captured declined retried queued delivered partial manual review limit region north south`)
)

type workloadRun struct {
	id, workflow, customer string
	order, nextSeq         int
	startedAt, clock       int64
}

// writes yields each SET that a runtime would make, in order.
func (w workload) writes() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		random := rand.New(rand.NewPCG(w.seed, 0))
		runs := make([]*workloadRun, w.runsAtOnce)
		for closed, started := 0, 0; closed < w.entries; closed++ {
			slot := random.IntN(len(runs))
			if runs[slot] == nil {
				started++
				runs[slot] = w.newRun(random, started)
				if w.live && !yield(runs[slot].entry(wire.Running)) {
					return
				}
			}
			run := runs[slot]
			if run.nextSeq++; run.nextSeq > w.nodesPerRun {
				runs[slot] = nil
				if !yield(run.entry(closingStatus(random))) {
					return
				}
				continue
			}
			open, done := w.node(random, run)
			if w.live && !yield(open) || !yield(done) {
				return
			}
		}
	}
}

// messages yields the writes in the batches in which they are announced.
func (w workload) messages() iter.Seq[[]entry] { return batched(w.writes(), w.keysPerMessage) }

func batched[T any](items iter.Seq[T], size int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		var batch []T
		for item := range items {
			if batch = append(batch, item); len(batch) == size {
				if !yield(batch) {
					return
				}
				batch = nil
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}

func (w workload) newRun(random *rand.Rand, n int) *workloadRun {
	startedAt := 1788000000000 + int64(w.seed)*1e9 + int64(n)*40
	run := &workloadRun{
		id: fmt.Sprintf("exec-%x-%d", startedAt, n), workflow: "workflows/wf-" + pickOne(random, workloadFlows) + ".js",
		customer: fmt.Sprintf("cus_%012x", random.Uint64()>>16), order: 100000 + n, startedAt: startedAt, clock: startedAt,
	}
	if w.randomIDs {
		run.id = fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
	}
	return run
}

func (r *workloadRun) entry(status string) entry {
	ended := fmt.Sprint(r.clock)
	if status == wire.Running {
		ended = "null"
	}
	return runEntry(r.id, fmt.Sprintf(
		`{"id":%q,"workflow":%q,"status":%q,"params":{"order":%d,"customer":%q},"startedAt":%d,"endedAt":%s,"labels":{"order":"%[4]d"}}`,
		r.id, r.workflow, status, r.order, r.customer, r.startedAt, ended))
}

func (w workload) node(random *rand.Rand, run *workloadRun) (open, closed entry) {
	head := fmt.Appendf(make([]byte, 0, w.entryBytes+64), `{"seq":%d,"node":"%s:%d","kind":"node","state":`,
		run.nextSeq, workloadSteps[run.nextSeq%len(workloadSteps)], run.order)
	startedAt := run.clock
	run.clock += 1 + random.Int64N(300)
	if w.live {
		open = nodeEntry(run.id, run.nextSeq, fmt.Sprintf(`%s"running","startedAt":%d,"endedAt":null}`, head, startedAt))
	}
	b := fmt.Appendf(head, `"done","startedAt":%d,"endedAt":%d`, startedAt, run.clock)
	switch room := w.entryBytes - len(b); {
	case room < 250 && !w.noise:
	case w.noise:
		noise := make([]byte, room*3/4)
		for i := range noise {
			noise[i] = byte(random.Uint32())
		}
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"result":"`...), noise), '"')
	default:
		b = fmt.Appendf(b, `,"input":{"order":%d,"customer":%q,"currency":"EUR","lines":[`, run.order, run.customer)
		for more := true; more; b = append(b, ',') {
			b = fmt.Appendf(b, `{"sku":"SKU-%05d","quantity":%d,"price":%d.%02d}`, random.IntN(1e5), 1+random.IntN(9), random.IntN(500), random.IntN(100))
			more = len(b) < w.entryBytes-170
		}
		b = fmt.Appendf(b[:len(b)-1], `]},"result":{"ok":true,"reference":"%016x","amount":%d,"note":"`, random.Uint64(), random.IntN(1e6))
		for len(b) < w.entryBytes {
			b = append(append(b, pickOne(random, workloadWords)...), ' ')
		}
		b = append(b[:len(b)-1], `"}`...)
	}
	return open, nodeEntry(run.id, run.nextSeq, string(append(b, '}')))
}

func pickOne[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// closingStatus fails one run in twenty.
func closingStatus(random *rand.Rand) string {
	return []string{wire.Failed, wire.Done}[min(1, random.IntN(20))]
}
