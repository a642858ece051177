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
	ActiveTriggersFor = Query[ActiveRequest, ActiveSet]{
		Name: "activeTriggers",
		Doc:  "Every enabled trigger in one reply, for runtimes.",
	}
	// ActiveTriggers is ActiveTriggersFor, asked by someone who is no runtime.
	ActiveTriggers = Query[Empty, ActiveSet](ActiveTriggersFor)
	MatchTriggers  = Query[MatchRequest, Matches]{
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

// A Trigger says: when an event appears on Topic, or at the times of Schedule, run Script.
type Trigger struct {
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Topic     string          `json:"topic" jsonschema:"a NATS subject pattern; empty for a schedule"`
	Script    string          `json:"script"`
	Params    json.RawMessage `json:"params,omitempty" jsonschema:"a JSON object for the workflow"`
	Enabled   bool            `json:"enabled"`
	Revision  uint64          `json:"revision" jsonschema:"rises with each change, and never repeats for an id"`
	CreatedAt time.Time       `json:"createdAt"`
	UpdatedAt time.Time       `json:"updatedAt"`
	Durability
	ActiveSince time.Time `json:"activeSince,omitzero" jsonschema:"if durable: since when it is on with this topic or schedule"`

	// The rest is not stored, but worked out for each reply.
	UnknownScript bool        `json:"unknownScript,omitempty" jsonschema:"in listings: the catalogue is not empty and lacks the script"`
	NextTimes     []time.Time `json:"nextTimes,omitempty" jsonschema:"in listings: when an enabled schedule fires next"`
	Waiting       uint64      `json:"waiting,omitempty" jsonschema:"in listings: firings that no runtime has finished"`
	Failed        uint64      `json:"failed,omitempty" jsonschema:"in listings: firings that are kept for a retry"`
	Problem       string      `json:"problem,omitempty" jsonschema:"in listings: why its events are not kept, or its firings not taken"`
	Consumer      string      `json:"consumer,omitempty" jsonschema:"in activeTriggers: its pull consumer on the stream DAG_FIRINGS"`
}

// Durability is what only a trigger has whose events the worker keeps. Each other field implies Durable.
type Durability struct {
	Durable     bool   `json:"durable,omitempty" jsonschema:"the worker keeps its events and hands them to runtimes as firings"`
	When        string `json:"when,omitempty" jsonschema:"a CEL condition over data, subject, headers and params"`
	Schedule    string `json:"schedule,omitempty" jsonschema:"in place of topic: five cron fields, @daily and its like, or @every 90s"`
	TimeZone    string `json:"timeZone,omitempty" jsonschema:"the schedule's IANA zone; UTC unless set"`
	Concurrency int    `json:"concurrency,omitempty" jsonschema:"how many of its firings may be unacknowledged at once"`
}

// Implied reports whether a field is set that makes a trigger durable.
func (d Durability) Implied() bool { return d != Durability{Durable: d.Durable} }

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
	Topic   string          `json:"topic,omitempty" jsonschema:"a NATS subject pattern, such as order.paid.>; required without a schedule"`
	Script  string          `json:"script"`
	Params  json.RawMessage `json:"params,omitempty" jsonschema:"a JSON object for the workflow"`
	Enabled *bool           `json:"enabled,omitempty" jsonschema:"true unless set"`
	Durability
	Attribution
}

// TriggerUpdate is the body of UpdateTrigger. A field that is left out keeps its value.
type TriggerUpdate struct {
	Request
	ID          string          `json:"id"`
	Name        *string         `json:"name,omitempty"`
	Topic       *string         `json:"topic,omitempty"`
	Script      *string         `json:"script,omitempty"`
	Params      json.RawMessage `json:"params,omitempty" jsonschema:"replaces the whole object; null removes it"`
	Enabled     *bool           `json:"enabled,omitempty"`
	Durable     *bool           `json:"durable,omitempty"`
	When        *string         `json:"when,omitempty" jsonschema:"empty removes it"`
	Schedule    *string         `json:"schedule,omitempty" jsonschema:"replaces the topic, as a topic replaces the schedule"`
	TimeZone    *string         `json:"timeZone,omitempty" jsonschema:"empty removes it"`
	Concurrency *int            `json:"concurrency,omitempty" jsonschema:"0 removes it"`
	IfRevision  *uint64         `json:"ifRevision,omitempty" jsonschema:"refuse with conflict unless the trigger has this revision"`
	IfSeen      *Trigger        `json:"ifSeen,omitempty" jsonschema:"the trigger as it was read; refuse with conflict if it was made again since, or if a field that this update alters has changed since"`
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
	Filter json.RawMessage `json:"filter,omitempty" jsonschema:"conditions on id, name, topic, script, enabled, durable and schedule"`
	Reveal bool            `json:"reveal,omitempty" jsonschema:"give the real params, for an export; the read-only token gets them masked all the same"`
	Search string          `json:"search,omitempty" jsonschema:"words that must each be in the id, name, topic, schedule or script, in any letter case"`
}

// TriggerList is one page of triggers.
type TriggerList struct {
	Page[Trigger]
	Revision uint64   `json:"revision" jsonschema:"of the whole set; pages with the same revision fit together"`
	Stale    bool     `json:"stale,omitempty" jsonschema:"the worker cannot see the stream or has not caught up with it, so newer commands may wait"`
	Damaged  []string `json:"damaged,omitempty" jsonschema:"ids of the triggers that are left out because they cannot be read"`
	Mask     string   `json:"mask,omitempty" jsonschema:"with real params: the worker's --mask, for a caller that shows them"`
}

// ActiveRequest is the request of ActiveTriggersFor.
type ActiveRequest struct {
	Runtime *RuntimeReport `json:"runtime,omitempty" jsonschema:"who asks, for listRuntimes"`
}

// ActiveSet is every enabled trigger.
type ActiveSet struct {
	Items    []Trigger `json:"items" jsonschema:"those that are not durable: subscribe to their topics"`
	Durable  []Trigger `json:"durable" jsonschema:"take their firings from their consumers"`
	Draining []Trigger `json:"draining,omitempty" jsonschema:"items that were durable, and still have firings to take"`
	Delivery Delivery  `json:"delivery,omitzero"`
	Damaged  []string  `json:"damaged,omitempty" jsonschema:"ids of the triggers that are left out because they cannot be read"`
	Revision uint64    `json:"revision" jsonschema:"of the whole set"`
}

// Delivery is how the worker wants firings answered.
type Delivery struct {
	AckWaitMs int64   `json:"ackWaitMs" jsonschema:"a firing is delivered again after so long without a sign of its handler"`
	PausesMs  []int64 `json:"pausesMs" jsonschema:"the delay to ask for after a first failure, a second and so on; none after the last"`
}

// MatchRequest is the request of MatchTriggers.
type MatchRequest struct {
	Topic   string            `json:"topic" jsonschema:"the subject of an event, without wildcards"`
	Data    json.RawMessage   `json:"data,omitempty" jsonschema:"the event's body, for conditions"`
	Headers map[string]string `json:"headers,omitempty" jsonschema:"the event's headers, for conditions"`
}

// Matches are the triggers whose topic matches a subject.
type Matches struct {
	Items    []Trigger `json:"items" jsonschema:"those that would fire"`
	Disabled []Trigger `json:"disabled" jsonschema:"those that match but are off"`
	Skipped  []Trigger `json:"skipped,omitempty" jsonschema:"those that match and are on, but would not fire"`
	Verdicts []Verdict `json:"verdicts,omitempty" jsonschema:"one for each that has a condition or is skipped"`
}

// A Verdict says what a trigger makes of an event.
type Verdict struct {
	Trigger string `json:"trigger"`
	Fires   bool   `json:"fires"`
	Reason  string `json:"reason"`
}

// ReasonFor returns the reason of a trigger's verdict, or "" if it has none.
func (m Matches) ReasonFor(id string) string {
	for _, verdict := range m.Verdicts {
		if verdict.Trigger == id {
			return verdict.Reason
		}
	}
	return ""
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
	Damaged bool          `json:"damaged,omitempty" jsonschema:"its stored bytes fail their checksum, and only its revision is known"`
}

// A FieldChange shows one altered field to people. Long values are cut short.
type FieldChange struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}
