package rig

import (
	"encoding/base64"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Workload is seeded log traffic of one shape.
type Workload struct {
	Seed uint64
	// entries is the number of distinct keys.
	Entries, NodesPerRun, RunsAtOnce, KeysPerMessage int
	// entryBytes is about the size of a closed node.
	EntryBytes int
	// live writes each key open before it writes it closed. A backlog holds only what Valkey was left with.
	Live      bool
	RandomIDs bool
	// noise fills payloads with random bytes instead of order data.
	Noise bool
	// partition is where feed announces it.
	Partition int
	// Packs has Feed write each message's entries as one pack.
	Packs bool
}

// UsualWorkload is 21 entries a run, about 420 bytes each, with 64 runs interleaved.
func UsualWorkload(entries int) Workload {
	return Workload{Seed: 1, Entries: entries, NodesPerRun: 20, RunsAtOnce: 64, KeysPerMessage: 64, EntryBytes: 420}
}

var (
	workloadFlows = strings.Fields("invoice refund shipment onboarding reconcile renewal payout audit")
	workloadSteps = strings.Fields("load validate price reserve charge settle render notify archive index")
	WorkloadWords = strings.Fields(`order payment customer account balance ledger warehouse parcel carrier invoice tax discount
		approved pending reserved captured declined retried queued delivered partial manual review limit region north south`)
)

type WorkloadRun struct {
	ID, workflow, customer string
	order, NextSeq         int
	startedAt, clock       int64
}

// Writes yields each SET that a runtime would make, in order.
func (w Workload) Writes() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		random := rand.New(rand.NewPCG(w.Seed, 0))
		runs := make([]*WorkloadRun, w.RunsAtOnce)
		for closed, started := 0, 0; closed < w.Entries; closed++ {
			slot := random.IntN(len(runs))
			if runs[slot] == nil {
				started++
				runs[slot] = w.NewRun(random, started)
				if w.Live && !yield(runs[slot].Entry(wire.Running)) {
					return
				}
			}
			run := runs[slot]
			if run.NextSeq++; run.NextSeq > w.NodesPerRun {
				runs[slot] = nil
				if !yield(run.Entry(ClosingStatus(random))) {
					return
				}
				continue
			}
			open, done := w.Node(random, run)
			if w.Live && !yield(open) || !yield(done) {
				return
			}
		}
	}
}

// Messages yields the writes in the batches in which they are announced.
func (w Workload) Messages() iter.Seq[[]Entry] { return Batched(w.Writes(), w.KeysPerMessage) }

func Batched[T any](items iter.Seq[T], size int) iter.Seq[[]T] {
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

func (w Workload) NewRun(random *rand.Rand, n int) *WorkloadRun {
	startedAt := 1788000000000 + int64(w.Seed)*1e9 + int64(n)*40
	run := &WorkloadRun{
		ID: fmt.Sprintf("exec-%x-%d", startedAt, n), workflow: "workflows/wf-" + PickOne(random, workloadFlows) + ".js",
		customer: fmt.Sprintf("cus_%012x", random.Uint64()>>16), order: 100000 + n, startedAt: startedAt, clock: startedAt,
	}
	if w.RandomIDs {
		run.ID = fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
	}
	return run
}

func (r *WorkloadRun) Entry(status string) Entry {
	ended := fmt.Sprint(r.clock)
	if status == wire.Running {
		ended = "null"
	}
	return RunEntry(r.ID, fmt.Sprintf(
		`{"id":%q,"workflow":%q,"status":%q,"params":{"order":%d,"customer":%q},"startedAt":%d,"endedAt":%s,"labels":{"order":"%[4]d"}}`,
		r.ID, r.workflow, status, r.order, r.customer, r.startedAt, ended))
}

func (w Workload) Node(random *rand.Rand, run *WorkloadRun) (open, closed Entry) {
	head := fmt.Appendf(make([]byte, 0, w.EntryBytes+64), `{"seq":%d,"node":"%s:%d","kind":"node","state":`,
		run.NextSeq, workloadSteps[run.NextSeq%len(workloadSteps)], run.order)
	startedAt := run.clock
	run.clock += 1 + random.Int64N(300)
	if w.Live {
		open = NodeEntry(run.ID, run.NextSeq, fmt.Sprintf(`%s"running","startedAt":%d,"endedAt":null}`, head, startedAt))
	}
	b := fmt.Appendf(head, `"done","startedAt":%d,"endedAt":%d`, startedAt, run.clock)
	switch room := w.EntryBytes - len(b); {
	case room < 250 && !w.Noise:
	case w.Noise:
		noise := make([]byte, room*3/4)
		for i := range noise {
			noise[i] = byte(random.Uint32())
		}
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"result":"`...), noise), '"')
	default:
		b = fmt.Appendf(b, `,"input":{"order":%d,"customer":%q,"currency":"EUR","lines":[`, run.order, run.customer)
		for more := true; more; b = append(b, ',') {
			b = fmt.Appendf(b, `{"sku":"SKU-%05d","quantity":%d,"price":%d.%02d}`, random.IntN(1e5), 1+random.IntN(9), random.IntN(500), random.IntN(100))
			more = len(b) < w.EntryBytes-170
		}
		b = fmt.Appendf(b[:len(b)-1], `]},"result":{"ok":true,"reference":"%016x","amount":%d,"note":"`, random.Uint64(), random.IntN(1e6))
		for len(b) < w.EntryBytes {
			b = append(append(b, PickOne(random, WorkloadWords)...), ' ')
		}
		b = append(b[:len(b)-1], `"}`...)
	}
	return open, NodeEntry(run.ID, run.NextSeq, string(append(b, '}')))
}

func PickOne[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// ClosingStatus fails one run in twenty.
func ClosingStatus(random *rand.Rand) string {
	return []string{wire.Failed, wire.Done}[min(1, random.IntN(20))]
}
