package wire

import (
	"cmp"
	"slices"
)

// MaxHistory is how many workflows a Status has the History of.
const MaxHistory = 50

// A History says how far back the log reaches for the finished trees whose root ran one workflow.
// Retention treats those that ended done apart from the others, so there are two times.
type History struct {
	Workflow   string `json:"workflow"`
	Runs       int    `json:"runs" jsonschema:"in those trees, children included"`
	DoneSince  int64  `json:"doneSince,omitempty" jsonschema:"the start of the oldest kept tree that ended done, in Unix milliseconds"`
	OtherSince int64  `json:"otherSince,omitempty" jsonschema:"the same for the trees that failed, were cancelled or stalled"`
}

// MergeHistory joins the lists of several partitions. It keeps the MaxHistory workflows with the most
// runs, in that order.
func MergeHistory(lists ...[]History) (merged []History) {
	for _, h := range slices.Concat(lists...) {
		i := slices.IndexFunc(merged, func(known History) bool { return known.Workflow == h.Workflow })
		if i < 0 {
			merged = append(merged, h)
			continue
		}
		merged[i].Runs += h.Runs
		merged[i].DoneSince = earlier(merged[i].DoneSince, h.DoneSince)
		merged[i].OtherSince = earlier(merged[i].OtherSince, h.OtherSince)
	}
	slices.SortFunc(merged, func(a, b History) int {
		return cmp.Or(b.Runs-a.Runs, cmp.Compare(a.Workflow, b.Workflow))
	})
	return merged[:min(len(merged), MaxHistory)]
}

// earlier takes zero for no time at all.
func earlier(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }
