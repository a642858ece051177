package firing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
)

const (
	// untakenGrace lets runtimes restart without a problem showing.
	untakenGrace = 10 * time.Second
	// lossShownFor is how long events that were missed count as a problem.
	lossShownFor = time.Hour
	// shownTriggers is how many triggers a problem names.
	shownTriggers = 5
)

func (s queueStatus) isUntaken() bool {
	return !s.untakenSince.IsZero() && time.Since(s.untakenSince) >= untakenGrace
}

// Problems is a health.Check for what is wrong with some triggers.
func (e *Engine) Problems() (problems []wire.Problem) {
	faults := *e.faults.Load()
	for _, id := range slices.Sorted(maps.Keys(faults))[:min(len(faults), shownTriggers)] {
		problems = append(problems, wire.Problem{
			Part: wire.PartTriggers, Code: "trigger_refused", Cause: fmt.Sprintf("trigger %q: %s", id, faults[id]),
			Remedy: "Change the trigger or the stream. 'rp-dag triggers list' marks every such trigger.",
		})
	}
	if latest := e.capture.loss.Load(); latest != nil && time.Since(latest.At) < lossShownFor {
		problems = append(problems, wire.Problem{
			Part: wire.PartTriggers, Code: "events_missed", Cause: latest.Cause, Since: latest.At,
			Remedy: "Publish those events again. Let a stream keep messages for longer than the worker may be away, " +
				"and send large bursts to a stream of yours, awaiting its answers.",
		})
	}
	untaken := wire.Problem{
		Part: wire.PartTriggers, Code: "firings_untaken", Unit: "firing",
		Remedy: "Start a runtime that takes firings. 'rp-dag runtimes' shows those that are connected, and what they failed at.",
	}
	failures := wire.Problem{
		Part: wire.PartTriggers, Code: "firings_failed", Unit: "firing",
		Remedy: "See why with 'rp-dag firings list --state failed', then use 'firings retry' or 'firings discard'.",
	}
	var untakenIDs, failedIDs []string
	for _, status := range e.tracking.view.Load().queues {
		if status.isUntaken() {
			untakenIDs, untaken.Waiting = append(untakenIDs, status.trigger), untaken.Waiting+status.waiting
		}
		if status.failed > 0 && status.trigger != "" {
			failedIDs, failures.Waiting = append(failedIDs, status.trigger), failures.Waiting+status.failed
		}
	}
	if len(untakenIDs) > 0 {
		untaken.Cause = "no runtime takes the firings of " + NameTriggers(untakenIDs)
		problems = append(problems, untaken)
	}
	if len(failedIDs) > 0 {
		failures.Cause = "firings of " + NameTriggers(failedIDs) + " have failed"
		problems = append(problems, failures)
	}
	return problems
}

// NameTriggers names a few of some triggers in a sentence. It may reorder ids.
func NameTriggers(ids []string) string {
	if len(ids) == 1 {
		return "the trigger " + ids[0]
	}
	slices.Sort(ids)
	if len(ids) > shownTriggers {
		ids = append(ids[:shownTriggers], fmt.Sprint(len(ids)-shownTriggers, " more"))
	}
	return "the triggers " + strings.Join(ids[:len(ids)-1], ", ") + " and " + ids[len(ids)-1]
}

// Outages is a health.Check for the engine's own work. Each is usual for a moment after a start or a reconnect.
func (e *Engine) Outages() (problems []wire.Problem) {
	if e.config.Owner() != nil {
		return nil
	}
	problems = health.If(e.arranging.Err(), wire.Problem{
		Part: wire.PartTriggers, Code: "capture_failing",
		Remedy: "Let the worker list and make streams and consumers. Until then, edits of durable triggers get no outcome.",
	})
	problems = append(problems, health.If(cmp.Or(e.dispatching.Err(), e.scheduling.Err(), e.observing.Err()), wire.Problem{
		Part: wire.PartTriggers, Code: "firings_stuck",
		Remedy: "Mend the cause. Firings wait in the worker's store meanwhile.",
	})...)
	problems = append(problems, health.If(e.erasing.Err(), wire.Problem{
		Part: wire.PartTriggers, Code: "erasure_in_firings",
		Remedy: "Let the worker get and delete messages of " + wire.StreamFirings + " and " + wire.StreamTriggers +
			". Until then, their data stays there, and erased firings may still reach a runtime.",
	})...)
	e.capture.mu.Lock()
	defer e.capture.mu.Unlock()
	for _, stream := range slices.Sorted(maps.Keys(e.capture.readers)) {
		problems = append(problems, health.If(e.config.Bus.Explain(e.capture.readers[stream].loop.Err()), wire.Problem{
			Part: wire.PartTriggers, Code: "events_unread",
			Remedy: "Mend the cause. Events wait in their stream for as long as that keeps them.",
		})...)
	}
	return problems
}
