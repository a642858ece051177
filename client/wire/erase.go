package wire

import (
	"iter"
	"strconv"
	"time"
	"unicode/utf8"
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
	FollowUp bool `json:"followUp,omitempty" jsonschema:"set by the worker, when it names what else an erasure took"`
}

// DecodeErasure returns a request that has passed Check, or a bad_request.
func DecodeErasure(body []byte) (req EraseRequest, err error) {
	// The decoder would mend such bytes, and so name another run.
	if !utf8.Valid(body) {
		return req, Errorf(BadRequest, "the body is not UTF-8")
	}
	if err := Decode(body, &req); err != nil {
		return req, err
	}
	return req, req.Check()
}

// Check returns a bad_request unless the request can be carried out.
func (r EraseRequest) Check() error {
	if len(r.IDs) == 0 {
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
	Erased  int `json:"erased" jsonschema:"runs, child runs counted"`
	Damaged int `json:"damaged,omitempty" jsonschema:"runs that stay until check --repair, because their summaries are damaged"`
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

// IDBatches cuts ids into lists of at most maxIDs, whose JSON has about maxBytes at most. None is empty.
func IDBatches(ids []string, maxIDs, maxBytes int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		var quoted []byte
		first, size := 0, 0
		for i, id := range ids {
			quoted = append(AppendJSONString(quoted[:0], id), ',')
			if i > first && (i-first >= maxIDs || size+len(quoted) > maxBytes) {
				if !yield(ids[first:i]) {
					return
				}
				first, size = i, 0
			}
			size += len(quoted)
		}
		if first < len(ids) {
			yield(ids[first:])
		}
	}
}
