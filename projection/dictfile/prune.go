package dictfile

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
)

// freeDeletions is how many records a prune may always delete.
const freeDeletions = 10

// A PruneRefusal is a prune that looks more like a source that was cut short. Its code is conflict.
type PruneRefusal struct {
	// Deleting is how many of the Stored records the source lacks.
	Deleting, Stored int
}

func (r *PruneRefusal) Error() string {
	return fmt.Sprintf("nothing was pruned: that would delete %s of %s records; if the source is whole, pass --allow-delete %d",
		humanize.Comma(int64(r.Deleting)), humanize.Comma(int64(r.Stored)), r.Deleting)
}

func (r *PruneRefusal) Unwrap() error { return wire.Errorf(wire.Conflict, "%s", r.Error()) }

// CheckPrune returns a *PruneRefusal if deleting is more than 10 records and more than a tenth of
// those that were stored beforehand, unless the user has allowed that many.
func CheckPrune(deleting, stored, allowed int) error {
	if deleting <= max(freeDeletions, allowed) || deleting*10 <= stored {
		return nil
	}
	return &PruneRefusal{Deleting: deleting, Stored: stored}
}
