package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
)

// ErrNewer means that a later rp-dag has written a store.
var ErrNewer = errors.New("upgrade rp-dag")

// An inspection is what a file that no worker has open holds.
type inspection struct {
	*survey
	version int
}

// withPages calls fn with a file that nobody can write meanwhile.
func withPages(path string, fn func(*pageFile) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	err = awaitLock(file, syscall.LOCK_SH)
	if errors.Is(err, ErrInUse) {
		return inUse(path)
	}
	info, statErr := file.Stat()
	if err := errors.Join(err, statErr); err != nil {
		return err
	}
	if info.Size() == 0 {
		return structuralDamagef("the file is empty")
	}
	pages, err := openPages(file)
	if err != nil {
		return err
	}
	pages.truncated = info.Size() < pages.offset(pages.pages)
	return fn(pages)
}

func inUse(path string) error {
	return fmt.Errorf("%s is %w; stop that one or choose another folder with --data", path, ErrInUse)
}

// inspect surveys a file: all of it, or only one bucket. Damage that the survey can go on past is among
// its faults, and so is a file of another format. The error is for all else.
func (f Format) inspect(path string, only []byte) (found inspection, err error) {
	identity := map[string]string{}
	err = withPages(path, func(pages *pageFile) error {
		found.survey = &survey{pageFile: pages, only: only}
		found.visit = func(b *surveyedBucket, key, value []byte) error {
			if bytes.Equal(b.name, metaBucket) {
				identity[string(key)] = string(value)
			}
			return nil
		}
		return found.run()
	})
	if err != nil {
		return found, err
	}
	found.version, _ = strconv.Atoi(identity[string(versionKey)])
	ours := identity[string(formatKey)] == f.identity()
	if ours && found.version > f.Version {
		return found, fmt.Errorf("%s has format version %d and this rp-dag reads version %d; %w", path, found.version, f.Version, ErrNewer)
	}
	if len(found.faults) > 0 {
		return found, nil
	}
	return found, found.fault(nil, f.checkIdentity(found, ours))
}

func (f Format) checkIdentity(found inspection, ours bool) error {
	for _, row := range found.damagedRows {
		if row.bucket == string(metaBucket) {
			return structuralDamagef("the store's %s fails its checksum", row.key)
		}
	}
	if !ours {
		return structuralDamagef("the file is not an rp-dag %s store", f.Name)
	}
	if _, possible := f.pending(found.version); !possible {
		return structuralDamagef("the file has format version %d, which this rp-dag cannot migrate to version %d", found.version, f.Version)
	}
	if found.checksummed != (found.version >= checksummedFrom) {
		return structuralDamagef("the store's version is damaged")
	}
	if found.only != nil {
		return nil
	}
	required := sharedBuckets
	if found.version == f.Version {
		required = f.allBuckets()
	}
	for _, name := range required {
		if !slices.ContainsFunc(found.buckets, func(b *surveyedBucket) bool { return bytes.Equal(b.name, name) }) {
			return structuralDamagef("the bucket %q is missing", name)
		}
	}
	return nil
}

// inspectSound is inspect for a caller that needs a store which it can trust.
func (f Format) inspectSound(path string, only []byte) (inspection, error) {
	found, err := f.inspect(path, only)
	if err == nil {
		err = found.err()
	}
	if IsDamage(err) {
		err = refusal(path, err)
	}
	return found, err
}

func refusal(path string, cause error) error {
	return fmt.Errorf("%s is damaged, and is left untouched: %w; %s", path, cause, RepairAdvice)
}
