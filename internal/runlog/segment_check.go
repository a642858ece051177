package runlog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/mask"
)

// checkIndex reads the terms of every sealed run again, and compares them with the postings.
func (s *Snapshot) checkIndex(found tally) error {
	index := s.storedIndex()
	masked, err := mask.New(strings.Split(index.mask, ",")...)
	if err != nil {
		return err
	}
	s.mask = masked
	sealed := 0
	for run := range s.Runs() {
		if run.Order <= index.through && run.isSealable() {
			sealed++
		}
	}
	for _, g := range index.Segments {
		if err := s.checkSegment(g); err != nil {
			return err
		}
		sealed -= g.liveCount
		found[string(segmentsBucket)]++
		found[string(segmentRunsBucket)]++
		for range keysFrom(s.bucket(postingsBucket), postingsKey(g.through, 0)[:numberBytes]) {
			found[string(postingsBucket)]++
		}
	}
	switch {
	case index.damaged:
		return errIndexDamaged
	case sealed != 0:
		return fmt.Errorf("the index of sealed runs is out by %d runs", sealed)
	case index.through != 0:
		found[string(sealingBucket)]++
	}
	return nil
}

var errIndexDamaged = errors.New("the index of sealed runs is damaged")

func (s *Snapshot) checkSegment(g *Segment) error {
	if !g.ReadMembers() || int(g.Live().Count()) != g.liveCount {
		return errIndexDamaged
	}
	wrong := func(m member) error {
		order, _ := g.Member(uint(m))
		run := s.RunWithOrder(order)
		if run == nil {
			return errors.New("the index of sealed runs lists a run that is gone")
		}
		return fmt.Errorf("%s: the index of sealed runs does not list it rightly", runName(run.ID))
	}
	var terms termCollector
	for m := range g.Live().EachSet() {
		order, startedAt := g.Member(m)
		run := s.RunWithOrder(order)
		inRange := g.Oldest <= startedAt && startedAt <= g.Newest && order <= g.through
		if run == nil || !run.isSealable() || run.StartedAt != startedAt || !inRange {
			return wrong(member(m))
		}
		terms.collect(s, run, member(m))
	}
	want := terms.sorted()
	listed := make([]bool, len(want))
	// want[from:to] has the prefix of the posting.
	from, to := 0, 0
	for r := g.readPostings(); len(r.rest) > 0; {
		p := r.next()
		for from < len(want) && want[from].term.prefix() < p.term.prefix() {
			from++
		}
		for to = max(from, to); to < len(want) && want[to].term.prefix() == p.term.prefix(); {
			to++
		}
		for m := range p.members() {
			if g.isLive(m) && !markListed(want[from:to], listed[from:to], termOfMember{p.term, m}) {
				return wrong(m)
			}
		}
	}
	if i := slices.Index(listed, false); i >= 0 {
		return wrong(want[i].member)
	}
	return nil
}

// markListed marks the pairs that a stored one stands for, and reports whether there are any.
func markListed(want []termOfMember, listed []bool, stored termOfMember) (found bool) {
	if stored.term&wholeTerm != 0 {
		i, found := slices.BinarySearchFunc(want, stored, compareTerms)
		if found {
			listed[i] = true
		}
		return found
	}
	for i, pair := range want {
		if pair.member == stored.member && pair.term&fieldTerm == 0 {
			listed[i], found = true, true
		}
	}
	return found
}
