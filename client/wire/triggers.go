package wire

import (
	"encoding/json"
	"time"
)

// Commands on triggers.
var (
	CreateTrigger = Command[NewTrigger, TriggerOutcome]{
		Name: "createTrigger", Subject: "dag.triggers.create",
		Doc: "Add a trigger: when an event appears on its topic, runtimes start its script.",
	}
	UpdateTrigger = Command[TriggerUpdate, TriggerOutcome]{
		Name: "updateTrigger", Subject: "dag.triggers.update",
		Doc: "Change the given fields of a trigger, and leave the others as they are.",
	}
	DeleteTrigger = Command[TriggerDeletion, DeletionOutcome]{
		Name: "deleteTrigger", Subject: "dag.triggers.delete",
		Doc: "Remove a trigger. Its history stays.",
	}
)

// Queries on triggers.
var (
	ListTriggers = Query[TriggerListRequest, TriggerList]{
		Name: "listTriggers",
		Doc:  "Triggers, enabled or not, oldest first.",
	}
	ActiveTriggers = Query[Empty, ActiveSet]{
		Name: "activeTriggers",
		Doc:  "Every enabled trigger in one reply, for runtimes.",
	}
	MatchTriggers = Query[MatchRequest, Matches]{
		Name: "matchTriggers",
		Doc:  "The triggers that an event on a subject would fire, and those that match it but are off.",
	}
	TriggerHistory = Query[HistoryRequest, Page[TriggerChange]]{
		Name: "triggerHistory",
		Doc:  "Changes to one trigger or to all, newest first.",
	}
)

// MaxTriggerSetBytes bounds all triggers together, as JSON, so that they fit one reply.
const MaxTriggerSetBytes = 768 << 10

// A Trigger says: when an event appears on Topic, run Script.
type Trigger struct {
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Topic     string          `json:"topic" jsonschema:"a NATS subject pattern"`
	Script    string          `json:"script"`
	Params    json.RawMessage `json:"params,omitempty" jsonschema:"a JSON object for the workflow"`
	Enabled   bool            `json:"enabled"`
	Revision  uint64          `json:"revision" jsonschema:"1 when created, and one more with each change"`
	CreatedAt time.Time       `json:"createdAt"`
	UpdatedAt time.Time       `json:"updatedAt"`
	// UnknownScript is worked out when listing, since the catalogue changes with deployments.
	UnknownScript bool `json:"unknownScript,omitempty" jsonschema:"in listings: the catalogue is not empty and lacks the script"`
}

// TriggerQueue names the queue group in which a runtime's replicas subscribe for a trigger.
func TriggerQueue(id string) string { return "dag-" + id }

// Attribution is who made a change and why. The history keeps it.
type Attribution struct {
	Actor  string `json:"actor,omitempty" jsonschema:"who makes the change"`
	Reason string `json:"reason,omitempty" jsonschema:"why it is made"`
}

// NewTrigger is the body of CreateTrigger.
type NewTrigger struct {
	Request
	ID      string          `json:"id,omitempty" jsonschema:"up to 512 bytes, without spaces; derived from the message unless set"`
	Name    string          `json:"name"`
	Topic   string          `json:"topic" jsonschema:"a NATS subject pattern, such as order.paid.>"`
	Script  string          `json:"script"`
	Params  json.RawMessage `json:"params,omitempty" jsonschema:"a JSON object for the workflow"`
	Enabled *bool           `json:"enabled,omitempty" jsonschema:"true unless set"`
	Attribution
}

// TriggerUpdate is the body of UpdateTrigger. A field that is left out keeps its value.
type TriggerUpdate struct {
	Request
	ID         string          `json:"id"`
	Name       *string         `json:"name,omitempty"`
	Topic      *string         `json:"topic,omitempty"`
	Script     *string         `json:"script,omitempty"`
	Params     json.RawMessage `json:"params,omitempty" jsonschema:"replaces the whole object; null removes it"`
	Enabled    *bool           `json:"enabled,omitempty"`
	IfRevision *uint64         `json:"ifRevision,omitempty" jsonschema:"refuse with conflict unless the trigger has this revision"`
	Attribution
}

// TriggerDeletion is the body of DeleteTrigger.
type TriggerDeletion struct {
	Request
	ID         string  `json:"id"`
	IfRevision *uint64 `json:"ifRevision,omitempty" jsonschema:"refuse with conflict unless the trigger has this revision"`
	Attribution
}

// TriggerOutcome is the trigger as a create or an update left it.
type TriggerOutcome struct {
	Result
	Trigger   Trigger `json:"trigger"`
	Unchanged bool    `json:"unchanged,omitempty" jsonschema:"the trigger had these values already, and keeps its revision"`
}

// DeletionOutcome tells whether there was a trigger to delete.
type DeletionOutcome struct {
	Result
	Deleted bool `json:"deleted"`
}

// TriggersChanged is the body of SubjectTriggersChanged.
type TriggersChanged struct {
	Revision uint64 `json:"revision" jsonschema:"counts changes to the whole set; a rebuilt store may count fewer"`
}

// TriggerListRequest is the request of ListTriggers.
type TriggerListRequest struct {
	Paging
	Filter json.RawMessage `json:"filter,omitempty" jsonschema:"conditions on id, name, topic, script and enabled"`
}

// TriggerList is one page of triggers.
type TriggerList struct {
	Page[Trigger]
	Revision uint64 `json:"revision" jsonschema:"of the whole set; pages with the same revision fit together"`
	Stale    bool   `json:"stale,omitempty" jsonschema:"the worker cannot see the stream or has not caught up with it, so newer commands may wait"`
}

// ActiveSet is every enabled trigger.
type ActiveSet struct {
	Items    []Trigger `json:"items"`
	Revision uint64    `json:"revision" jsonschema:"of the whole set"`
}

// MatchRequest is the request of MatchTriggers.
type MatchRequest struct {
	Topic string `json:"topic" jsonschema:"the subject of an event, without wildcards"`
}

// Matches are the triggers whose topic matches a subject.
type Matches struct {
	Items    []Trigger `json:"items" jsonschema:"those that would fire"`
	Disabled []Trigger `json:"disabled" jsonschema:"those that match but are off"`
}

// HistoryRequest is the request of TriggerHistory.
type HistoryRequest struct {
	Paging
	ID string `json:"id,omitempty" jsonschema:"one trigger, which may have been deleted; all unless set"`
}

// What a TriggerChange did.
const (
	ActionCreate = "create"
	ActionUpdate = "update"
	ActionDelete = "delete"
)

// A TriggerChange is one entry of the history.
type TriggerChange struct {
	Revision uint64    `json:"revision" jsonschema:"of the whole set after the change"`
	Action   string    `json:"action" jsonschema:"create, update or delete"`
	ID       string    `json:"id"`
	Time     time.Time `json:"time" jsonschema:"when the stream stored the command"`
	Attribution
	Trigger Trigger       `json:"trigger" jsonschema:"after the change; for a delete, as it last was"`
	Changes []FieldChange `json:"changes,omitempty" jsonschema:"the fields that an update altered"`
}

// A FieldChange shows one altered field to people. Long values are cut short.
type FieldChange struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}
