package firing

import (
	"fmt"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/time/rate"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers/condition"
	"github.com/rp-dag/rp-dag/triggers/topics"
)

// rules are the triggers at one revision, with the earlier versions that unread events may still need. They are
// never changed, so readers share them.
type rules struct {
	revision uint64
	since    time.Time
	// latestEdit is the time of the newest version.
	latestEdit time.Time
	// whole is false if damage hides a trigger, which must then not be taken for deleted.
	whole bool

	// all has every trigger, oldest first, and durable those that are durable now.
	all, durable []*rule
	byQueue      map[string]*rule
	// byTopic has the durable versions, and topics their topics.
	byTopic    topics.Index[[]*version]
	topics     []string
	conditions map[string]*condition.Condition
}

// A rule is one trigger.
type rule struct {
	queue string
	// versions are newest first.
	versions []*version
	// skips limits how many skipped events are recorded for each cause.
	skips *[skipCauses]*rate.Limiter
}

func (r *rule) current() *version { return r.versions[0] }

// isOrdered reports whether the trigger's firings are handled in the order of their events.
func (r *rule) isOrdered() bool { return r != nil && r.current().Concurrency == 1 }

// at returns the version that was in force at a time, or nil.
func (r *rule) at(t time.Time) *version {
	for _, v := range r.versions {
		if !v.UpdatedAt.After(t) {
			return v
		}
	}
	return nil
}

// A version is a trigger from its UpdatedAt until the next edit.
type version struct {
	wire.Trigger
	rule      *rule
	condition *condition.Condition
	params    condition.Params
}

// rulesAt returns rules that are no older than a transaction, and reach back to the oldest unread event.
func (e *Engine) rulesAt(tx *bolt.Tx, since time.Time) *rules {
	revision := e.config.Triggers.Revision(tx)
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	if e.rules != nil && e.rules.revision >= revision && !since.Before(e.rules.since) {
		return e.rules
	}
	if oldest := oldestUnread(tx); oldest.Before(since) {
		since = oldest
	}
	timelines, whole := e.config.Triggers.Timelines(tx, since)
	e.rules = newRules(timelines, e.rules)
	e.rules.revision, e.rules.since, e.rules.whole = revision, since, whole
	return e.rules
}

func (e *Engine) currentRules() (current *rules, err error) {
	err = e.config.Store.View(func(tx *bolt.Tx) error {
		current = e.rulesAt(tx, oldestUnread(tx))
		return nil
	})
	return current, err
}

// newRules takes over from earlier rules, which may be nil, what is costly to make or has a state.
func newRules(timelines [][]wire.Trigger, earlier *rules) *rules {
	if earlier == nil {
		earlier = &rules{}
	}
	rs := &rules{byQueue: map[string]*rule{}, conditions: map[string]*condition.Condition{}}
	for _, timeline := range timelines {
		r := &rule{queue: QueueName(timeline[0])}
		if known := earlier.byQueue[r.queue]; known != nil {
			r.skips = known.skips
		} else {
			r.skips = newSkipLimiters()
		}
		for _, t := range timeline {
			r.versions = append(r.versions, rs.add(&version{Trigger: t, rule: r}, earlier))
		}
		rs.all, rs.byQueue[r.queue] = append(rs.all, r), r
		if r.current().Durable {
			rs.durable = append(rs.durable, r)
		}
		if edited := r.current().UpdatedAt; edited.After(rs.latestEdit) {
			rs.latestEdit = edited
		}
	}
	return rs
}

func (rs *rules) add(v *version, earlier *rules) *version {
	if v.When != "" {
		compiled := rs.conditions[v.When]
		if compiled == nil {
			compiled = earlier.conditions[v.When]
		}
		if compiled == nil {
			// It was checked when it was stored. If it fails now, judge says so for each event.
			compiled, _ = condition.Compile(v.When)
		}
		v.condition, v.params, rs.conditions[v.When] = compiled, condition.NewParams(v.Params), compiled
	}
	if v.Durable && v.Topic != "" {
		versions := rs.byTopic.At(v.Topic)
		if len(*versions) == 0 {
			rs.topics = append(rs.topics, v.Topic)
		}
		*versions = append(*versions, v)
	}
	return v
}

// matching appends to found the versions that were durable, and had a subject in their topic, at a time.
func (rs *rules) matching(subject string, at time.Time, found []*version) []*version {
	var room [4][]*version
	for _, versions := range rs.byTopic.Overlapping(subject, room[:0]) {
		for _, v := range versions {
			// The index takes a * or > in the subject for a wildcard, which in an event it is not.
			if v.rule.at(at) == v && wire.TopicMatches(v.Topic, subject) {
				found = append(found, v)
			}
		}
	}
	return found
}

// currentTopics lists the topics of the triggers that are durable now, oldest first.
func (rs *rules) currentTopics() (list []string) {
	for _, r := range rs.durable {
		list = append(list, r.current().Topic)
	}
	return slices.DeleteFunc(list, func(topic string) bool { return topic == "" })
}

// A skipCause is why an event fires nothing.
type skipCause int

const (
	switchedOff skipCause = iota
	tooManyHops
	conditionFalse
	conditionFailed
	skipCauses
	// fires is no cause.
	fires = skipCauses
)

var skipCauseNames = [skipCauses]string{"off", "hops", "condition", "error"}

// judge says whether an event fires a version, and if not, why.
func (v *version) judge(ev *condition.Event) (cause skipCause, reason string) {
	if !v.Enabled {
		return switchedOff, "the trigger was off"
	}
	if hops := wire.Hops(ev.Header); hops >= wire.MaxHops {
		return tooManyHops, fmt.Sprintf("the event has made %d hops, and the hop limit is %d: do triggers fire each other in a loop?",
			hops, wire.MaxHops)
	}
	if v.When == "" {
		return fires, ""
	}
	if v.condition == nil {
		return conditionFailed, "error in the condition: it does not compile"
	}
	holds, err := v.condition.Holds(ev, v.params)
	switch {
	case err != nil:
		return conditionFailed, "error in the condition: " + wire.Clip(err.Error(), 300)
	case !holds:
		return conditionFalse, "the condition is false"
	}
	return fires, ""
}

// Judge says what a trigger would make of an event. A nil body stands for one that is not known.
func (e *Engine) Judge(t wire.Trigger, ev *condition.Event) (wire.Verdict, error) {
	v := &version{Trigger: t}
	if t.When != "" {
		current, err := e.currentRules()
		if err != nil {
			return wire.Verdict{}, err
		}
		v.condition, v.params = current.conditions[t.When], condition.NewParams(t.Params)
	}
	cause, reason := v.judge(ev)
	switch {
	case cause == conditionFailed && ev.Body == nil:
		cause, reason = fires, "the condition depends on the event's data"
	case cause == conditionFailed:
		reason = e.explainError(v, ev)
	case cause == fires && t.When != "":
		reason = "the condition is true"
	}
	return wire.Verdict{Trigger: t.ID, Fires: cause == fires, Reason: reason}, nil
}

// newSkipLimiters lets a trigger record a burst of skipped events, and then a steady sample.
func newSkipLimiters() *[skipCauses]*rate.Limiter {
	var limiters [skipCauses]*rate.Limiter
	for i := range limiters {
		limiters[i] = rate.NewLimiter(10, 1000)
	}
	return &limiters
}
