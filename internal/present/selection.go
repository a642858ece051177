package present

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// SelectableStates are the states by which runs can be selected.
var SelectableStates = []string{
	wire.Running, wire.Waiting, wire.Done, wire.Failed, wire.Cancelled, Stalled, wire.Unknown,
}

// A RunSelection chooses runs. A run has to meet every part that is set, and the values of one part
// are alternatives.
type RunSelection struct {
	States, Workflows []string
	// Labels are written name=value, or as a name that the run must have. Each name is a part of its own.
	Labels []string
	// Since and Until bound the start of the run. Until is not included.
	Since, Until time.Time
	// Roots leaves out child runs.
	Roots bool
}

// Filter spells the selection for listExecutions. An error is a bad_request that begins with the
// word "status" or "label".
func (s RunSelection) Filter() (json.RawMessage, error) {
	states, err := stateCondition(s.States)
	if err != nil {
		return nil, err
	}
	all, err := labelConditions(s.Labels)
	if err != nil {
		return nil, err
	}
	all = append(all, states)
	if len(s.Workflows) > 0 {
		all = append(all, filter.Where("workflow", "in", s.Workflows))
	}
	if !s.Since.IsZero() {
		all = append(all, filter.Where("startedAt", "gte", s.Since.UnixMilli()))
	}
	if !s.Until.IsZero() {
		all = append(all, filter.Where("startedAt", "lt", s.Until.UnixMilli()))
	}
	if s.Roots {
		all = append(all, filter.WhereNull("parentExecutionId", "eq"))
	}
	return filter.And(all...), nil
}

func stateCondition(states []string) (json.RawMessage, error) {
	var either []json.RawMessage
	for _, given := range states {
		state := wire.NormalState(strings.ToLower(strings.TrimSpace(given)))
		switch {
		case state == Stalled:
			either = append(either, filter.Where("stalled", "eq", true))
		case slices.Contains(SelectableStates, state):
			either = append(either, filter.Where("status", "eq", state))
		default:
			known := strings.Join(SelectableStates, ", ")
			return nil, wire.Errorf(wire.BadRequest, "status must be one of %s, not %q", known, given)
		}
	}
	return filter.Or(either...), nil
}

func labelConditions(labels []string) ([]json.RawMessage, error) {
	var all []json.RawMessage
	values := map[string][]string{}
	for _, label := range labels {
		name, value, hasValue := strings.Cut(label, "=")
		switch {
		case name == "":
			return nil, wire.Errorf(wire.BadRequest, "label must be name=value, such as order=42, not %q", label)
		case hasValue:
			values[name] = append(values[name], value)
		default:
			all = append(all, filter.WhereNull("labels."+name, "notEq"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, filter.Where("labels."+name, "in", values[name]))
	}
	return all, nil
}
