package wire

import (
	"strconv"
	"time"
)

// EraseRuns erases trees on one partition. Send it on EraseSubject of each, as client.Erase does.
var EraseRuns = Command[EraseRequest, EraseOutcome]{
	Name: "eraseRuns", Subject: "dag.log.erase",
	Doc: "Erase the whole trees of these runs, and refuse their entries for 7 days. Over HTTP it reaches every partition.",
}

// Queries on erasure.
var (
	PreviewErasure = Query[PreviewErasureRequest, ErasurePreview]{
		Name: "previewErasure",
		Doc:  "The trees that erasing these runs would take, on every partition.",
	}
	ListErasures = Query[Paging, Page[Erasure]]{
		Name: "listErasures",
		Doc:  "Who erased which runs and why, newest first.",
	}
)

// ErasedFor is how long after an erasure the entries of its runs are cleared from Valkey and not stored.
const ErasedFor = 7 * 24 * time.Hour

// EraseSubject names the subject on which a log partition takes erasures.
func EraseSubject(partition int) string {
	if partition == 0 {
		return EraseRuns.Subject
	}
	return EraseRuns.Subject + "." + strconv.Itoa(partition)
}

// EraseRequest is the body of EraseRuns.
type EraseRequest struct {
	Request
	IDs []string `json:"ids" jsonschema:"any run of each tree"`
	Attribution
	// An older store may not know which runs belong together, so the worker writes that to the stream.
	FollowUp bool     `json:"followUp,omitempty" jsonschema:"set by the worker, when it names what else an erasure took"`
	Firings  []string `json:"firings,omitempty" jsonschema:"in a follow-up to partition 0: the firings that started the runs"`
}

// Check returns a bad_request unless the request can be carried out.
func (r EraseRequest) Check() error {
	if len(r.IDs) == 0 && (!r.FollowUp || len(r.Firings) == 0) {
		return Errorf(BadRequest, `field "ids" must name at least one run`)
	}
	if err := CheckRunIDs(r.IDs); err != nil {
		return err
	}
	return r.Attribution.Check()
}

// CheckRunIDs returns a bad_request if no run can have one of the ids.
func CheckRunIDs(ids []string) error {
	for i, id := range ids {
		if id == "" || len(id) > MaxIDBytes {
			return Errorf(BadRequest, "ids[%d] has %d bytes, and a run's id has 1 to %d", i, len(id), MaxIDBytes)
		}
	}
	return nil
}

// EraseOutcome counts what an erasure took.
type EraseOutcome struct {
	Result
	Erased int `json:"erased" jsonschema:"runs, child runs counted"`
}

// PreviewErasureRequest is the request of PreviewErasure.
type PreviewErasureRequest struct {
	IDs []string `json:"ids" jsonschema:"at most 1000"`
}

// An ErasurePreview is what an erasure would take now.
type ErasurePreview struct {
	Trees      []TreeToErase `json:"trees"`
	NotFound   []string      `json:"notFound" jsonschema:"ids of which the log holds nothing"`
	Partitions []int         `json:"partitions" jsonschema:"every partition of the log"`
}

// Runs counts the runs of all the trees.
func (p ErasurePreview) Runs() (n int) {
	for _, tree := range p.Trees {
		n += tree.Runs
	}
	return n
}

// A TreeToErase is a root run and the size of its tree.
type TreeToErase struct {
	ID        string `json:"id" jsonschema:"of the root, which need not be a run that was named"`
	Workflow  string `json:"workflow,omitempty"`
	Status    string `json:"status"`
	StartedAt int64  `json:"startedAt"`
	Partition int    `json:"partition"`
	Runs      int    `json:"runs"`
	Nodes     int    `json:"nodes"`
	Bytes     int64  `json:"bytes"`
}

// An Erasure is the record of one EraseRuns command on one partition. It holds nothing of the runs but ids.
type Erasure struct {
	Time      time.Time `json:"time" jsonschema:"when the stream stored the command"`
	Partition int       `json:"partition"`
	Attribution
	IDs     []string `json:"ids" jsonschema:"as the command named them, up to 32 KiB"`
	MoreIDs int      `json:"moreIds,omitempty" jsonschema:"how many further ids it named"`
	Erased  int      `json:"erased" jsonschema:"runs, child runs counted"`
}

// MaxErasureIDBytes bounds the IDs of an Erasure. client.Erase names no more in one command.
const MaxErasureIDBytes = 32 << 10

// LeadingIDs returns how many of the first ids fit a JSON array of about this size: at least one, and at most
// MaxLimit.
func LeadingIDs(ids []string, maxBytes int) int {
	var quoted []byte
	for n, id := range ids {
		quoted = AppendJSONString(quoted[:0], id)
		maxBytes -= len(quoted) + len(",")
		if n == MaxLimit || n > 0 && maxBytes < 0 {
			return n
		}
	}
	return len(ids)
}
