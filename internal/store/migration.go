package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/disk"
)

const (
	defaultGrowth = 1.25
	// spareRoom is asked for beyond each copy's estimate, which is too rough for a small file.
	spareRoom = 1 << 20
)

// ErrNoRoom means that a migration was not begun, because the disk could not hold its result.
var ErrNoRoom = errors.New("not enough room on the disk")

// A Migration turns a file of version From into one of the next version. It writes a new file, which
// replaces the old one only when it is whole, so after a kill or an error it simply starts again.
type Migration struct {
	From int
	// Growth is the most that the new file takes for each byte in use in the old one. Zero means 1.25.
	Growth float64
	// Run fills the format's own buckets.
	Run func(*Migrator) error
}

// Progress is told how far a stage of some long work has come.
type Progress func(stage string, done, total int)

// A Migrator is what a Migration works with.
type Migrator struct {
	// Old is a snapshot of the old file.
	Old *bolt.Tx
	// New has the format's buckets, empty, and a copy of the shared ones. Its transactions are not
	// synced, and each is held in memory, so keep them to some megabytes.
	New *DB

	migrating
	stage string
}

// migrating is what all migrations of one call have in common.
type migrating struct {
	ctx      context.Context
	progress Progress
	// lost, if set, is told of unreadable data that a repair leaves out.
	lost func(what string)
}

// Progress reports how far the migration has come, in any unit. Its error means "stop".
func (m *Migrator) Progress(done, total int) error {
	if m.progress != nil {
		m.progress(m.stage, done, total)
	}
	return m.ctx.Err()
}

// Skip asks to leave out something that cannot be read from the old file. Only a repair allows that.
func (m *Migrator) Skip(what string, cause error) error {
	if m.lost == nil {
		return Damagef("%s cannot be read: %v; %s", what, cause, RepairAdvice)
	}
	m.lost(what)
	return nil
}

// Copy copies a bucket's rows and its sequence. If convert is not nil, it gives the row to store in
// place of each, or a nil key for none.
func (m *Migrator) Copy(bucket []byte, convert Converter) error {
	return copyBucket(m.Old, m.New, bucket, convert, m.Progress)
}

// pending returns the migrations that lead from a version to the format's own, and whether any do.
func (f Format) pending(version int) (steps []Migration, possible bool) {
	for ; version < f.Version; version++ {
		i := slices.IndexFunc(f.Migrations, func(m Migration) bool { return m.From == version })
		if i < 0 {
			return nil, false
		}
		steps = append(steps, f.Migrations[i])
	}
	return steps, true
}

// Migrate brings the folder's stores to their formats' versions. It changes none of them unless the
// disk has room for all, and none is newer than its format. A file that is damaged or cannot be
// read is left for Open to refuse.
func (f *Folder) Migrate(ctx context.Context, formats []Format, progress Progress) error {
	var outdated []Format
	var room int64
	for _, format := range Present(f.dir, formats) {
		found, err := format.inspectOutdated(f.dir)
		if errors.Is(err, ErrNewer) {
			return err
		}
		if err == nil && found.version < format.Version {
			outdated = append(outdated, format)
			room += format.roomToMigrate(found)
		}
	}
	if err := checkRoom(f.dir, room); err != nil {
		return err
	}
	for _, format := range outdated {
		err := (migrating{ctx: ctx, progress: progress}).migrate(f.dir, format)
		if err != nil && !IsDamage(err) {
			return err
		}
	}
	return nil
}

// inspectOutdated inspects all of a file only if it has an older version.
func (f Format) inspectOutdated(dir string) (inspection, error) {
	found, err := f.inspectSound(f.Path(dir), metaBucket)
	if err != nil || found.version == f.Version {
		return found, err
	}
	return f.inspectSound(f.Path(dir), nil)
}

// roomToMigrate is the most that the copies take at once on the way to the format's version.
func (f Format) roomToMigrate(found inspection) (room int64) {
	steps, _ := f.pending(found.version)
	size := float64(found.usedPages * found.pageSize)
	for _, step := range steps {
		size *= cmp.Or(step.Growth, defaultGrowth)
		room += int64(size) + spareRoom
	}
	return room
}

func checkRoom(dir string, needed int64) error {
	usage, err := disk.Measure(dir)
	if err != nil || usage.Free >= needed {
		return err
	}
	return fmt.Errorf("%w: migrating the stores to this version of rp-dag needs %s, and %s has %s free; "+
		"nothing was changed, so free some space or go on with the earlier version",
		ErrNoRoom, humanize.IBytes(uint64(needed)), dir, humanize.IBytes(uint64(usage.Free)))
}

// migrate brings one file to its format's version, a version at a time.
func (m migrating) migrate(dir string, format Format) error {
	for {
		found, err := format.inspectOutdated(dir)
		if err != nil || found.version == format.Version {
			return err
		}
		if err := checkRoom(dir, format.roomToMigrate(found)); err != nil {
			return err
		}
		old, err := found.openReadOnly(format.Path(dir), format)
		if err != nil {
			return err
		}
		steps, _ := format.pending(found.version)
		if err := errors.Join(m.step(old, steps[0]), old.Close()); err != nil {
			return fmt.Errorf("migrate %s.db from version %d: %w", format.Name, found.version, err)
		}
	}
}

func (m migrating) step(old *DB, step Migration) error {
	next := old.format
	next.Version = step.From + 1
	stage := fmt.Sprintf("Migrating %s.db to version %d", next.Name, next.Version)
	return rewrite(old.bolt.Path(), next, func(fresh *DB) error {
		return old.View(func(tx *bolt.Tx) error {
			migrator := &Migrator{Old: tx, New: fresh, migrating: m, stage: stage}
			if err := migrator.Progress(0, -1); err != nil {
				return err
			}
			if err := fresh.Update(next.layOut); err != nil {
				return err
			}
			for _, name := range sharedBuckets {
				if err := copyBucket(tx, fresh, name, nil, nil); err != nil {
					return err
				}
			}
			if err := errors.Join(fresh.Update(next.finishShared), fresh.Update(noteMigrated)); err != nil {
				return err
			}
			return step.Run(migrator)
		})
	})
}

// finishShared brings the copied meta bucket to the format's version.
func (f Format) finishShared(tx *bolt.Tx) error {
	position, err := ReadPosition(tx)
	return errors.Join(err, WritePosition(tx, position), f.writeIdentity(tx))
}
