package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Repaired is what a repair did.
type Repaired struct {
	// Lost names what was left out.
	Lost []string
	// Original is the path under which the damaged file is kept.
	Original string
}

// Repair replaces a store by a copy of all that is sound in it, which passes Check, and keeps the
// damaged file under another name. After a kill or an error the store is as it was.
func (f *Folder) Repair(ctx context.Context, format Format, progress Progress) (result Repaired, err error) {
	path := format.Path(f.dir)
	lost := func(what string) { result.Lost = append(result.Lost, what) }
	err = f.withScratch(func(scratch *Folder) error {
		damagedRows, err := format.copySoundRows(path, format.Path(scratch.dir))
		if err != nil {
			return err
		}
		if err := (migrating{ctx: ctx, progress: progress, lost: lost}).migrate(scratch.dir, format); err != nil {
			return err
		}
		if err := errors.Join(format.mend(scratch.dir, damagedRows, lost), ctx.Err()); err != nil {
			return err
		}
		result.Original = path + time.Now().UTC().Format(".damaged-20060102T150405.000Z")
		if err := os.Link(path, result.Original); err != nil {
			return err
		}
		return rename(format.Path(scratch.dir), path)
	})
	if err != nil {
		return Repaired{}, fmt.Errorf("%s cannot be repaired, and is left as it is: %w", path, adviseRebuild(err))
	}
	slices.Sort(result.Lost)
	result.Lost = slices.Compact(result.Lost)
	return result, nil
}

func adviseRebuild(err error) error {
	if IsDamage(err) {
		return fmt.Errorf("%w; restore a backup, or move the file away and start with --adopt", err)
	}
	return err
}

// copySoundRows writes a file that opens, although its feed's rows may disagree with each other.
func (f Format) copySoundRows(from, to string) (damagedRows []rowID, err error) {
	err = withPages(from, func(pages *pageFile) error {
		return rewrite(to, f, func(fresh *DB) error {
			found, err := f.salvage(pages, fresh)
			if err != nil {
				return err
			}
			damagedRows = found.damagedRows
			return fresh.Update(f.mendShared)
		})
	})
	return damagedRows, err
}

// mendShared gives a salvaged file what it needs to open.
func (f Format) mendShared(tx *bolt.Tx) error {
	unknownPosition := Damagef("its position in the stream is lost, so it cannot tell which messages it has applied")
	if tx.Bucket(metaBucket) == nil {
		return unknownPosition
	}
	meta, required := BucketOf(tx, metaBucket), sharedBuckets
	if meta.checksummed {
		required = f.allBuckets()
	}
	for _, name := range required {
		if err := ensureBucket(tx, name); err != nil {
			return err
		}
	}
	if !meta.checksummed {
		return mendOutcomes(tx)
	}
	position := meta.Get(positionKey)
	if position == nil {
		position = meta.Get(sparePositionKey)
	}
	if position == nil {
		return unknownPosition
	}
	err := errors.Join(meta.Put(positionKey, position), meta.Put(sparePositionKey, position), mendOutcomes(tx))
	if meta.Get(idKey) == nil {
		err = errors.Join(err, writeNewID(tx))
	}
	if meta.Get(formatKey) == nil || meta.Get(versionKey) == nil {
		err = errors.Join(err, f.writeIdentity(tx))
	}
	return err
}

// mend has the feed make its rows agree again.
func (f Format) mend(dir string, damagedRows []rowID, lost func(string)) error {
	db, err := Open(dir, f)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	names := db.describeAll(damagedRows)
	if f.Mend != nil {
		err = f.Mend(db, func(what string) {
			names = slices.DeleteFunc(names, func(name string) bool { return name == what })
			lost(what)
		})
	}
	if err != nil {
		return err
	}
	// What the feed has not named is gone without a trace, or was worked out again from other rows.
	for _, name := range names {
		lost(name + " (its damaged rows)")
	}
	return db.Check(f.Check)
}
