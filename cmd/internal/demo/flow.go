package demo

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client"
)

// A flow plays one run. After a failure it skips the remaining steps.
type flow struct {
	run  *client.Run
	dice *rand.Rand
	// pass lets time go by, on the wall or on a simulated clock.
	pass func(time.Duration) error
	err  error
}

// work is a node that succeeds after about its typical time.
type work struct {
	name          string
	typical       time.Duration
	input, result any
}

func diceFor(number int) *rand.Rand { return rand.New(rand.NewPCG(uint64(number), 0)) }

// vary gives times with a long tail, as real services have.
func (f *flow) vary(typical time.Duration) time.Duration {
	return time.Duration(float64(typical) * (0.6 + 0.4*f.dice.ExpFloat64()))
}

func (f *flow) step(name string, typical time.Duration, input, result any, err error) {
	if f.err != nil {
		return
	}
	node := f.run.Open(name, input)
	if err = cmp.Or(f.pass(f.vary(typical)), err); err != nil {
		result, f.err = nil, fmt.Errorf("%s: %w", name, err)
	}
	node.Close(result, err)
}

// together opens several nodes at once, and closes each when its time is up.
func (f *flow) together(works ...work) {
	if f.err != nil {
		return
	}
	type pending struct {
		node   *client.Node
		takes  time.Duration
		result any
	}
	var all []pending
	for _, w := range works {
		all = append(all, pending{f.run.Open(w.name, w.input), f.vary(w.typical), w.result})
	}
	slices.SortFunc(all, func(a, b pending) int { return cmp.Compare(a.takes, b.takes) })
	var passed time.Duration
	for _, p := range all {
		f.err, passed = f.pass(p.takes-passed), p.takes
		p.node.Close(p.result, f.err)
	}
}

func (f *flow) delegate(name, script string, o order, workflow func(*flow, order)) {
	if f.err != nil {
		return
	}
	node, run := f.run.Delegate(name, script, client.RunOptions{Params: o, Labels: o.labels()})
	child := &flow{run: run, dice: f.dice, pass: f.pass}
	workflow(child, o)
	run.Close(child.err)
	node.Close(nil, child.err)
	if child.err != nil {
		f.err = fmt.Errorf("%s: %w", name, child.err)
	}
}
