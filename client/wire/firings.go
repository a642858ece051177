package wire

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

// The streams of durable triggers. The worker makes each when a trigger first needs it.
const (
	// StreamEvents captures the topics that no other stream holds.
	StreamEvents = "DAG_EVENTS"
	// StreamFirings holds each firing until a runtime has acknowledged it.
	StreamFirings = "DAG_FIRINGS"
)

// SubjectHandlerErrors is where a runtime may publish a HandlerError.
const SubjectHandlerErrors = "dag.triggers.errors"

// The headers that a firing has beside its event's.
const (
	HeaderFiringID = "Dag-Firing-Id"
	HeaderTrigger  = "Dag-Trigger"
	HeaderSubject  = "Dag-Subject"
	HeaderHops     = "Dag-Hops"
)

// MaxHops is the Dag-Hops from which an event fires nothing. It ends a loop of triggers that fire each other.
const MaxHops = 16

// Hops returns the Dag-Hops among an event's headers, in any letter case. It is zero without a number there.
func Hops(header map[string][]string) (hops int) {
	for name, values := range header {
		if len(values) > 0 && strings.EqualFold(name, HeaderHops) {
			// A number that is too large reads as the largest.
			n, _ := strconv.ParseInt(strings.TrimSpace(values[0]), 10, 32)
			hops = max(hops, int(n))
		}
	}
	return hops
}

// The labels that link a run to what started it.
const (
	LabelFiring  = "firing"
	LabelTrigger = "trigger"
)

// FiringIDPrefix starts the id of every firing.
const FiringIDPrefix = "fir-"

// FiringOf returns the id of the firing that started a run, or "". The run has it as a label, or as its id up
// to any dot.
func FiringOf(run Run) string {
	if id := run.Labels[LabelFiring]; id != "" {
		return id
	}
	if strings.HasPrefix(run.ID, FiringIDPrefix) {
		id, _, _ := strings.Cut(run.ID, ".")
		return id
	}
	return ""
}

// Commands on firings.
var (
	FireTrigger = Command[FireRequest, FireOutcome]{
		Name: "fireTrigger", Subject: "dag.triggers.fire",
		Doc: "Fire a durable trigger by hand, whatever its condition says.",
	}
	RetryFirings = Command[FailedFirings, FailedFiringsOutcome]{
		Name: "retryFirings", Subject: "dag.triggers.retry",
		Doc: "Hand failed firings to runtimes again, under the same ids.",
	}
	DiscardFirings = Command[FailedFirings, FailedFiringsOutcome]{
		Name: "discardFirings", Subject: "dag.triggers.discard",
		Doc: "Give failed firings up.",
	}
	EraseFirings = Command[FiringErasure, FiringErasureOutcome]{
		Name: "eraseFirings", Subject: "dag.triggers.erase",
		Doc: "Remove the events from the records of firings. They can then be neither retried nor rerun.",
	}
	ReleaseSubject = Command[SubjectRelease, SubjectReleaseOutcome]{
		Name: "releaseSubject", Subject: "dag.triggers.release",
		Doc: "Stop capturing a subject for a minute, so that a stream of yours can take it over.",
	}
)

// Queries on firings.
var (
	ListFirings = Query[FiringListRequest, FiringList]{
		Name: "listFirings",
		Doc:  "Firings and skipped events, newest first.",
	}
	GetFiring = Query[FiringRequest, FiringDetail]{
		Name: "getFiring",
		Doc:  "One firing with its event.",
	}
	CheckCapture = Query[CaptureRequest, CaptureCheck]{
		Name: "checkCapture",
		Doc:  "Whether new triggers should be durable, and whether the events of some topics can be kept.",
	}
)

// The states of a Firing.
const (
	FiringWaiting = "waiting"
	FiringDone    = "done"
	FiringFailed  = "failed"
	FiringSkipped = "skipped"
)

// FiringStates lists the states of a Firing.
var FiringStates = []string{FiringWaiting, FiringDone, FiringFailed, FiringSkipped}

// A Firing is what one event, scheduled time or command came to for one durable trigger.
type Firing struct {
	ID      string    `json:"id"`
	Trigger string    `json:"trigger"`
	Subject string    `json:"subject" jsonschema:"the event's; empty for a schedule"`
	Time    time.Time `json:"time" jsonschema:"when the event was stored, or the scheduled time"`
	State   string    `json:"state" jsonschema:"waiting, done, failed or skipped"`
	Reason  string    `json:"reason,omitempty" jsonschema:"why it failed, was skipped or still waits"`
	Origin  string    `json:"origin" jsonschema:"for people: the stream and sequence, the schedule, or who fired it"`
}

// FiringListRequest is the request of ListFirings.
type FiringListRequest struct {
	Trigger string `json:"trigger,omitempty" jsonschema:"the id of one trigger; all unless set"`
	State   string `json:"state,omitempty" jsonschema:"waiting, done, failed or skipped; all unless set"`
	Limit   *int   `json:"limit,omitempty" jsonschema:"items to return: 50 unless set, at most 1000"`
	Cursor  string `json:"cursor,omitempty" jsonschema:"the nextCursor of the page before"`
}

// FiringList is one page of firings.
type FiringList struct {
	Page[Firing]
	NextCursor string `json:"nextCursor,omitempty" jsonschema:"absent on the last page"`
}

// Shrink ends the page early, and moves its cursor there.
func (l *FiringList) Shrink(share float64) bool {
	if !l.Page.Shrink(share) {
		return false
	}
	l.NextCursor = l.Items[len(l.Items)-1].ID
	return true
}

// FiringRequest is the request of GetFiring.
type FiringRequest struct {
	ID string `json:"id"`
}

// A FiringDetail is a firing with its event.
type FiringDetail struct {
	Firing
	Headers map[string][]string `json:"headers,omitempty" jsonschema:"the event's, less those of NATS"`
	Data    json.RawMessage     `json:"data,omitempty" jsonschema:"the body, if it is JSON and whole"`
	Bytes   []byte              `json:"bytes,omitempty" jsonschema:"any other body, or the start of a long one, in base64"`
	Size    int                 `json:"size" jsonschema:"of the whole body"`
}

// FireRequest is the body of FireTrigger.
type FireRequest struct {
	Request
	ID      string          `json:"id,omitempty" jsonschema:"the trigger; required without rerun"`
	Data    json.RawMessage `json:"data,omitempty" jsonschema:"the event's body"`
	Subject string          `json:"subject,omitempty" jsonschema:"the event's subject; the trigger's topic unless set"`
	Rerun   string          `json:"rerun,omitempty" jsonschema:"in place of the others: a firing whose event fires its trigger again"`
	Attribution
}

// FireOutcome is the new firing.
type FireOutcome struct {
	Result
	Firing Firing `json:"firing"`
}

// FailedFirings is the body of RetryFirings and DiscardFirings.
type FailedFirings struct {
	Request
	IDs     []string `json:"ids,omitempty" jsonschema:"up to 1000 firings, which must all be failed"`
	Trigger string   `json:"trigger,omitempty" jsonschema:"in place of ids: this trigger's oldest failed firings, up to 1000"`
	Attribution
}

// FailedFiringsOutcome counts the firings that were retried or discarded.
type FailedFiringsOutcome struct {
	Result
	Count int  `json:"count"`
	More  bool `json:"more,omitempty" jsonschema:"the trigger has further failed firings"`
}

// FiringErasure is the body of EraseFirings.
type FiringErasure struct {
	Request
	IDs []string `json:"ids" jsonschema:"up to 1000 firings; one that has no record is passed over"`
}

// FiringErasureOutcome counts the firings that had an event.
type FiringErasureOutcome struct {
	Result
	Erased int `json:"erased"`
}

// SubjectRelease is the body of ReleaseSubject.
type SubjectRelease struct {
	Request
	Subject string `json:"subject" jsonschema:"the subject pattern that your stream is to have"`
	Attribution
}

// SubjectReleaseOutcome says when the worker captures the subject again, unless a stream has taken it.
type SubjectReleaseOutcome struct {
	Result
	Until time.Time `json:"until"`
}

// CaptureRequest is the request of CheckCapture.
type CaptureRequest struct {
	Topics []string `json:"topics,omitempty" jsonschema:"of the durable triggers that are about to be made"`
}

// CaptureCheck is what a tool should know before it makes a trigger.
type CaptureCheck struct {
	DurableByDefault bool         `json:"durableByDefault" jsonschema:"the worker has seen a runtime that takes firings"`
	Refused          []TopicFault `json:"refused,omitempty" jsonschema:"the topics whose events cannot be kept"`
}

// A TopicFault says why a topic cannot be captured.
type TopicFault struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
}

// A HandlerError tells the worker why a handler failed, so that people can see it.
type HandlerError struct {
	Firing string `json:"firing"`
	Error  string `json:"error"`
}
