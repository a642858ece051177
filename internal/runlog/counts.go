package runlog

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// countsBucket has the stored runs counted by status, in three ways. A row that counts none is deleted.
var countsBucket = []byte("counts") // a prefix below, and what it says → statusCounts

const (
	countOfAll      = 'a'
	countByDay      = 'd' // the start of the UTC day on which they started
	countByWorkflow = 'w' // their workflow
)

const dayMillis = int64(24 * time.Hour / time.Millisecond)

// statusCounts has one count for each of countedStatuses, and then that of all runs.
type statusCounts [len(countedStatuses) + 1]int

var countedStatuses = [...]string{wire.Running, wire.Waiting, wire.Done, wire.Failed, wire.Cancelled}

const ofAnyStatus = len(countedStatuses)

func (c *statusCounts) appendTo(b []byte) []byte {
	for _, n := range c {
		b = appendInt(b, n)
	}
	return b
}

func decodeCounts(value []byte) (c statusCounts) {
	d := decoder{rest: value}
	for i := range c {
		c[i] = d.intOrZero()
	}
	return c
}

func (c statusCounts) runCounts() wire.RunCounts {
	return wire.RunCounts{Running: c[0], Waiting: c[1], Done: c[2], Failed: c[3], Cancelled: c[4], Total: c[ofAnyStatus]}
}

// countRows are rows of countsBucket by their keys, or changes to them.
type countRows map[string]*statusCounts

// add counts a run, or with a sign of -1 takes it out.
func (rows countRows) add(run *Summary, sign int) {
	status := slices.Index(countedStatuses[:], string(run.Status))
	count := func(key []byte) {
		c := rows[string(key)]
		if c == nil {
			c = new(statusCounts)
			rows[string(key)] = c
		}
		c[ofAnyStatus] += sign
		if status >= 0 {
			c[status] += sign
		}
	}
	key := make([]byte, 0, 128)
	count(append(key, countOfAll))
	if wire.IsUnixMillis(run.StartedAt) {
		count(appendNumber(append(key, countByDay), uint64(run.StartedAt-run.StartedAt%dayMillis)))
	}
	if len(run.Workflow) > 0 {
		count(append(append(key, countByWorkflow), run.Workflow...))
	}
}

// change notes that a summary replaces another. Either may be nil.
func (rows countRows) change(before, after *Summary) {
	if before != nil && after != nil && before.StartedAt == after.StartedAt &&
		bytes.Equal(before.Status, after.Status) && bytes.Equal(before.Workflow, after.Workflow) {
		return
	}
	if before != nil {
		rows.add(before, -1)
	}
	if after != nil {
		rows.add(after, 1)
	}
}

// countsOfRuns works out what countsBucket should hold.
func (s *Snapshot) countsOfRuns() countRows {
	rows := countRows{}
	for run := range s.Runs() {
		if !run.Damaged {
			rows.add(run, 1)
		}
	}
	return rows
}

// saveCounts adds the transaction's changes to the store. If it meets a damaged row, it counts all runs anew.
func (w *Writer) saveCounts() {
	counts := w.bucket(countsBucket)
	for _, key := range slices.Sorted(maps.Keys(w.counts)) {
		value, err := counts.Lookup([]byte(key))
		if err != nil {
			w.countAnew()
			return
		}
		sum := decodeCounts(value)
		for i, n := range w.counts[key] {
			sum[i] += n
		}
		if sum[ofAnyStatus] <= 0 {
			w.ok(counts.Delete([]byte(key)))
		} else {
			w.ok(counts.Put([]byte(key), sum.appendTo(w.value[:0])))
		}
	}
	clear(w.counts)
}

func (w *Writer) countAnew() {
	w.deletePrefix(w.bucket(countsBucket), nil)
	w.counts = w.countsOfRuns()
	w.saveCounts()
}

// Counts are the stored runs counted by status. None is counted as stalled.
type Counts struct {
	All wire.RunCounts
	// ByDay is by the start of the UTC day on which the runs started, in Unix milliseconds.
	ByDay map[int64]wire.RunCounts
	// ByWorkflow is in no order, and leaves out the runs that name none.
	ByWorkflow []WorkflowCount
}

// A WorkflowCount is the number of stored runs of one workflow.
type WorkflowCount struct {
	Workflow string
	Runs     int
}

func (c *Counts) read(key []byte, row statusCounts) {
	switch key[0] {
	case countOfAll:
		c.All = row.runCounts()
	case countByDay:
		c.ByDay[int64(numberIn(key[1:]))] = row.runCounts()
	case countByWorkflow:
		c.ByWorkflow = append(c.ByWorkflow, WorkflowCount{string(key[1:]), row[ofAnyStatus]})
	}
}

// Counts reads no run, unless what is kept is damaged.
func (s *Snapshot) Counts() Counts {
	counts := Counts{ByDay: map[int64]wire.RunCounts{}}
	c := s.bucket(countsBucket).TolerantCursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if value == nil {
			return s.countsByScan()
		}
		counts.read(key, decodeCounts(value))
	}
	return counts
}

func (s *Snapshot) countsByScan() Counts {
	counts := Counts{ByDay: map[int64]wire.RunCounts{}}
	for key, row := range s.countsOfRuns() {
		counts.read([]byte(key), *row)
	}
	return counts
}

func (s *Snapshot) checkCounts(found tally) error {
	for key, row := range s.countsOfRuns() {
		if err := s.expect(found, countsBucket, []byte(key), row.appendTo(nil)); err != nil {
			return store.Damagef("the counts of runs are wrong under %q", key)
		}
	}
	return nil
}
