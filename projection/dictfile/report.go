package dictfile

import (
	"fmt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Report counts each row once: as changed, unchanged, stale, failed or unconfirmed. Its lists hold
// the first wire.MaxOutcomeList.
type Report struct {
	Rows        int          `json:"rows"`
	Changed     int          `json:"changed"`
	Unchanged   int          `json:"unchanged"`
	Stale       int          `json:"stale"`
	FailedCount int          `json:"failedCount"`
	Failed      []RowFailure `json:"failed"`
	// Outdated counts the keys for which the file has only stale rows, so that it did not take effect.
	Outdated     int          `json:"outdated,omitempty"`
	OutdatedRows []RowFailure `json:"outdatedRows,omitempty"`
	// Unconfirmed counts the rows that were on their way when the import broke off.
	Unconfirmed int `json:"unconfirmed,omitempty"`
	// Pruned counts the records deleted because the file lacks them.
	Pruned     int      `json:"pruned"`
	PrunedKeys []string `json:"prunedKeys"`
	// PruneRefused counts the records that the file lacks, if the guard kept them.
	PruneRefused int  `json:"pruneRefused,omitempty"`
	DryRun       bool `json:"dryRun"`
	// Differences are what a dry run would change, in the order of the file, and then what it would prune.
	Differences []Difference `json:"differences,omitempty"`
	// ChangeID names the import in the dictionary's history, if it altered a record.
	ChangeID string `json:"changeId,omitempty"`
}

// A RowFailure is a row that was not imported.
type RowFailure struct {
	Line   int    `json:"line"`
	Key    string `json:"key,omitempty"`
	Reason string `json:"reason"`
}

func (f RowFailure) Error() string {
	if f.Key == "" {
		return fmt.Sprintf("line %d: %s", f.Line, f.Reason)
	}
	return fmt.Sprintf("line %d, key %s: %s", f.Line, quote(f.Key), f.Reason)
}

// An Action is what an import does to a record.
type Action string

// The actions.
const (
	Add    Action = "add"
	Update Action = "update"
	Delete Action = "delete"
)

// A Difference is one record that an import would change.
type Difference struct {
	Action Action `json:"action"`
	Key    string `json:"key"`
	// Line is zero for a record that is pruned.
	Line int `json:"line,omitempty"`
	// Fields are the values that differ, as JSON. Long ones are cut short.
	Fields []wire.FieldChange `json:"fields"`
}
