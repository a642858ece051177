package wire

import (
	"cmp"
	"slices"
	"time"
)

// ListFailures groups the failed runs.
var ListFailures = Query[FailuresRequest, Failures]{
	Name: "listFailures",
	Doc:  "Failed runs grouped by workflow, failing node and error, with ids and numbers taken out; the largest group first.",
}

const (
	// NewFailureAge is how long after its first failure a group is new.
	NewFailureAge = 24 * time.Hour
	// OtherFailures is the id of the group that takes the smallest ones where an hour or a day has too many.
	OtherFailures = "other"
)

// FailuresRequest selects the failed runs to count, by when they ended.
type FailuresRequest struct {
	TimeRange
	Workflow string   `json:"workflow,omitempty" jsonschema:"only the groups of this workflow"`
	OnlyNew  bool     `json:"onlyNew,omitempty" jsonschema:"only the groups that are new"`
	IDs      []string `json:"ids,omitempty" jsonschema:"only these groups, also if they have no failure in the range; at most 1000"`
	Limit    *int     `json:"limit,omitempty" jsonschema:"groups to list: 50 unless set, at most 1000"`
}

// Failures are the groups that have a failure in a range.
type Failures struct {
	TimeRange
	Items      []FailureGroup `json:"items" jsonschema:"the one with the highest count first"`
	TotalCount int            `json:"totalCount" jsonschema:"groups, also those beyond the limit"`
	NewCount   int            `json:"newCount" jsonschema:"how many of them are new"`
	Partial    bool           `json:"partial,omitempty" jsonschema:"some failures are counted in the group other, or are missing: from damage, or beyond the 1000 largest groups of a partition"`
}

// A FailureGroup is the failed runs of one workflow whose failures differ only in ids and numbers.
// The worker keeps no text for it: Node and Error come from the Example, and go when no run is left.
type FailureGroup struct {
	ID       string `json:"id"`
	Workflow string `json:"workflow"`
	Node     string `json:"node,omitempty" jsonschema:"with <*> in place of what varies"`
	Error    string `json:"error,omitempty" jsonschema:"likewise"`

	Count   int   `json:"count" jsonschema:"failed runs in the range, whatever retention has removed"`
	Trend   []int `json:"trend" jsonschema:"the count for each step from since on"`
	FirstAt int64 `json:"firstAt" jsonschema:"the group's first failure of all that are counted, in the range or not"`
	LastAt  int64 `json:"lastAt" jsonschema:"its latest, likewise"`
	New     bool  `json:"new,omitempty" jsonschema:"firstAt is in the last 24 hours"`

	Example *FailureExample `json:"example,omitempty" jsonschema:"the newest of its runs that is still retained"`
}

// A FailureExample is one run of a FailureGroup.
type FailureExample struct {
	ID      string      `json:"id"`
	At      int64       `json:"at"`
	Failure TreeFailure `json:"failure"`
}

// CompareFailureGroups is the order of Failures.Items.
func CompareFailureGroups(a, b FailureGroup) int {
	return cmp.Or(b.Count-a.Count, cmp.Compare(b.LastAt, a.LastAt), cmp.Compare(a.ID, b.ID))
}

// MergeFailureGroups adds up lists of the same range, such as those of partitions, and puts them in order.
func MergeFailureGroups(lists ...[]FailureGroup) []FailureGroup {
	merged, indexOf := []FailureGroup{}, map[string]int{}
	for _, g := range slices.Concat(lists...) {
		i, known := indexOf[g.ID]
		if known {
			merged[i].add(g)
		} else {
			indexOf[g.ID], merged = len(merged), append(merged, g)
		}
	}
	slices.SortFunc(merged, CompareFailureGroups)
	return merged
}

func (g *FailureGroup) add(other FailureGroup) {
	g.Count += other.Count
	addSteps(g.Trend, other.Trend)
	g.FirstAt, g.LastAt = min(g.FirstAt, other.FirstAt), max(g.LastAt, other.LastAt)
	g.New = g.New && other.New
	if other.Example != nil && (g.Example == nil || other.Example.At > g.Example.At) {
		g.Node, g.Error, g.Example = other.Node, other.Error, other.Example
	}
}

// Shrink keeps about the given share of Items.
func (f *Failures) Shrink(share float64) bool {
	n := len(f.Items)
	f.Items = f.Items[:int(float64(n)*share)]
	return n > 0
}
