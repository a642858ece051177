package dictfile

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// A Mode says what becomes of the stored values that a row does not give.
type Mode int

const (
	// Guarded is Replace, but refuses a table that lacks the columns for some stored values.
	Guarded Mode = iota
	// Replace makes each row the whole record.
	Replace
	// Merge keeps them.
	Merge
)

// ImportOptions say how to read a file and what to do with it.
type ImportOptions struct {
	ReadOptions
	Mode Mode
	// By goes into the dictionary's history.
	By wire.Attribution
	// DryRun reports what would happen, with the differences, and sends nothing.
	DryRun bool
	// AllDifferences lifts the limit on Report.Differences.
	AllDifferences bool
	// Prune deletes the records that the file lacks, unless a row failed or is outdated, or
	// CheckPrune refuses it with AllowDelete.
	Prune       bool
	AllowDelete int
	// IgnoreVersions sends rows without their versions, so that they replace whatever is stored.
	IgnoreVersions bool
	// AllowStale only counts stale rows, and reports none as outdated.
	AllowStale bool
	// Timeout bounds each wait for the worker.
	Timeout time.Duration
	// Failed is told of every row that fails or is outdated; the report lists only the first.
	Failed func(RowFailure)
}

type importer struct {
	ImportOptions
	fields *shape
	stored *storedRecords
	writer *client.ChangeWriter
	spool  *spool
	// held are the changes that wait until no later row can have the file refused.
	held   []heldChange
	report Report
}

// A heldChange has its data in the spool.
type heldChange struct {
	wire.Change
	data span
}

// Import sends the rows of a file that differ from the stored records, as one change in the history.
// A failed row costs only itself, and is in the report rather than the error.
//
// After an *EraseRefusal nothing was sent. After any other error, a *PruneRefusal included, the
// report tells what was.
func Import(ctx context.Context, c *client.Client, dictionary wire.Dictionary, file io.Reader,
	options ImportOptions) (Report, error) {
	fields, err := newShape(dictionary.Definition)
	if err != nil {
		return Report{}, err
	}
	im := &importer{
		ImportOptions: options, fields: fields, writer: c.NewChangeWriter(dictionary.ID()), spool: &spool{},
		report: Report{Failed: []RowFailure{}, PrunedKeys: []string{}, DryRun: options.DryRun},
	}
	defer im.spool.close()
	defer im.writer.Close()
	im.writer.Timeout = options.Timeout
	im.writer.Attribute(options.By)
	im.stored = newStoredRecords(c.WithQueryTimeout(options.Timeout), dictionary, im.spool, options)

	readErr := readRows(file, fields, options.ReadOptions, func(r row) error { return im.take(ctx, r) })
	if refusal, refused := errors.AsType[*EraseRefusal](readErr); refused {
		return Report{}, refusal
	}
	err = im.settle(ctx)
	switch {
	case readErr != nil:
		err = readErr
	case im.report.Rows == 0:
		err = badFile("the file has no rows, so nothing was changed")
	case err == nil && options.Prune && im.report.FailedCount+im.report.Outdated == 0:
		err = im.prune(ctx)
	}
	return im.report, err
}

func (im *importer) send(ctx context.Context, change wire.Change) error {
	if im.DryRun {
		return nil
	}
	if im.stored.mayBeErased() {
		data, err := im.spool.put(change.Data)
		change.Data = nil
		im.held = append(im.held, heldChange{change, data})
		return err
	}
	if err := im.release(ctx); err != nil {
		return err
	}
	return im.writer.Write(ctx, change)
}

func (im *importer) release(ctx context.Context) (err error) {
	held := im.held
	im.held = nil
	for _, h := range held {
		h.Data, err = im.spool.get(h.data)
		if err != nil {
			return err
		}
		if err := im.writer.Write(ctx, h.Change); err != nil {
			return err
		}
	}
	return nil
}

// settle waits for the worker's outcomes and corrects the report by them. Only the worker knows what
// others changed meanwhile.
func (im *importer) settle(ctx context.Context) error {
	releaseErr := im.release(ctx)
	outcome, err := im.writer.Flush(ctx)
	if !im.DryRun {
		im.report.Unconfirmed = im.report.Changed - outcome.Applied - outcome.Stale - outcome.FailedCount
		im.report.Changed, im.report.ChangeID = outcome.Applied, outcome.ChangeID
	}
	if !im.AllowStale {
		im.listOutdated()
		im.report.Outdated += outcome.Stale
	}
	im.report.Stale += outcome.Stale
	im.report.FailedCount += outcome.FailedCount - len(outcome.Failed)
	for _, failure := range outcome.Failed {
		im.fail(int(im.stored.entries[failure.Key].line), failure.Key, failure.Reason)
	}
	return cmp.Or(releaseErr, err)
}

func (im *importer) fail(line int, key, reason string) {
	im.report.FailedCount++
	im.list(&im.report.Failed, RowFailure{Line: line, Key: wire.Clip(key, wire.MaxRecordKeyBytes), Reason: reason})
}

func (im *importer) list(failures *[]RowFailure, failure RowFailure) {
	if len(*failures) < wire.MaxOutcomeList {
		*failures = append(*failures, failure)
	}
	if im.Failed != nil {
		im.Failed(failure)
	}
}
