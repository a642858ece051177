package wire

import (
	"cmp"
	"encoding/json"
)

// Queries on the execution log.
var (
	ListExecutions = Query[ListExecutionsRequest, Page[Run]]{
		Name: "listExecutions",
		Doc:  "Runs, newest startedAt first, without their params.",
	}
	ExecutionTree = Query[TreeRequest, Tree]{
		Name: "executionTree",
		Doc:  "A run's nodes and those of its children, flattened depth-first, a page at a time.",
	}
	GetEntry = Query[EntryRequest, EntryChunk]{
		Name: "entry",
		Doc:  "The stored bytes of one log key, exactly as the runtime wrote them. The read-only token gets them masked.",
	}
	GetStats = Query[Empty, Stats]{
		Name: "stats",
		Doc:  "Counts of runs by status, by UTC day and by workflow.",
	}
	GetWorkflowStats = Query[WorkflowStatsRequest, WorkflowStats]{
		Name: "workflowStats",
		Doc:  "Counts and durations of each workflow's runs, and how far back the retained history reaches.",
	}
)

// States of runs and nodes. Unknown is a run whose own entry never came.
const (
	Running   = "running"
	Waiting   = "waiting"
	Done      = "done"
	Failed    = "failed"
	Cancelled = "cancelled"
	Unknown   = "unknown"
)

// IsOpen reports whether an entry in this state has yet to close.
func IsOpen(state string) bool { return state == Running || state == Waiting }

// NormalState spells a state as the constants do: a runtime may write "canceled".
func NormalState(state string) string {
	if state == "canceled" {
		return Cancelled
	}
	return state
}

// Kinds of node. A sub node delegates to a child run.
const (
	KindNode = "node"
	KindSub  = "sub"
)

// Reasons why a row's child is not shown beneath it.
const (
	LinkMissing = "missing"
	LinkRemoved = "removed"
	LinkCycle   = "cycle"
	LinkTooDeep = "tooDeep"
)

// A Run is a run's entry and the worker's marks on it. Times are Unix milliseconds.
//
// A runtime may write any JSON object, so decoding never fails on a field's type: a text field holds
// any other value as its JSON, and a number that is none stays unset. Written keeps the original.
type Run struct {
	ID                string            `json:"id"`
	Workflow          string            `json:"workflow,omitempty"`
	Status            string            `json:"status"`
	Params            json.RawMessage   `json:"params,omitempty"`
	StartedAt         int64             `json:"startedAt"`
	EndedAt           *int64            `json:"endedAt"`
	Error             string            `json:"error,omitempty"`
	ParentExecutionID string            `json:"parentExecutionId,omitempty"`
	ParentNode        string            `json:"parentNode,omitempty"`
	ParentSeq         *int              `json:"parentSeq,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Result            json.RawMessage   `json:"result,omitempty"`
	WakeAt            *int64            `json:"wakeAt,omitempty" jsonschema:"when a waiting run means to go on"`
	Traceparent       string            `json:"traceparent,omitempty" jsonschema:"the W3C trace context of whatever started the run"`

	Faults
	Stalled bool           `json:"stalled,omitempty"`
	Omitted map[string]int `json:"omitted,omitempty" jsonschema:"sizes of the fields that were left out; the entry query has them"`

	// Written is the entry's own fields as the runtime wrote them, unknown ones included. Unless it
	// is nil, it is encoded in place of the fields from Workflow to Traceparent.
	Written json.RawMessage `json:"-"`
}

// A Row is a node's entry, its position in a tree and the worker's marks on it. It is decoded as
// leniently as a Run.
type Row struct {
	Seq              int             `json:"seq"`
	Node             string          `json:"node"`
	Kind             string          `json:"kind"`
	State            string          `json:"state"`
	StartedAt        int64           `json:"startedAt"`
	EndedAt          *int64          `json:"endedAt"`
	Input            json.RawMessage `json:"input,omitempty"`
	Result           json.RawMessage `json:"result,omitempty"`
	Error            string          `json:"error,omitempty"`
	ChildExecutionID string          `json:"childExecutionId,omitempty"`
	Attempt          int             `json:"attempt,omitempty" jsonschema:"which try of the step this node is, from 1"`
	WakeAt           *int64          `json:"wakeAt,omitempty" jsonschema:"when a waiting node means to go on"`

	Faults
	Depth         int            `json:"depth"`
	ExecutionID   string         `json:"executionId"`
	Interrupted   bool           `json:"interrupted,omitempty" jsonschema:"open, but its run has closed"`
	GapBefore     int            `json:"gapBefore,omitempty" jsonschema:"sequence numbers before it that never arrived"`
	RemovedBefore int            `json:"removedBefore,omitempty" jsonschema:"sequence numbers before it whose nodes retention removed"`
	Link          string         `json:"link,omitempty" jsonschema:"missing, removed, cycle or tooDeep"`
	PairedChild   string         `json:"pairedChild,omitempty" jsonschema:"the child run that names this open node as its parent"`
	Omitted       map[string]int `json:"omitted,omitempty" jsonschema:"sizes of the fields that were left out; the entry query has them"`

	// Written is the entry's own fields as the runtime wrote them, unknown ones included. Unless it
	// is nil, it is encoded in place of the fields from Node to WakeAt.
	Written json.RawMessage `json:"-"`
}

// Faults are the worker's marks on an entry that is not as it should be.
type Faults struct {
	Refused   string   `json:"refused,omitempty" jsonschema:"it is open, and the last value announced for its key was refused for this reason"`
	Malformed []string `json:"malformed,omitempty" jsonschema:"known fields that are absent though needed, of the wrong type, or times that cannot be milliseconds"`
	Damaged   bool     `json:"damaged,omitempty" jsonschema:"its stored bytes fail their checksum, and are not served"`
}

// Child is the id of the run that the node delegates to, open or closed, or "".
func (r *Row) Child() string { return cmp.Or(r.ChildExecutionID, r.PairedChild) }

// Key is the key of the node's entry.
func (r *Row) Key() Key { return Key{r.ExecutionID, r.Seq} }

// ListExecutionsRequest selects runs.
type ListExecutionsRequest struct {
	Paging
	Filter json.RawMessage `json:"filter,omitempty" jsonschema:"conditions on run fields, as {\"field\":{\"op\":value}}"`
	Words  string          `json:"words,omitempty" jsonschema:"whole words that a run must all hold, in the fields that search looks in; found by index"`
	Search string          `json:"search,omitempty" jsonschema:"a substring of any field but times and states, in any letter case and Unicode normal form"`
	Cursor string          `json:"cursor,omitempty" jsonschema:"the nextCursor of the page before, in place of offset"`
}

// Searches reports whether the request looks for text.
func (r ListExecutionsRequest) Searches() bool { return r.Words != "" || r.Search != "" }

// TreeRequest asks for one page of a run's tree. At most one of Cursor, Offset and At may be set.
type TreeRequest struct {
	ID     string  `json:"id"`
	Limit  int     `json:"limit,omitempty" jsonschema:"rows to return: 1000 unless set"`
	Cursor string  `json:"cursor,omitempty" jsonschema:"the nextCursor of the page before"`
	Offset int     `json:"offset,omitempty" jsonschema:"rows to skip; unlike a cursor, an offset shifts while the tree grows"`
	At     *RowRef `json:"at,omitempty" jsonschema:"open the page that holds this row"`
}

// A RowRef names one row of a tree.
type RowRef struct {
	ExecutionID string `json:"executionId"`
	Seq         int    `json:"seq"`
}

// A Tree is one page of a run and its descendants.
type Tree struct {
	Execution  Run          `json:"execution"`
	Executions []Run        `json:"executions" jsonschema:"the runs that this page touches, the root first"`
	Rows       []Row        `json:"rows"`
	TotalRows  int          `json:"totalRows"`
	Offset     int          `json:"offset,omitempty" jsonschema:"rows of the tree that come before this page"`
	Failure    *TreeFailure `json:"failure,omitempty"`
	Current    *TreeCurrent `json:"current,omitempty"`
	NextCursor string       `json:"nextCursor,omitempty"`
}

// TreeFailure is the node that explains a failed run, however deep in its children. If no node does, it has
// the run's own error, Seq is RunSeq, and the JSON has neither seq nor node.
type TreeFailure struct {
	ExecutionID string `json:"executionId"`
	Seq         int    `json:"seq,omitempty"`
	Node        string `json:"node,omitempty"`
	Error       string `json:"error"`
	Open        bool   `json:"open,omitempty" jsonschema:"the node never closed, so the error is that of a run"`
}

// Key is the key of the entry that the failure names: a node's, or the run's own.
func (f *TreeFailure) Key() Key { return Key{f.ExecutionID, f.Seq} }

// TreeCurrent is where an open run is now: its last open node, followed down through open children.
type TreeCurrent struct {
	ExecutionID string `json:"executionId"`
	Seq         int    `json:"seq"`
	Node        string `json:"node"`
	StartedAt   int64  `json:"startedAt"`
	Waiting     bool   `json:"waiting,omitempty"`
	WakeAt      *int64 `json:"wakeAt,omitempty"`
}

// EntryRequest asks for an entry's bytes from an offset on.
type EntryRequest struct {
	Key    string `json:"key"`
	Offset int    `json:"offset,omitempty"`
	Masked bool   `json:"masked,omitempty" jsonschema:"hide secrets as a tree does; the read-only token gets nothing else"`
}

// An EntryChunk is as much of an entry as fits a message.
type EntryChunk struct {
	Size       int    `json:"size"`
	Data       []byte `json:"data"`
	NextOffset int    `json:"nextOffset,omitempty"`
	Checksum   string `json:"checksum,omitempty" jsonschema:"of the whole entry, if it takes several chunks; it differs between them if the entry was rewritten"`
}
