package commit

import (
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A tally is what became of the entries of a pack or an announcement.
type tally struct {
	committed, failedCount int
	// failed are the first of those that byReason counts.
	failed   []wire.Failure
	byReason map[string]int
	// malformed has the first entry for each field that was malformed.
	malformed []malformedField
}

type malformedField struct{ name, key string }

func (t *tally) add(it *item) {
	switch {
	case it.reason != "":
		t.countFailed(it.reason, 1)
		if len(t.failed) < wire.MaxOutcomeList {
			t.failed = append(t.failed, wire.Failure{Key: shownKey(it.name), Reason: it.reason})
		}
	case it.pack != nil:
		t.merge(&it.pack.result)
	default:
		t.committed++
		for _, field := range it.malformed {
			t.noteMalformed(field, it.name)
		}
	}
}

func (t *tally) merge(other *tally) {
	t.committed += other.committed
	t.failed = append(t.failed, other.failed[:min(len(other.failed), wire.MaxOutcomeList-len(t.failed))]...)
	for reason, n := range other.byReason {
		t.countFailed(reason, n)
	}
	for _, field := range other.malformed {
		t.noteMalformed(field.name, field.key)
	}
}

func (t *tally) countFailed(reason string, n int) {
	if t.byReason == nil {
		t.byReason = map[string]int{}
	}
	t.byReason[reason] += n
	t.failedCount += n
}

func (t *tally) noteMalformed(field, key string) {
	if !slices.ContainsFunc(t.malformed, func(f malformedField) bool { return f.name == field }) {
		t.malformed = append(t.malformed, malformedField{field, shownKey(key)})
	}
}
