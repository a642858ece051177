package wire

import (
	"encoding/json"
	"time"
)

// The history of dictionaries, and undoing it.
var (
	DictionaryHistory = Query[DictHistoryRequest, Page[DictChange]]{
		Name: "dictionaryHistory",
		Doc:  "The changes to a dictionary's records and definition, newest first.",
	}
	RecordHistory = Query[RecordHistoryRequest, Page[Revision]]{
		Name: "recordHistory",
		Doc:  "Values before and after: those of one record or of the definition, newest first, or all of one change.",
	}
	PreviewRevert = Query[PreviewRevertRequest, RevertPreview]{
		Name: "previewRevert",
		Doc:  "Which changes a revert would undo, what it would do and what stands in its way. It changes nothing.",
	}
	RevertDictionary = Command[RevertRequest, RevertOutcome]{
		Name: "revertDictionary", Subject: "dag.dict.revert",
		Doc: "Undo changes to a dictionary, as a new change. It is refused if a record has been changed again since.",
	}
)

// DictHistoryRequest selects the changes to one dictionary.
type DictHistoryRequest struct {
	Paging
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
}

// A DictChange is one message that altered a dictionary, or all the messages that shared a changeId.
type DictChange struct {
	ID      string    `json:"id"`
	Time    time.Time `json:"time" jsonschema:"when the stream stored its first message"`
	EndedAt time.Time `json:"endedAt" jsonschema:"when the stream stored its last message"`
	Attribution
	ChangeCounts
	Reverts *ChangeRange `json:"reverts,omitempty" jsonschema:"what it undid, if it is a revert"`
}

// ChangeCounts sum up what a change does.
type ChangeCounts struct {
	Created    int  `json:"created"`
	Updated    int  `json:"updated"`
	Deleted    int  `json:"deleted"`
	Definition bool `json:"definition,omitempty" jsonschema:"it sets the definition"`
}

// A ChangeRange is one change, or all changes from one to another.
type ChangeRange struct {
	Change  string `json:"change" jsonschema:"the id of the oldest change"`
	Through string `json:"through,omitempty" jsonschema:"the id of the newest change, if there are several"`
}

// RecordHistoryRequest selects revisions. Give one of Key, Definition and Change.
type RecordHistoryRequest struct {
	Paging
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	Key        string `json:"key,omitempty" jsonschema:"the revisions of this record, even if it is deleted"`
	Definition bool   `json:"definition,omitempty" jsonschema:"the revisions of the definition"`
	Change     string `json:"change,omitempty" jsonschema:"the revisions that the change with this id made"`
}

// Choices counts how many of Key, Definition and Change are given.
func (r RecordHistoryRequest) Choices() int {
	return countTrue(r.Key != "", r.Definition, r.Change != "")
}

func countTrue(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

// A Revision is what one change did to one record, or to the definition.
type Revision struct {
	Key    string    `json:"key,omitempty" jsonschema:"absent for the definition"`
	Action string    `json:"action" jsonschema:"created, updated or deleted"`
	Change string    `json:"change" jsonschema:"the id of the change"`
	Time   time.Time `json:"time"`
	Attribution
	Before  json.RawMessage `json:"before,omitempty"`
	After   json.RawMessage `json:"after,omitempty"`
	Omitted bool            `json:"omitted,omitempty" jsonschema:"a value is left out, because it was damaged or is over 256 KiB"`
}

// What a Revision did.
const (
	RevisionCreated = "created"
	RevisionUpdated = "updated"
	RevisionDeleted = "deleted"
)

// PreviewRevertRequest selects changes. Give one of Change, Last and To.
type PreviewRevertRequest struct {
	Bundle     string    `json:"bundle"`
	Dictionary string    `json:"dictionary"`
	Change     string    `json:"change,omitempty" jsonschema:"the change with this id"`
	Last       bool      `json:"last,omitempty" jsonschema:"the latest change"`
	To         time.Time `json:"to,omitzero" jsonschema:"every change since this time, and the whole of one that was under way"`
}

// Choices counts how many of Change, Last and To are given.
func (r PreviewRevertRequest) Choices() int { return countTrue(r.Change != "", r.Last, !r.To.IsZero()) }

// A RevertEffect is what a revert does, and what it cannot do.
type RevertEffect struct {
	ChangeCounts
	ConflictCount int       `json:"conflictCount"`
	Conflicts     []Failure `json:"conflicts" jsonschema:"the first 100 records that cannot be put back, and why; the definition has no key"`
}

// A RevertPreview names the changes to put into a RevertRequest.
type RevertPreview struct {
	ChangeRange
	Changes int        `json:"changes" jsonschema:"how many changes that is"`
	Oldest  DictChange `json:"oldest"`
	RevertEffect
	Keys          []string    `json:"keys" jsonschema:"the first 100 records that would be put back"`
	NewDefinition *Definition `json:"newDefinition,omitempty" jsonschema:"the definition that would be put back"`
	MisfitList
}

// RevertRequest asks for changes to be undone. It takes only ids, so that it undoes exactly what its
// sender saw, whatever others send meanwhile.
type RevertRequest struct {
	Request
	Attribution
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	ChangeRange
	SkipConflicts bool `json:"skipConflicts,omitempty" jsonschema:"leave the records that cannot be put back, and undo the rest"`
}

// RevertOutcome says what a revert did.
type RevertOutcome struct {
	Result
	RevertEffect
	ChangeID string `json:"changeId,omitempty" jsonschema:"names the revert in the history; absent if there was nothing to undo"`
}
