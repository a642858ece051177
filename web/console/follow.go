package console

import (
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// turnBackAfter is how much newer a node on an earlier page must be for Follow to turn back to it. Without
// that, two children that run at once would have it flip between their pages.
const turnBackAfter = 10 * time.Second

func (r *request) following() bool { return r.get("follow") != "" }

// follow goes from the page that is shown to the one where the run is at work: the one whose newest node
// is the newest. The node that is open does not tell, since between two nodes that is their parent.
func (c *Console) follow(r *request, shown wire.Tree) (wire.Tree, error) {
	if len(shown.Rows) == shown.TotalRows {
		return shown, nil
	}
	last := max(shown.TotalRows-1, 0) / rowsPerPage * rowsPerPage
	candidates := []wire.TreeRequest{{Offset: min(shown.Offset+rowsPerPage, last)}, {Offset: last}}
	if now := shown.Current; now != nil {
		candidates = append(candidates, wire.TreeRequest{At: &wire.RowRef{ExecutionID: now.ExecutionID, Seq: now.Seq}})
	}
	best := shown
	for _, req := range candidates {
		if req.At == nil && req.Offset == best.Offset {
			continue
		}
		req.ID, req.Limit = shown.Execution.ID, rowsPerPage
		page, err := c.log.Tree(r.ctx, req)
		if err != nil {
			return shown, err
		}
		if isFurther(page, best) {
			best = page
		}
	}
	return best, nil
}

func isFurther(page, than wire.Tree) bool {
	_, started := newestRow(page)
	_, bar := newestRow(than)
	if page.Offset < than.Offset {
		bar += turnBackAfter.Milliseconds()
	}
	return started >= bar
}

// newestRow finds the row that started last, and of several the last. Without rows, the index is -1.
func newestRow(page wire.Tree) (index int, startedAt int64) {
	index = -1
	for i := range page.Rows {
		if page.Rows[i].StartedAt >= startedAt {
			index, startedAt = i, page.Rows[i].StartedAt
		}
	}
	return index, startedAt
}
