package triggerfile

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers"
)

// A Step is one command of a Plan.
type Step struct {
	Action string
	// Trigger is as the file wants it, or for a delete as it is stored. Its revision is the stored one.
	Trigger wire.Trigger
	Changes []wire.FieldChange

	growth int
}

// A Plan leads from the stored triggers to a file's.
type Plan struct {
	Steps []Step
	// FirstGrowing is the index of the first step that makes the set larger. The steps before it must
	// finish first, or the set could pass its size limit on the way.
	FirstGrowing int
	// Unchanged counts the declared triggers that are stored as they are declared.
	Unchanged int
	// Undeclared are the stored triggers that the file does not name and that stay.
	Undeclared []string
	// UsesDefault says that Options.DurableByDefault decided for some new trigger.
	UsesDefault bool
	// NewlyCaptured are the topics whose events the worker is to begin keeping for a trigger.
	NewlyCaptured []string
}

// Options are what a file does not say.
type Options struct {
	// Prune deletes the triggers that the file does not name.
	Prune bool
	// DurableByDefault is what a new trigger is if the file does not say.
	DurableByDefault bool
	// Mask hides secrets in the steps' Changes.
	Mask *mask.Masker
}

// NewPlan compares a file with what is stored.
func NewPlan(declared []Declaration, stored []wire.Trigger, options Options) (plan Plan, err error) {
	counterparts, err := pair(declared, stored, options.Prune)
	if err != nil {
		return plan, err
	}
	var shrinking, growing []Step
	named := map[string]bool{}
	for i, d := range declared {
		before := wire.Trigger{}
		if counterparts[i] != nil {
			before = *counterparts[i]
			d.keepUnnamed(before)
		} else if !d.NamesDurable {
			d.Durable, plan.UsesDefault = options.DurableByDefault, true
		}
		if triggers.NeedsCapture(before, d.Trigger) {
			plan.NewlyCaptured = append(plan.NewlyCaptured, d.Topic)
		}
		if d.Params, err = triggers.RestoreParams(d.Params, before.Params); err != nil {
			return Plan{}, wire.Errorf(wire.BadRequest, "line %d: %v", d.Line, err)
		}
		step := stepTo(d.Trigger, counterparts[i], options.Mask)
		named[step.Trigger.ID] = true
		switch {
		case step.growth > 0:
			growing = append(growing, step)
		case len(step.Changes) > 0:
			shrinking = append(shrinking, step)
		default:
			plan.Unchanged++
		}
	}
	var size int
	for _, t := range stored {
		size += triggers.Size(t)
		switch {
		case named[t.ID]:
		case options.Prune:
			plan.Steps = append(plan.Steps, Step{Action: wire.ActionDelete, Trigger: t, growth: -triggers.Size(t)})
		default:
			plan.Undeclared = append(plan.Undeclared, t.ID)
		}
	}
	plan.FirstGrowing = len(plan.Steps) + len(shrinking)
	plan.Steps = slices.Concat(plan.Steps, shrinking, growing)
	for _, step := range plan.Steps {
		size += step.growth
	}
	if size > wire.MaxTriggerSetBytes {
		return Plan{}, wire.Errorf(wire.TooLarge, "all triggers together would take %d bytes and may take %d", size, wire.MaxTriggerSetBytes)
	}
	return plan, nil
}

// keepUnnamed makes sure that a file which is silent on them neither switches on what someone has switched off, nor
// undoes a conversion.
func (d *Declaration) keepUnnamed(stored wire.Trigger) {
	if !d.NamesEnabled {
		d.Enabled = stored.Enabled
	}
	if !d.NamesDurable {
		d.Durable = stored.Durable
	}
}

// pair finds the stored trigger of each declaration, or nil: by id, and else by name among those
// that no id claims.
func pair(declared []Declaration, stored []wire.Trigger, prune bool) ([]*wire.Trigger, error) {
	claimed := map[string]bool{}
	for _, d := range declared {
		claimed[d.ID] = true
	}
	byID, byName := map[string]*wire.Trigger{}, map[string][]*wire.Trigger{}
	byLowerID := map[string]string{}
	for _, t := range stored {
		byID[t.ID] = &t
		if !claimed[t.ID] {
			byLowerID[strings.ToLower(t.ID)] = t.ID
			byName[t.Name] = append(byName[t.Name], &t)
		}
	}
	counterparts := make([]*wire.Trigger, len(declared))
	var faults []error
	for i, d := range declared {
		namesakes, otherCaseID := byName[d.Name], byLowerID[strings.ToLower(d.ID)]
		switch {
		case byID[d.ID] == nil && otherCaseID != "" && !prune:
			// Creating it would make each event start the workflow twice.
			faults = append(faults, wire.Errorf(wire.BadRequest, "line %d: the id %q differs from the stored %q only in letter case; spell it the same, or replace that one with --prune",
				d.Line, d.ID, otherCaseID))
		case d.ID != "":
			counterparts[i] = byID[d.ID]
		case len(namesakes) == 1:
			counterparts[i] = namesakes[0]
		case len(namesakes) > 1:
			faults = append(faults, wire.Errorf(wire.BadRequest, "line %d: the triggers %s and %s are both named %q; add the id of the one that you mean",
				d.Line, namesakes[0].ID, namesakes[1].ID, d.Name))
		}
	}
	return counterparts, errors.Join(faults...)
}

func stepTo(want wire.Trigger, stored *wire.Trigger, masker *mask.Masker) Step {
	if stored == nil {
		return Step{Action: wire.ActionCreate, Trigger: want, growth: triggers.Size(want)}
	}
	want.ID, want.Revision = stored.ID, stored.Revision
	if wire.SameJSON(want.Params, stored.Params) {
		want.Params = stored.Params
	}
	changes := triggers.MaskedDiff(masker, *stored, want)
	return Step{Action: wire.ActionUpdate, Trigger: want, Changes: changes, growth: triggers.Size(want) - triggers.Size(*stored)}
}

// Command returns the step as a message. An update or a delete is refused if the trigger has
// changed since the plan was made.
func (s Step) Command(by wire.Attribution) (subject string, body client.Message) {
	t := s.Trigger
	switch s.Action {
	case wire.ActionCreate:
		return wire.CreateTrigger.Subject, &wire.NewTrigger{
			ID: t.ID, Name: t.Name, Topic: t.Topic, Script: t.Script, Params: t.Params, Enabled: &t.Enabled,
			Durability: t.Durability, Attribution: by,
		}
	case wire.ActionDelete:
		return wire.DeleteTrigger.Subject, &wire.TriggerDeletion{ID: t.ID, IfRevision: &t.Revision, Attribution: by}
	}
	if t.Params == nil {
		t.Params = json.RawMessage("null")
	}
	return wire.UpdateTrigger.Subject, &wire.TriggerUpdate{
		ID: t.ID, Name: &t.Name, Topic: &t.Topic, Script: &t.Script, Params: t.Params, Enabled: &t.Enabled,
		Durable: &t.Durable, When: &t.When, Schedule: &t.Schedule, TimeZone: &t.TimeZone, Concurrency: &t.Concurrency,
		IfRevision: &t.Revision, Attribution: by,
	}
}
