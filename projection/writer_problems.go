package projection

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// A change may wait for lateAfter, or for stuckAfter while the writer fails, before that is a problem.
	lateAfter, stuckAfter = time.Minute, 2 * time.Second
	// namedDictionaries is how many a problem names.
	namedDictionaries = 3
)

// withheld lists, as parked keys without a record, the dictionaries that are foreign or that Valkey has
// no room for. count is one for each that is foreign, and one for each missing record.
func (e *Engine) withheld(s snapshot) (list []wire.ParkedKey, count int, err error) {
	foreigners, err := s.foreigners()
	short := e.suspected.Load().shortage
	if len(foreigners)+len(short.records) == 0 {
		return nil, 0, err
	}
	for _, d := range s.all {
		parked := wire.ParkedKey{Bundle: d.id.Bundle, Dictionary: d.id.Dictionary, ValkeyKey: recordsPrefix(d.id) + "*"}
		f, isForeign := foreigners[d.id]
		switch absent := short.records[d.id]; {
		case !d.projected():
		case isForeign:
			parked.Owner, parked.Reason = wire.Clip(f.Owner.Location, 512), f.reason()
			list, count = append(list, parked), count+1
		case absent > 0:
			parked.Reason = fmt.Sprintf("Valkey has evicted or lost keys of %d of its records, and has no room for them", absent)
			list, count = append(list, parked), count+absent
		}
	}
	return list, count, err
}

// Problems says what keeps Valkey's readers from getting the dictionaries as they are stored. A store
// that cannot be read has a problem of its own.
func (e *Engine) Problems() (problems []wire.Problem) {
	_ = e.view(func(s snapshot) error {
		withheld, count, err := e.withheld(s)
		problems = slices.Concat(e.lateness(s), e.withheldProblems(withheld, count), parkedProblem(s))
		return err
	})
	problems = append(problems, health.If(e.suspected.Load().recurringLoss(), wire.Problem{
		Code:   "dictionaries_keep_vanishing",
		Remedy: "Find what flushes Valkey, evicts in it or writes these keys. Meanwhile the worker mends at a slower pace.",
	})...)
	for i := range problems {
		problems[i].Part = wire.PartDictionaries
	}
	return problems
}

func (e *Engine) lateness(s snapshot) []wire.Problem {
	waiting := store.Counter(s.tx, countQueued) + store.Counter(s.tx, countCascades)
	late := wire.Problem{Code: "dictionaries_behind", Waiting: waiting, Unit: "change"}
	job, _ := store.BucketOf(s.tx, jobsBucket).Cursor().First()
	switch outage, lag := e.writing.Outage(), s.lag(); {
	case outage.Err != nil && (waiting > 0 || job != nil) && time.Since(outage.Since) >= stuckAfter:
		late.Since, late.Cause = outage.Since, "dictionaries cannot be written: "+outage.Err.Error()
		late.Remedy = "Mend the cause. The changes are stored, and reach Valkey by themselves."
	case lag >= lateAfter:
		late.Since, late.Cause = time.Now().Add(-lag), fmt.Sprintf("a change has waited %s for Valkey", lag.Round(time.Second))
		late.Remedy = "If 'rp-dag dict status' shows the number falling, a large change is under way."
	default:
		return nil
	}
	return []wire.Problem{late}
}

func (e *Engine) withheldProblems(withheld []wire.ParkedKey, count int) (problems []wire.Problem) {
	var foreigners, evicted []wire.ParkedKey
	for _, p := range withheld {
		if p.Owner != "" {
			foreigners = append(foreigners, p)
		} else {
			evicted = append(evicted, p)
		}
	}
	if len(foreigners) > 0 {
		problems = append(problems, wire.Problem{
			Code: "dictionary_foreign", Cause: describeParked(foreigners),
			Remedy: "Give this deployment a Valkey or a database of its own. If the other is gone for good, run " +
				"'rp-dag dict take-over BUNDLE/DICTIONARY'.",
		})
	}
	if len(evicted) > 0 {
		needed := humanize.IBytes(uint64(e.suspected.Load().shortage.bytes))
		problems = append(problems, wire.Problem{
			Code: "dictionaries_evicted", Cause: describeParked(evicted), Waiting: uint64(count - len(foreigners)), Unit: "record",
			Remedy: "Free over " + needed + " in Valkey, or raise its maxmemory. The records then return by themselves.",
		})
	}
	return problems
}

func parkedProblem(s snapshot) []wire.Problem {
	count := int(store.Counter(s.tx, countParked)) + s.parkedRecordCount()
	if count == 0 {
		return nil
	}
	first, _ := readAll[wire.ParkedKey](store.BucketOf(s.tx, parkedBucket), "", 1)
	return []wire.Problem{{
		Code: "dictionary_keys_parked", Cause: describeParked(append(first, s.parkedRecords(1)...)), Waiting: uint64(count), Unit: "key",
		Remedy: "'rp-dag dict status' lists the keys. Each is written once its cause is gone.",
	}}
}

func describeParked(parked []wire.ParkedKey) string {
	var parts []string
	for _, p := range parked[:min(len(parked), namedDictionaries)] {
		name := p.Bundle + "/" + p.Dictionary
		if p.Key != "" {
			name = wire.Clip(p.ValkeyKey, 256)
		}
		parts = append(parts, name+": "+p.Reason)
	}
	if more := len(parked) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, "; ")
}
