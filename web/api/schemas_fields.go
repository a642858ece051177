package api

import (
	"reflect"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/access"
)

// A field is one JSON member of a wire type, in whatever message that type appears.
type field struct {
	owner reflect.Type
	name  string
}

func fieldOf[T any](name string) field { return field{reflect.TypeFor[T](), name} }

// writtenStates are those that a runtime may write.
var writtenStates = []string{wire.Running, wire.Waiting, wire.Done, wire.Failed, wire.Cancelled, "canceled"}

// enums has the values of each text field that takes only some.
var enums = map[field][]string{
	fieldOf[wire.Run]("status"):              append(slices.Clip(writtenStates), wire.Unknown),
	fieldOf[wire.Row]("state"):               writtenStates,
	fieldOf[wire.Row]("kind"):                {wire.KindNode, wire.KindSub},
	fieldOf[wire.Row]("link"):                {wire.LinkMissing, wire.LinkRemoved, wire.LinkCycle, wire.LinkTooDeep},
	fieldOf[wire.TrendRequest]("step"):       {wire.StepHour, wire.StepDay},
	fieldOf[wire.Firing]("state"):            wire.FiringStates,
	fieldOf[wire.FiringListRequest]("state"): wire.FiringStates,
	fieldOf[wire.TriggerChange]("action"):    {wire.ActionCreate, wire.ActionUpdate, wire.ActionDelete},
	fieldOf[wire.Revision]("action"):         {wire.RevisionCreated, wire.RevisionUpdated, wire.RevisionDeleted},
	fieldOf[wire.Job]("kind"):                {wire.JobBackfill, wire.JobRewrite, wire.JobRepair, wire.JobDrop},
	fieldOf[wire.Job]("state"):               {wire.Running, wire.Done, wire.JobCancelled},
	fieldOf[wire.SourceStatus]("mode"):       {wire.SyncFollow, wire.SyncPoll, wire.SyncOnce},
	fieldOf[wire.Miss]("reason"): {
		wire.MissAbsent, wire.MissAmbiguous, wire.MissScope, wire.MissUndefined, wire.MissNoLabel, wire.MissUntranslated,
	},
	fieldOf[wire.Error]("code"): {
		string(wire.BadRequest), string(wire.NotFound), string(wire.Conflict), string(wire.TooLarge), string(wire.Unavailable),
		string(wire.Internal), string(access.Unauthorized), string(access.Forbidden), string(access.TooManyTries),
	},
}

// objects has the JSON types of each field that holds users' JSON, but not of any kind.
var objects = map[field][]string{
	fieldOf[wire.Trigger]("params"):       {"object"},
	fieldOf[wire.NewTrigger]("params"):    {"object"},
	fieldOf[wire.TriggerUpdate]("params"): {"object", "null"},
	fieldOf[wire.Change]("data"):          {"object"},
	fieldOf[wire.Record]("data"):          {"object"},
	fieldOf[wire.Record]("rendered"):      {"object"},
}

// filters has the definition that each filter field refers to.
var filters = map[field]string{
	fieldOf[wire.ListExecutionsRequest]("filter"): runFilter,
	fieldOf[wire.TriggerListRequest]("filter"):    triggerFilter,
}

// workersFields are all that an entry in a reply is sure to have: what a runtime left out stays absent.
var workersFields = map[reflect.Type][]string{
	reflect.TypeFor[wire.Run](): {"id"},
	reflect.TypeFor[wire.Row](): {"seq", "depth", "executionId"},
}

// refine adds to the schema of t what its Go type does not say.
func refine(s *schema, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case s.Items != nil:
		// The worker writes an empty list as [].
		s.Type, s.Types = "array", nil
		refine(s.Items, t.Elem())
	case t.Kind() == reflect.Map:
		refine(s.AdditionalProperties, t.Elem())
	case s.Properties != nil:
		refineMembers(s, t)
		if sure, ok := workersFields[t]; ok {
			s.Required = slices.Clone(sure)
		}
	}
}

func refineMembers(s *schema, t reflect.Type) {
	for _, member := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(member.Tag.Get("json"), ",")
		property := s.Properties[name]
		if property == nil {
			continue
		}
		// Such a pointer is left out when it is nil.
		if options == "omitempty" && len(property.Types) == 2 {
			property.Type, property.Types = property.Types[1], nil
		}
		refine(property, member.Type)
		owner := t
		if path := member.Index[:len(member.Index)-1]; len(path) > 0 {
			owner = t.FieldByIndex(path).Type // It is embedded.
		}
		refineField(property, field{owner, name})
	}
}

func refineField(s *schema, f field) {
	for _, value := range enums[f] {
		s.Enum = append(s.Enum, value)
	}
	if types, ok := objects[f]; ok {
		s.Types, s.AdditionalProperties = types, &schema{}
	}
	if name, ok := filters[f]; ok {
		s.Ref = definitions + name
	}
}
