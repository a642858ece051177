package partition

import (
	"cmp"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/worker/lease"
)

const (
	codeSilent    = "partition_silent"
	codeDisagrees = "partition_count_disagrees"
)

// Problems gives what the leases show to be wrong with the other workers.
func (g *Group) Problems() []wire.Problem {
	l := g.layout.Load()
	own, surveyed := l.owners[g.config.Partition]
	if !surveyed {
		return nil
	}
	problems := l.disagreementProblems()
	for _, n := range l.members {
		// Both times are on the clock of NATS.
		owner, owned := l.owners[n]
		if n != g.config.Partition && (!owned || owner.Released || own.RenewedAt.Sub(owner.RenewedAt) > lease.Term) {
			problems = append(problems, silentProblem(n, l.silent(n)))
		}
	}
	return problems
}

func (l *layout) disagreementProblems() []wire.Problem {
	if l.disagreement == "" {
		return nil
	}
	return []wire.Problem{{
		Part: wire.PartPartitions, Code: codeDisagrees, Cause: l.disagreement,
		Remedy: "Restart the remaining workers with the new --partitions.",
	}}
}

func silentProblem(n int, cause error) wire.Problem {
	return wire.Problem{
		Part: wire.PartPartitions, Code: codeSilent, Cause: cause.Error(), Partition: &n,
		Remedy: "Start its worker. Its messages wait in the stream, and queries about the whole log fail meanwhile.",
	}
}

// mergeProblems labels each worker's problems with its partition. What one worker says of another is
// replaced by who has just answered, and the count is judged by this worker alone.
func mergeProblems(members []int, own int, parts []wire.Status, failures []error) []wire.Problem {
	merged := []wire.Problem{}
	silentSince := map[int]time.Time{}
	for i, n := range members {
		for _, p := range parts[i].Problems {
			switch {
			case p.Code == codeSilent && p.Partition != nil:
				silentSince[*p.Partition] = p.Since
			case p.Code != codeDisagrees:
				p.Partition = &n
				merged = append(merged, p)
			case i == own:
				merged = append(merged, p)
			}
		}
	}
	for i, n := range members {
		if failures[i] != nil {
			p := silentProblem(n, failures[i])
			p.Since = cmp.Or(silentSince[n], time.Now().UTC())
			merged = append(merged, p)
		}
	}
	return merged
}
