package cli

import (
	"encoding/json"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
)

// A runSelection is the flags that choose runs.
type runSelection struct {
	present.RunSelection
	since, until             momentFlag
	words, search, rawFilter string
}

func (s *runSelection) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVarP(&s.States, "status", "s", nil, strings.Join(present.SelectableStates, ", "))
	flags.StringArrayVarP(&s.Workflows, "workflow", "w", nil, "the workflow's full name")
	flags.StringArrayVarP(&s.Labels, "label", "l", nil, "name=value, or only a name that the run must have")
	flags.Var(&s.since, "since", "started at or after: 90m, 7d, 2026-08-29 or '2026-08-29 14:00'")
	flags.Var(&s.until, "until", "started before, written as for --since")
	flags.StringVar(&s.words, "words", "", "whole words that a run must all hold, found at once by index")
	flags.StringVar(&s.search, "search", "", "any text, also a part of a word; it reads every run")
	flags.BoolVar(&s.Roots, "roots", false, "leave out child runs")
	flags.StringVar(&s.rawFilter, "filter", "", "a JSON filter, as the listExecutions query takes it")
	_ = cmd.RegisterFlagCompletionFunc("status", cobra.FixedCompletions(present.SelectableStates, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("workflow", a.completeFromWorker(workflowCompletions))
	_ = cmd.RegisterFlagCompletionFunc("label", a.completeFromWorker(labelCompletions))
}

func (s *runSelection) filter() (json.RawMessage, error) {
	s.Since, s.Until = s.since.Time, s.until.Time
	conditions, err := s.Filter()
	if err != nil {
		return nil, usageErrorf("--%v", err)
	}
	return filterOf([]json.RawMessage{conditions}, s.rawFilter)
}

// request asks for the selected runs.
func (s *runSelection) request() (wire.ListExecutionsRequest, error) {
	filter, err := s.filter()
	return wire.ListExecutionsRequest{Filter: filter, Words: s.words, Search: s.search}, err
}
