package dictfile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// maxShownBytes is where a value in a Difference is cut.
const maxShownBytes = 4096

// take counts one row, and sends it if the worker needs it. A dry run goes the same way, so the two agree.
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
	// The key may point into its row's text. Without the copy, every row would stay in memory.
	r.Key = strings.Clone(r.Key)
	before, err := im.stored.get(ctx, r)
	if err != nil {
		return err
	}
	if before.isRepeatedBy(r) {
		im.fail(r.line, r.Key, fmt.Sprintf("line %d has the same key%s", before.line, r.adviceOnRepeat()))
		return nil
	}
	after, err := im.apply(ctx, r, before)
	after.line, after.lineVersioned = uint32(r.line), r.Version != nil
	if r.Version != nil {
		after.lineVersion = *r.Version
	}
	im.stored.entries[r.Key] = after
	return err
}

// isRepeatedBy lets rows share a key only if their versions differ.
func (e entry) isRepeatedBy(r row) bool {
	return e.line != 0 && (!e.lineVersioned || r.Version == nil || *r.Version == e.lineVersion)
}

func (r row) adviceOnRepeat() string {
	if r.layout == nil || !r.layout.hasBareLocalized() {
		return "; if several fields make up the key, repeat --key"
	}
	return "; if several columns make up the key, repeat --key; if each row is one locale, pass --locale-column"
}

// apply returns the key's entry after the row.
func (im *importer) apply(ctx context.Context, r row, before entry) (after entry, _ error) {
	storedData, err := im.spool.get(before.data)
	if err != nil {
		return before, err
	}
	if im.Mode == Merge && !r.Delete {
		m := merger{fields: im.fields, nullRemoves: r.layout == nil}
		r.Data = m.merge(storedData, r.Data)
	}
	after = before.after(r)
	sameData := after.exists == before.exists && after.digest == before.digest
	var fault error
	switch order := before.compareVersion(r); {
	case sameData && (r.Version == nil || order <= 0):
		im.report.Unchanged++
		before.outdated = false
		return before, nil
	case r.Version == nil || order > 0:
	case order == 0 && before.restorable:
		// The worker would call this version stale. A change without one leaves the version as it is.
		r.Version = nil
	case order == 0 && before.exists:
		fault = fmt.Errorf("the record differs from the stored one, which has version %d too; "+
			"raise the version, or pass --ignore-versions", before.version)
	default:
		im.report.Stale++
		before.outdated = before.outdated || before.line == 0
		return before, nil
	}
	if err := im.stored.checkErasure(r, storedData); err != nil {
		return before, err
	}
	r.IfStored = im.stored.condition(before)
	if fault == nil {
		fault = im.check(r.Change)
	}
	if fault != nil {
		im.fail(r.line, r.Key, fault.Error())
		return before, nil
	}
	im.report.Changed++
	im.noteDifference(r, before, storedData)
	// A later version of the key, further down, starts from this row.
	if im.stored.buildsOnStored() && r.Version != nil {
		after.fingerprint = fingerprintOnceStored(r.Data)
	}
	if im.stored.keepsAllData && r.Version != nil {
		after.data, err = im.spool.put(r.Data)
	}
	return after, cmp.Or(err, im.send(ctx, r.Change))
}

// fingerprintOnceStored allows for the worker, which drops the white space of a record.
func fingerprintOnceStored(data []byte) string {
	compact, _ := appendJSON(nil, string(data))
	return wire.Fingerprint(compact)
}

// after is the entry of a record that this row has replaced.
func (e entry) after(r row) entry {
	next := entry{exists: !r.Delete, version: e.version, versioned: e.versioned}
	if next.exists {
		next.digest = digest(r.Data)
	}
	if r.Version != nil {
		next.version, next.versioned = *r.Version, true
	}
	return next
}

// compareVersion is above zero if the row's version is newer, or if either has none.
func (e entry) compareVersion(r row) int {
	if r.Version == nil || !e.versioned {
		return 1
	}
	return cmp.Compare(*r.Version, e.version)
}

func (im *importer) check(change wire.Change) error {
	if err := im.writer.Check(change); err != nil || change.Delete {
		return err
	}
	return im.fields.Validate(change.Data)
}

func (im *importer) wantsDifference() bool {
	return im.DryRun && (im.AllDifferences || len(im.report.Differences) < wire.MaxOutcomeList)
}

func (im *importer) noteDifference(r row, before entry, storedData []byte) {
	if !im.wantsDifference() {
		return
	}
	d := Difference{Action: Update, Key: r.Key, Line: r.line, Fields: []wire.FieldChange{}}
	if r.Delete {
		d.Action = Delete
	} else if !before.exists {
		d.Action = Add
	}
	for _, change := range jsondiff.BetweenRecords(storedData, r.Data) {
		change.From, change.To = wire.Clip(change.From, maxShownBytes), wire.Clip(change.To, maxShownBytes)
		d.Fields = append(d.Fields, change)
	}
	if r.Version != nil {
		version := wire.FieldChange{Field: versionColumn, To: strconv.FormatInt(*r.Version, 10)}
		if before.versioned {
			version.From = strconv.FormatInt(before.version, 10)
		}
		d.Fields = append(d.Fields, version)
	}
	im.report.Differences = append(im.report.Differences, d)
}

// listOutdated waits for the end of the file, because a later row of the same key may yet be taken.
func (im *importer) listOutdated() {
	if im.report.Stale == 0 {
		return
	}
	var keys []string
	for key, e := range im.stored.entries {
		if e.outdated {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Compare(im.stored.entries[a].line, im.stored.entries[b].line) })
	im.report.Outdated = len(keys)
	for _, key := range keys {
		e := im.stored.entries[key]
		reason := fmt.Sprintf("stale: it has version %d, and the stored record has %d", e.lineVersion, e.version)
		if !e.exists {
			reason = fmt.Sprintf("stale: it has version %d, and the record was deleted at version %d", e.lineVersion, e.version)
		}
		im.list(&im.report.OutdatedRows, RowFailure{Line: int(e.line), Key: key, Reason: reason})
	}
}
