package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

const (
	// maxDamagedRows bounds how many damaged rows an open store remembers.
	maxDamagedRows = 1000
	// surveyEvery keeps a bug that panics again and again from having the whole file read each time.
	surveyEvery = time.Minute
)

// RepairAdvice is what to do about damage.
const RepairAdvice = "stop the worker and run 'rp-dag check --repair', or restore a backup"

// A damage says that stored bytes are not those that were written.
type damage struct {
	text string
	// row is set if one row's value is damaged.
	row rowID
	// structural damage can hide rows or show old ones, so that no answer of the store can be trusted.
	structural bool
}

func (d *damage) Error() string { return d.text }

// Damagef returns an error for stored data that cannot be decoded.
func Damagef(format string, args ...any) error { return &damage{text: fmt.Sprintf(format, args...)} }

func structuralDamagef(format string, args ...any) error {
	return &damage{text: fmt.Sprintf(format, args...), structural: true}
}

// IsDamage reports whether an error is due to a store's bytes, and not to the system or a bug.
func IsDamage(err error) bool {
	_, is := errors.AsType[*damage](err)
	return is
}

// A PanicError is a panic under Guard. View and Update return one only if the file's structure is sound.
type PanicError struct {
	Value any
	Stack []byte
}

func (p *PanicError) Error() string { return fmt.Sprintf("panic: %.300s", fmt.Sprint(p.Value)) }

// abandoned is the panic with which damage ends a transaction.
type abandoned struct{ error }

func abandon(err error) { panic(abandoned{err}) }

func orAbandon(value []byte, err error) []byte {
	if err != nil {
		abandon(err)
	}
	return value
}

// Guard returns as an error what would otherwise end the process while fn reads a store: damage that
// abandons the transaction, a memory fault or a panic. View and Update guard their own goroutine.
func Guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case abandoned:
			err = r.error
		default:
			err = &PanicError{Value: r, Stack: debug.Stack()}
		}
	}()
	return fn()
}

// diagnose explains the error of a transaction that has ended, and fails the store if its structure is
// damaged. bbolt meets a damaged page with a panic, so only the file can tell that from a bug.
func (db *DB) diagnose(err error) error {
	_, panicked := errors.AsType[*PanicError](err)
	if panicked && db.surveyIsDue() {
		surveyErr := Guard(func() error { return db.bolt.View(db.requireSoundSnapshot) })
		if surveyErr != nil {
			err = surveyErr
		}
	}
	found, damaged := errors.AsType[*damage](err)
	switch {
	case damaged && found.structural:
		return db.fail(refusal(db.format.Path(""), err))
	case damaged && found.row != rowID{}:
		return fmt.Errorf("%s.db is damaged: %w; %s", db.Name(), err, RepairAdvice)
	}
	return err
}

func (db *DB) surveyIsDue() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	if time.Since(db.surveyedAt) < surveyEvery {
		return false
	}
	db.surveyedAt = time.Now()
	return true
}

// A rowID is a bucket's name and a key in it.
type rowID struct{ bucket, key string }

func (r rowID) String() string {
	return fmt.Sprintf("the row %.100q of the bucket %q", r.key, r.bucket)
}

func (r rowID) compare(other rowID) int {
	return cmp.Or(cmp.Compare(r.bucket, other.bucket), cmp.Compare(r.key, other.key))
}

// describe names what a row belongs to, as users know it.
func (f Format) describe(tx *bolt.Tx, row rowID) (name string) {
	if f.Describe != nil && !isShared(row.bucket) {
		// It may need another row that is damaged.
		_ = Guard(func() error {
			name = f.Describe(tx, []byte(row.bucket), []byte(row.key))
			return nil
		})
	}
	if name == "" {
		return row.String()
	}
	return name
}

// openStores leads from a transaction's *bolt.DB to its *DB. That knows the file's version, and is told
// of damage even if the reader passes over it.
var openStores sync.Map

func noteDamagedRow(tx *bolt.Tx, row rowID) {
	if db, open := openStores.Load(tx.DB()); open {
		db.(*DB).noteDamagedRows(row)
	}
}

func (db *DB) noteDamagedRows(rows ...rowID) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, row := range rows {
		_, known := db.damagedRows[row]
		if !known && len(db.damagedRows) < maxDamagedRows {
			db.damagedRows[row] = ""
		}
	}
}

// HasDamagedRows is a quick way to ask whether Damage would name anything. It may be true until that is next called.
func (db *DB) HasDamagedRows() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return len(db.damagedRows) > 0
}

// Damage names up to so many things that have damaged rows, of those found when the store was opened or
// read since. What has been removed or written again is forgotten.
func (db *DB) Damage(most int) (names []string) {
	db.mu.Lock()
	rows := maps.Clone(db.damagedRows)
	db.mu.Unlock()
	if len(rows) == 0 {
		return nil
	}
	// If this fails, Err says why.
	_ = db.View(func(tx *bolt.Tx) error {
		for _, row := range slices.SortedFunc(maps.Keys(rows), rowID.compare) {
			name := db.recheck(tx, row, rows[row])
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
			if len(names) == most {
				break
			}
		}
		return nil
	})
	return names
}

// recheck returns the name of a row that is still damaged. It keeps the name, which can be slow to find.
func (db *DB) recheck(tx *bolt.Tx, row rowID, name string) string {
	_, err := BucketOf(tx, []byte(row.bucket)).Lookup([]byte(row.key))
	if err != nil && name == "" {
		name = db.format.describe(tx, row)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if err == nil {
		delete(db.damagedRows, row)
		return ""
	}
	db.damagedRows[row] = name
	return name
}
