package dictfile

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// ImportOptions say how to read a file and what to do with it.
type ImportOptions struct {
	ReadOptions
	// DryRun reports what would happen, and sends nothing.
	DryRun bool
	// Prune deletes the records that the file lacks, unless a row failed or there was none.
	Prune bool
	// IgnoreVersions sends rows without their versions, so that they replace whatever is stored.
	IgnoreVersions bool
	// Timeout bounds each wait for the worker.
	Timeout time.Duration
	// Failed is told of every row that fails; the report lists only the first.
	Failed func(RowFailure)
}

// A Report counts each row once: as changed, unchanged, stale, failed or unconfirmed.
type Report struct {
	Rows        int          `json:"rows"`
	Changed     int          `json:"changed"`
	Unchanged   int          `json:"unchanged"`
	Stale       int          `json:"stale"`
	FailedCount int          `json:"failedCount"`
	Failed      []RowFailure `json:"failed"`
	// Unconfirmed counts the rows that were on their way when the import broke off.
	Unconfirmed int `json:"unconfirmed,omitempty"`
	// Pruned counts the records deleted because the file lacks them; PrunedKeys lists the first.
	Pruned     int      `json:"pruned"`
	PrunedKeys []string `json:"prunedKeys"`
	DryRun     bool     `json:"dryRun"`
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

type importer struct {
	ImportOptions
	fields *shape
	stored *storedRecords
	writer *client.ChangeWriter
	report Report
}

// Import sends the rows of a file that differ from the stored records. A failed row costs only
// itself, and is in the report rather than the error. The report holds after an error too.
func Import(ctx context.Context, c *client.Client, dictionary wire.Dictionary, file io.Reader, options ImportOptions) (Report, error) {
	fields, err := newShape(dictionary.Definition)
	if err != nil {
		return Report{}, err
	}
	im := &importer{
		ImportOptions: options, fields: fields, writer: c.NewChangeWriter(dictionary.ID()),
		stored: &storedRecords{client: c.WithQueryTimeout(options.Timeout), id: dictionary.ID(), entries: map[string]entry{}},
		report: Report{Failed: []RowFailure{}, PrunedKeys: []string{}, DryRun: options.DryRun},
	}
	defer im.writer.Close()
	im.writer.Timeout = options.Timeout
	if !options.Prune {
		im.stored.lookupsLeft = dictionary.Records / recordsPerLookup
	}
	readErr := readRows(file, fields, options.ReadOptions, func(r row) error { return im.take(ctx, r) })
	err = im.settle(ctx)
	switch {
	case readErr != nil:
		err = readErr
	case im.report.Rows == 0:
		err = badFile("the file has no rows, so nothing was changed")
	case err == nil && options.Prune && im.report.FailedCount == 0:
		err = im.prune(ctx)
	}
	return im.report, err
}

func (im *importer) take(ctx context.Context, r row) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	im.report.Rows++
	if im.IgnoreVersions {
		r.Version = nil
	}
	if r.fault == nil {
		r.fault = dictschema.CheckKey(r.Key)
	}
	if r.fault != nil {
		im.fail(r.line, r.Key, r.fault.Error())
		return nil
	}
	before, err := im.stored.get(ctx, r.Key)
	if err != nil {
		return err
	}
	after, differs, fault := im.judge(r, before)
	// The key may point into its row's text. Without the copy, every row would stay in memory.
	im.stored.entries[strings.Clone(r.Key)] = after
	if fault != nil {
		im.fail(r.line, r.Key, fault.Error())
	}
	if !differs {
		return nil
	}
	im.report.Changed++
	return im.send(ctx, r.Change)
}

// judge returns the key's entry after the row, and whether the worker needs the row. It counts a
// row that is unchanged or stale.
func (im *importer) judge(r row, before entry) (after entry, differs bool, fault error) {
	if before.line != 0 && (!before.lineVersioned || r.Version == nil || *r.Version == before.lineVersion) {
		return before, false, fmt.Errorf("line %d has the same key", before.line)
	}
	before.line, before.lineVersioned = uint32(r.line), r.Version != nil
	if r.Version != nil {
		before.lineVersion = *r.Version
	}
	after = before
	after.exists = !r.Delete
	if after.exists {
		after.digest = digest(r.Data)
	}
	if r.Version != nil {
		after.version, after.versioned = *r.Version, true
	}
	compared := r.Version != nil && before.versioned
	switch {
	case compared && after.version < before.version:
		im.report.Stale++
		return before, false, nil
	case after == before:
		im.report.Unchanged++
		return before, false, nil
	case compared && after.version == before.version:
		return before, false, fmt.Errorf("the record differs from the stored one, which has version %d too; raise the version, or pass --ignore-versions", before.version)
	}
	fault = im.writer.Check(r.Change)
	if fault == nil && !r.Delete {
		fault = im.fields.Validate(r.Data)
	}
	if fault != nil {
		return before, false, fault
	}
	return after, true, nil
}

func (im *importer) send(ctx context.Context, change wire.Change) error {
	if im.DryRun {
		return nil
	}
	return im.writer.Write(ctx, change)
}

func (im *importer) fail(line int, key, reason string) {
	failure := RowFailure{Line: line, Key: wire.Clip(key, wire.MaxRecordKeyBytes), Reason: reason}
	im.report.FailedCount++
	if len(im.report.Failed) < wire.MaxOutcomeList {
		im.report.Failed = append(im.report.Failed, failure)
	}
	if im.Failed != nil {
		im.Failed(failure)
	}
}

// settle waits for the worker's outcomes and corrects the report by them. Only the worker knows the
// versions of deleted records, and what others changed meanwhile.
func (im *importer) settle(ctx context.Context) error {
	outcome, err := im.writer.Flush(ctx)
	if !im.DryRun {
		im.report.Unconfirmed = im.report.Changed - outcome.Applied - outcome.Stale - outcome.FailedCount
		im.report.Changed = outcome.Applied
	}
	im.report.Stale += outcome.Stale
	im.report.FailedCount += outcome.FailedCount - len(outcome.Failed)
	for _, failure := range outcome.Failed {
		im.fail(int(im.stored.entries[failure.Key].line), failure.Key, failure.Reason)
	}
	return err
}

// prune spares a record that was created after the import listed the dictionary.
func (im *importer) prune(ctx context.Context) error {
	var absent []string
	for key, e := range im.stored.entries {
		if e.line == 0 {
			absent = append(absent, key)
		}
	}
	slices.Sort(absent)
	for _, key := range absent {
		if err := im.send(ctx, wire.Change{Key: key, Delete: true}); err != nil {
			return err
		}
	}
	if _, err := im.writer.Flush(ctx); err != nil {
		return err
	}
	im.report.Pruned = len(absent)
	im.report.PrunedKeys = append(im.report.PrunedKeys, absent[:min(len(absent), wire.MaxOutcomeList)]...)
	return nil
}
