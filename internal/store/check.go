package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// Check returns what is wrong with a store, and changes nothing. An older version is migrated in a
// copy, which is checked in its place. An error means that the check could not be made.
func (f *Folder) Check(ctx context.Context, format Format, progress Progress) (faults []string, err error) {
	path := format.Path(f.dir)
	found, err := format.inspect(path, nil)
	if IsDamage(err) {
		return []string{err.Error()}, nil
	}
	if err != nil {
		return nil, err
	}
	if len(found.faults) > 0 {
		// bbolt must not read this file, so rows cannot be traced to what they belong to.
		faults = found.faultTexts()
		for _, row := range found.damagedRows {
			faults = append(faults, row.String()+" fails its checksum")
		}
		return faults, nil
	}
	if found.version < format.Version {
		return f.checkMigrated(ctx, format, progress)
	}
	db, err := found.openReadOnly(path, format)
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }()
	for _, name := range db.describeAll(found.damagedRows) {
		faults = append(faults, name+" fails its checksum")
	}
	if len(faults) > 0 {
		return faults, nil
	}
	if err := db.Check(format.Check); err != nil {
		return []string{err.Error()}, nil
	}
	return nil, nil
}

func (f *Folder) checkMigrated(ctx context.Context, format Format, progress Progress) (faults []string, err error) {
	err = f.withScratch(func(scratch *Folder) error {
		// The migration replaces only this link.
		if err := os.Symlink(format.Path(".."), format.Path(scratch.dir)); err != nil {
			return err
		}
		err := (migrating{ctx: ctx, progress: progress}).migrate(scratch.dir, format)
		if IsDamage(err) {
			faults = []string{err.Error()}
			return nil
		}
		if err != nil {
			return err
		}
		faults, err = scratch.Check(ctx, format, progress)
		return err
	})
	return faults, err
}

// faultTexts has each fault once.
func (s *survey) faultTexts() (texts []string) {
	for _, fault := range s.faults {
		texts = append(texts, fault.Error())
	}
	return slices.Compact(texts)
}

// describeAll names, once each, what some rows belong to.
func (db *DB) describeAll(rows []rowID) (names []string) {
	for _, row := range rows {
		name := row.String()
		_ = db.View(func(tx *bolt.Tx) error {
			name = db.format.describe(tx, row)
			return nil
		})
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Check verifies the file's structure and checksums, then the shared buckets, and then runs the feed's
// own check, which may be nil.
func (db *DB) Check(feed func(*bolt.Tx) error) error {
	return db.View(func(tx *bolt.Tx) error {
		s, _, err := db.surveySnapshot(tx)
		if err != nil {
			return err
		}
		if len(s.damagedRows) > 0 {
			return Damagef("%s fails its checksum", db.format.describe(tx, s.damagedRows[0]))
		}
		if err := checkShared(tx); err != nil || feed == nil {
			return err
		}
		return feed(tx)
	})
}

func checkShared(tx *bolt.Tx) error {
	position, err := ReadPosition(tx)
	if err != nil {
		return fmt.Errorf("the position cannot be read: %w", err)
	}
	if position.Settled > position.Sequence {
		return fmt.Errorf("message %d is settled, but only %d is applied", position.Settled, position.Sequence)
	}
	if BucketOf(tx, outcomesBucket).Len() != BucketOf(tx, outcomeOrderBucket).Len() {
		return errors.New("the remembered outcomes disagree with their list")
	}
	return nil
}
