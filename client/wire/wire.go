// Package wire is the vocabulary that rp-dag shares with runtimes, operators and readers: subjects,
// keys, message types and error codes. It imports only the standard library.
package wire

import "strconv"

// Streams that carry the writes.
const (
	StreamLog      = "DAG_LOG"
	StreamTriggers = "DAG_TRIGGERS"
	StreamDict     = "DAG_DICT"
)

// Subjects that belong to no single command or query.
const (
	SubjectLogCommit       = "dag.log.commit"
	SubjectTriggersChanged = "dag.triggers.changed"
	SubjectRunEvents       = "dag.events.runs"
	SubjectBackfillEvents  = "dag.events.backfill"
	ResultPrefix           = "dag.results."
	QueryPrefix            = "dag.query."
)

// HeaderTimeout on a query says for how many milliseconds its caller waits. After that the worker drops it.
const HeaderTimeout = "Dag-Timeout"

// LogStream names the stream of a log partition.
func LogStream(partition int) string {
	if partition == 0 {
		return StreamLog
	}
	return StreamLog + "_" + strconv.Itoa(partition)
}

// LogSubject names the subject on which a log partition takes announcements.
func LogSubject(partition int) string {
	if partition == 0 {
		return SubjectLogCommit
	}
	return SubjectLogCommit + "." + strconv.Itoa(partition)
}

// A Query declares one read: a request on QueryPrefix+Name and its reply.
type Query[Req, Reply any] struct {
	Name string
	Doc  string
}

// A Command declares one write: a stream message on Subject and its outcome.
type Command[Req, Outcome any] struct {
	Name    string
	Subject string
	Doc     string
}

// Request is the part that every stream message shares.
type Request struct {
	RequestID string `json:"requestId,omitempty" jsonschema:"1 to 128 of A-Za-z0-9_-; the outcome is published on dag.results.<requestId>"`
}

// EnsureRequestID gives the message an id unless it has one, and returns the id in force.
func (r *Request) EnsureRequestID(id string) string {
	if r.RequestID == "" {
		r.RequestID = id
	}
	return r.RequestID
}

// CheckRequestID returns a bad_request unless id is safe as the last token of a subject.
func CheckRequestID(id string) error {
	if len(id) > 128 || !IsName(id) {
		return Errorf(BadRequest, "requestId must be 1 to 128 characters of A-Za-z0-9_-")
	}
	return nil
}

// IsName reports whether s is one or more of A-Za-z0-9_-.
func IsName(s string) bool {
	for _, c := range []byte(s) {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (c < '0' || c > '9') && c != '_' && c != '-' {
			return false
		}
	}
	return s != ""
}

// Result is the part that every outcome shares.
type Result struct {
	OK    bool   `json:"ok"`
	Error *Error `json:"error,omitempty"`
}

// Accepted is the Result of a message that took effect.
var Accepted = Result{OK: true}

// MaxOutcomeList is where lists in an outcome stop.
const MaxOutcomeList = 100

// A Failure names one key that a message could not apply.
type Failure struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}
