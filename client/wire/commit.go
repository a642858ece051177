package wire

// CommitLog announces log entries that wait in Valkey.
var CommitLog = Command[Announcement, CommitOutcome]{
	Name: "commitLog", Subject: SubjectLogCommit,
	Doc: "Move the log entries under these Valkey keys to the store.",
}

// An Announcement names log keys that a runtime has written to Valkey.
type Announcement struct {
	Request
	Keys []string `json:"keys"`
}

// CommitOutcome counts each distinct key of an announcement once, and in place of a pack each of its lines.
type CommitOutcome struct {
	Result
	Committed   int       `json:"committed"`
	FailedCount int       `json:"failedCount"`
	Failed      []Failure `json:"failed"`
}

// Reasons why a log key was not committed.
const (
	ReasonBadKey   = "bad_key"
	ReasonMissing  = "missing"
	ReasonBadEntry = "bad_entry"
	ReasonTooLarge = "too_large"
	ReasonDamaged  = "damaged"
)

// ReasonMalformed is given in a reject for a key that was committed, but has a malformed field.
const ReasonMalformed = "malformed"

// RunsChanged is the body of SubjectRunEvents.
type RunsChanged struct {
	IDs []string `json:"ids" jsonschema:"runs that were written since the last event"`
	// More tells a listener to assume that any run may have changed.
	More bool `json:"more,omitempty" jsonschema:"more runs changed than are listed"`
}
