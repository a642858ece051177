package retention

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A model applies the rules of docs/retention.md by brute force.
type model struct {
	limits        Limits
	runs          map[string]*modelRun
	writes        int
	now, listened time.Duration
}

type modelRun struct {
	id, workflow, status, parent string
	// sizes are those of the entries, by seq.
	sizes map[int]int
	write int
	tree  *modelTree
}

type modelTree struct {
	root           *modelRun
	write          int
	written, heard time.Duration
	// waits is found out when a pass begins.
	waits bool
}

func (r *modelRun) open() bool { return r.status == "" || wire.IsOpen(r.status) }

func (m *model) put(v *runlog.Value, workflow, status, parent string) {
	id := v.Key.ExecutionID
	r := m.runs[id]
	if r == nil {
		r = &modelRun{id: id, sizes: map[int]int{}}
		r.tree, m.runs[id] = &modelTree{root: r}, r
	}
	isRun := v.Key.Seq == wire.RunSeq
	if !isRun || r.open() || !wire.IsOpen(status) {
		r.sizes[v.Key.Seq] = len(v.Raw)
		if isRun {
			r.workflow, r.status, r.parent = workflow, status, parent
		}
	}
	m.join(r, m.runs[r.parent])
	for _, child := range m.runs {
		if child.parent == id {
			m.join(child, r)
		}
	}
	m.writes++
	r.write, r.tree.write, r.tree.written, r.tree.heard = m.writes, m.writes, m.now, m.listened
}

func (m *model) join(child, parent *modelRun) {
	if parent != nil {
		for _, r := range m.members(child.tree) {
			r.tree = parent.tree
		}
	}
}

// members returns a tree's runs, the one written longest ago first.
func (m *model) members(t *modelTree) []*modelRun {
	all := slices.SortedFunc(maps.Values(m.runs), func(a, b *modelRun) int { return a.write - b.write })
	return slices.DeleteFunc(all, func(r *modelRun) bool { return r.tree != t })
}

// A modelClass has its oldest tree first.
type modelClass struct {
	trees       []*modelTree
	runs, bytes int
}

// classes are named by their kind and, but for "open", their workflow.
func (m *model) classes() map[string]*modelClass {
	trees := map[*modelTree]bool{}
	for _, r := range m.runs {
		trees[r.tree] = true
	}
	classes := map[string]*modelClass{}
	for _, t := range slices.SortedFunc(maps.Keys(trees), func(a, b *modelTree) int { return a.write - b.write }) {
		members := m.members(t)
		name := m.className(t, members)
		classes[name] = cmp.Or(classes[name], &modelClass{})
		c := classes[name]
		c.trees, c.runs = append(c.trees, t), c.runs+min(len(members), max(1, m.limits.MaxRuns/10))
		for _, r := range members {
			for _, size := range r.sizes {
				c.bytes += size
			}
		}
	}
	return classes
}

func (m *model) className(t *modelTree, members []*modelRun) string {
	live := slices.ContainsFunc(members, (*modelRun).open) && (t.waits || m.listened-t.heard <= time.Minute)
	switch {
	case !live:
		return fmt.Sprint("finished ", t.root.status == wire.Done, t.root.workflow)
	case slices.ContainsFunc(members, func(r *modelRun) bool { return r != t.root && !r.open() }):
		return "parent " + t.root.workflow
	}
	return "open"
}

// largest returns the oldest tree of the largest class whose name has one of the prefixes, and the size of them all.
func (m *model) largest(size func(*modelClass) int, prefixes ...string) (tree *modelTree, total int) {
	var best *modelClass
	for name, c := range m.classes() {
		if !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) }) {
			continue
		}
		total += size(c)
		if best == nil || cmp.Or(size(c)-size(best), best.trees[0].write-c.trees[0].write) > 0 {
			best, tree = c, c.trees[0]
		}
	}
	return tree, total
}

func (m *model) pass() {
	for _, r := range m.runs {
		r.tree.waits = slices.ContainsFunc(m.members(r.tree), func(r *modelRun) bool { return r.status == wire.Waiting })
	}
	for m.limits.MaxAge > 0 {
		oldest, _ := m.largest(func(*modelClass) int { return 0 }, "finished")
		if oldest == nil || m.now-oldest.written <= m.limits.MaxAge {
			break
		}
		m.remove(m.members(oldest)...)
	}
	for m.limits.MaxRuns > 0 {
		tree, runs := m.largest(func(c *modelClass) int { return c.runs }, "finished")
		if runs <= m.limits.MaxRuns {
			break
		}
		m.remove(m.members(tree)...)
	}
	for removed := m.limits.MaxBytes > 0; removed; {
		removed = m.removeForBytes()
	}
}

func (m *model) removeForBytes() bool {
	bytes := func(c *modelClass) int { return c.bytes }
	tree, others := m.largest(bytes, "finished", "parent")
	silent, open := m.largest(bytes, "open")
	if int64(others+open) <= m.limits.MaxBytes {
		return false
	}
	if int64(open) > m.limits.MaxBytes/4*3 {
		parent, _ := m.largest(bytes, "parent")
		tree = cmp.Or(parent, silent)
	}
	members := m.members(tree)
	if strings.HasPrefix(m.className(tree, members), "finished") {
		m.remove(members...)
		return true
	}
	rank := func(r *modelRun) int {
		switch {
		case r == tree.root:
			return 3
		case r.open():
			return 2
		case slices.ContainsFunc(members, func(child *modelRun) bool { return child.parent == r.id && child.open() }):
			return 1
		}
		return 0
	}
	m.remove(slices.MinFunc(members, func(a, b *modelRun) int { return rank(a) - rank(b) }))
	return true
}

func (m *model) remove(runs ...*modelRun) {
	for _, r := range runs {
		delete(m.runs, r.id)
	}
}

func TestAnyTrafficLeavesWhatTheRulesSay(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			f, m := newFixture(t, Limits{}), &model{runs: map[string]*modelRun{}}
			for round := range 100 {
				if round%20 == 0 {
					m.limits = Limits{
						MaxRuns:  pick(random, 0, 3, 20, 30),
						MaxBytes: pick[int64](random, 0, 3000, 12_000),
						MaxAge:   pick(random, 0, 0, 95*time.Second),
					}
					f.restart(m.limits)
				}
				writeRandomly(random, f, m, round)
				f.deaf = random.IntN(5) == 0
				for step := range pick(random, 1, 1, 2, 5) {
					if step > 0 {
						f.now, m.now = f.now.Add(10*time.Second), m.now+10*time.Second
					}
					if step > 0 && !f.deaf {
						m.listened += 10 * time.Second
					}
					m.pass()
					require.ElementsMatch(t, slices.Collect(maps.Keys(m.runs)), f.keptAfter(0), "round %d", round)
				}
				require.NoError(t, f.log.DB.View(runlog.Check), "round %d", round)
			}
		})
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// writeRandomly writes to a window of ids that moves on. So children come before and after their parents,
// form circles and change parents, and runs are written again after they were removed.
func writeRandomly(random *rand.Rand, f *fixture, m *model, round int) {
	someID := func() string { return fmt.Sprint(2*round + random.IntN(14)) }
	var values []*runlog.Value
	written := map[string]bool{}
	for range 1 + random.IntN(8) {
		id := someID()
		if written[id] {
			continue
		}
		written[id] = true
		workflow, parent := pick(random, "busy", "busy", "busy", "other", "rare"), pick(random, "", "", someID())
		status := pick(random, "running", "running", "waiting", "done", "done", "done", "done", "failed", "cancelled")
		v := runOf(workflow, id, status, parent)
		if random.IntN(4) == 0 {
			v = node(id, 1+random.IntN(3), random.IntN(900))
		}
		values = append(values, v)
		m.put(v, workflow, status, parent)
	}
	f.put(values...)
}
