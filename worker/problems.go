package worker

import (
	"errors"
	"fmt"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
)

const (
	codeNATSUnreachable = "nats_unreachable"
	codeStreamStopped   = "stream_stopped"
	// oldBacklog is how long a message may wait in a stream that is being consumed.
	oldBacklog = time.Minute
)

// Ready says why the worker should get no traffic, or is nil.
func (w *Worker) Ready() error { return health.Unready(w.problems.All()) }

// addOwnProblems starts the list with what every part depends on, so that a cause comes before its effects.
func (w *Worker) addOwnProblems() {
	w.problems.Add(func() []wire.Problem {
		return health.If(w.diskErr(), wire.Problem{
			Part: wire.PartDisk, Code: "disk_full", Unready: true,
			Remedy: "Free some space, or lower --max-bytes or --max-runs. Intake resumes by itself.",
		})
	})
	w.problems.Add(func() []wire.Problem {
		return health.If(w.bus.Err(), wire.Problem{
			Part: wire.PartNATS, Code: codeNATSUnreachable, Unready: true,
			Remedy: "Start NATS, or correct --nats and its credentials. The worker reconnects by itself.",
		})
	})
	w.problems.Add(w.storeProblems)
	w.problems.Add(w.cache.Problems)
	w.problems.Add(w.leaseProblems)
	w.problems.Add(w.streamProblems)
	w.startAtOnce(w.cache.Watch)
	w.startAtOnce(w.problems.Watch)
}

func (w *Worker) leaseProblems() []wire.Problem {
	if w.bus.Err() != nil {
		return nil
	}
	if err := w.lease.Err(); err != nil {
		return health.If(err, wire.Problem{
			Part: wire.PartLease, Code: "lease_not_held", Unready: true,
			Remedy: "This passes within seconds of a start. If it does not, check that JetStream works and admits the worker.",
		})
	}
	if w.isAnswering() {
		return nil
	}
	return health.If(errors.New("not answering queries yet"), wire.Problem{
		Part: wire.PartPartitions, Code: "starting", Unready: true, Remedy: "Wait until the worker has found the others.",
	})
}

// streamProblems names the streams that are not being consumed, unless the lease or NATS is why.
func (w *Worker) streamProblems() (problems []wire.Problem) {
	if w.lease.Err() != nil {
		return nil
	}
	for i, c := range w.consumers {
		stopped := wire.Problem{
			Part: wire.PartOfStream(w.streams[i].Name), Code: codeStreamStopped, Unready: true,
			Remedy: "Mend the cause. Messages wait in the stream, and the worker catches up by itself.",
		}
		if skip, since := c.Stopped(); skip != "" {
			// No other worker would do better, and all else works.
			stopped.Unready, stopped.Since = false, since
			stopped.Remedy = fmt.Sprintf("This is a bug in rp-dag, and the worker's log has the stack. "+
				"To go on without the message, run '%s'.", skip)
		}
		err := w.bus.Explain(c.Err())
		if db := w.storeOf[w.streams[i].Name]; db.Err() != nil {
			err = fmt.Errorf("%s waits for %s.db", w.streams[i].Name, db.Name())
		}
		problems = append(problems, health.If(err, stopped)...)
	}
	return problems
}

// withBacklog adds what only NATS knows of a stream: how much waits behind its problem, or that it is
// far behind or cannot be looked at.
func (w *Worker) withBacklog(problems []wire.Problem, s wire.StreamStatus) []wire.Problem {
	part := wire.PartOfStream(s.Name)
	for i, p := range problems {
		if p.Code == codeStreamStopped && p.Part == part {
			problems[i].Waiting, problems[i].Unit = p.Waiting+s.Backlog, "message"
			return problems
		}
	}
	age := time.Duration(s.BacklogAgeMs) * time.Millisecond
	if age < oldBacklog && (s.Error == "" || w.lease.Err() != nil) {
		return problems
	}
	behind := wire.Problem{
		Part: part, Code: "backlog_old", Since: time.Now().Add(-age).UTC(), Waiting: s.Backlog, Unit: "message",
		Cause:  fmt.Sprintf("the oldest message in %s has waited for %s", s.Name, age.Round(time.Second)),
		Remedy: "If the backlog shrinks, the worker is catching up. If the log's keeps growing, add a partition.",
	}
	if age < oldBacklog {
		behind.Code, behind.Cause = "backlog_unknown", fmt.Sprintf("cannot tell what waits in %s: %s", s.Name, s.Error)
		behind.Remedy = "Check that JetStream answers."
	}
	return append(problems, behind)
}
