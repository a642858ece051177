package main

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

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
	_ = cmd.RegisterFlagCompletionFunc("workflow", a.completeFromLog(workflowCompletions))
	_ = cmd.RegisterFlagCompletionFunc("label", a.completeFromLog(labelCompletions))
}

// A runCondition is {"field":{"op":value}}, or AND or OR over a list of conditions.
type runCondition map[string]any

func whereRun(field, op string, value any) runCondition {
	return runCondition{field: map[string]any{op: value}}
}

func (s *runSelection) filter() (json.RawMessage, error) {
	all, err := s.labelConditions()
	if err != nil {
		return nil, err
	}
	var states []runCondition
	for _, given := range s.states {
		switch state := strings.ToLower(strings.TrimSpace(given)); {
		case state == stateStalled:
			states = append(states, whereRun("stalled", "eq", true))
		case slices.Contains(selectableStates, state):
			states = append(states, whereRun("status", "eq", state))
		default:
			return nil, usageErrorf("--status must be one of %s, not %q", strings.Join(selectableStates, ", "), given)
		}
	}
	add := func(given bool, condition any) {
		if given {
			all = append(all, condition)
		}
	}
	add(len(states) > 0, runCondition{"OR": states})
	add(len(s.workflows) > 0, whereRun("workflow", "in", s.workflows))
	add(!s.since.IsZero(), whereRun("startedAt", "gte", s.since.UnixMilli()))
	add(!s.until.IsZero(), whereRun("startedAt", "lt", s.until.UnixMilli()))
	add(s.roots, whereRun("parentExecutionId", "eq", nil))
	add(s.rawFilter != "", json.RawMessage(s.rawFilter))
	switch {
	case s.rawFilter != "" && !json.Valid([]byte(s.rawFilter)):
		return nil, usageErrorf(`--filter must be JSON, such as '{"durationMs":{"gt":5000}}'`)
	case len(all) == 0:
		return nil, nil
	case len(all) == 1:
		return wire.Encode(all[0])
	}
	return wire.Encode(runCondition{"AND": all})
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
			all = append(all, whereRun("labels."+name, "notEq", nil))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, whereRun("labels."+name, "in", values[name]))
	}
	return all, nil
}

// momentFlag is a time, written as how long ago it was or as a date. Without a zone it is local.
type momentFlag struct{ time.Time }

func (f *momentFlag) Type() string { return "time" }

func (f *momentFlag) String() string {
	if f.IsZero() {
		return ""
	}
	return f.Format(time.RFC3339)
}

func (f *momentFlag) Set(text string) (err error) {
	var ago durationFlag
	if ago.Set(text) == nil && ago >= 0 {
		f.Time = time.Now().Add(-time.Duration(ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if f.Time, err = time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			return nil
		}
	}
	return errors.New("write how long ago, such as 90m or 7d, or a time, such as 2026-08-29 or 2026-08-29T14:00:00Z")
}
