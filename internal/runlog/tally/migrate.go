package tally

import (
	"cmp"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// seedRuns bounds one transaction of the migration.
const seedRuns = 5000

// LogFormat is runlog.Format, with a migration from version 1 that also counts the runs which that holds.
var LogFormat = withSeeding(runlog.Format)

func withSeeding(format store.Format) store.Format {
	format.Migrations = slices.Clone(format.Migrations)
	fromVersion1 := &format.Migrations[0]
	copyRuns := fromVersion1.Run
	fromVersion1.Run = func(m *store.Migrator) error {
		if err := copyRuns(m); err != nil {
			return err
		}
		return seed(m)
	}
	return format
}

// seed counts the closed runs once all are copied, so that each failure is found in a whole tree.
func seed(m *store.Migrator) error {
	log := &runlog.Log{DB: m.New, Now: time.Now}
	var after uint64
	for done, more := 0, true; more; {
		var total int
		var countErr error
		err := log.Update(func(w *runlog.Writer) {
			var stored runlog.Stored
			for range seedRuns {
				run := w.WrittenAfter(after)
				more = run != nil
				if !more {
					break
				}
				after, done = run.Order, done+1
				if !run.Open() {
					stored.Closed = append(stored.Closed, run)
				}
			}
			total, countErr = w.RunCount(), Count(w, &stored)
		})
		if err := cmp.Or(err, countErr, m.Progress(done, total)); err != nil {
			return err
		}
	}
	return nil
}
