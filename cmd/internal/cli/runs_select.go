package cli

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
)

var selectableStates = []string{wire.Running, wire.Done, wire.Failed, stateStalled, wire.Unknown}

// A runSelection is the flags that choose runs.
type runSelection struct {
	states, workflows, labels []string
	since, until              momentFlag
	search, rawFilter         string
	roots                     bool
}

func (s *runSelection) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVarP(&s.states, "status", "s", nil, strings.Join(selectableStates, ", "))
	flags.StringArrayVarP(&s.workflows, "workflow", "w", nil, "the workflow's full name")
	flags.StringArrayVarP(&s.labels, "label", "l", nil, "name=value, or only a name that the run must have")
	flags.Var(&s.since, "since", "started at or after: 90m, 7d, 2026-08-29 or '2026-08-29 14:00'")
	flags.Var(&s.until, "until", "started before, written as for --since")
	flags.StringVar(&s.search, "search", "", "text in any name, error, label, parameter, input or result")
	flags.BoolVar(&s.roots, "roots", false, "leave out child runs")
	flags.StringVar(&s.rawFilter, "filter", "", "a JSON filter, as the listExecutions query takes it")
	_ = cmd.RegisterFlagCompletionFunc("status", cobra.FixedCompletions(selectableStates, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("workflow", a.completeFromWorker(workflowCompletions))
	_ = cmd.RegisterFlagCompletionFunc("label", a.completeFromWorker(labelCompletions))
}

func (s *runSelection) filter() (json.RawMessage, error) {
	all, err := s.labelConditions()
	if err != nil {
		return nil, err
	}
	var states []condition
	for _, given := range s.states {
		switch state := strings.ToLower(strings.TrimSpace(given)); {
		case state == stateStalled:
			states = append(states, where("stalled", "eq", true))
		case slices.Contains(selectableStates, state):
			states = append(states, where("status", "eq", state))
		default:
			return nil, usageErrorf("--status must be one of %s, not %q", strings.Join(selectableStates, ", "), given)
		}
	}
	add := func(given bool, c condition) {
		if given {
			all = append(all, c)
		}
	}
	add(len(states) > 0, condition{"OR": states})
	add(len(s.workflows) > 0, where("workflow", "in", s.workflows))
	add(!s.since.IsZero(), where("startedAt", "gte", s.since.UnixMilli()))
	add(!s.until.IsZero(), where("startedAt", "lt", s.until.UnixMilli()))
	add(s.roots, where("parentExecutionId", "eq", nil))
	return filterOf(all, s.rawFilter)
}

func (s *runSelection) labelConditions() (all []any, err error) {
	values := map[string][]string{}
	for _, label := range s.labels {
		switch name, value, hasValue := strings.Cut(label, "="); {
		case name == "":
			return nil, usageErrorf("--label must be name=value, such as order=42, not %q", label)
		case hasValue:
			values[name] = append(values[name], value)
		default:
			all = append(all, where("labels."+name, "notEq", nil))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, where("labels."+name, "in", values[name]))
	}
	return all, nil
}
