package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/rp-dag/rp-dag/internal/failpoint"
)

// draftSuffix ends the name of what is still being written. The next process to lock the folder removes it.
const draftSuffix = ".draft"

// lockTimeout allows for a process that is just ending.
const lockTimeout = 500 * time.Millisecond

// ErrInUse means that another process holds a data folder.
var ErrInUse = errors.New("in use by another rp-dag")

// A Folder is a data folder that no other process can have until Unlock.
type Folder struct {
	dir  string
	lock *os.File
}

// Lock takes a data folder, which it creates if need be, and finishes a restore that was cut short.
func Lock(dir string) (*Folder, error) {
	if err := makeFolder(dir); err != nil {
		return nil, err
	}
	lock, err := createPrivate(filepath.Join(dir, "lock"))
	if err != nil {
		return nil, fmt.Errorf("cannot write to the data folder: %w; choose another with --data", err)
	}
	f := &Folder{dir, lock}
	err = awaitLock(lock, syscall.LOCK_EX)
	if errors.Is(err, ErrInUse) {
		err = fmt.Errorf("the data folder %s is %w; stop that one or choose another with --data", dir, err)
	}
	if err == nil {
		err = f.tidy()
	}
	if err != nil {
		f.Unlock()
		return nil, err
	}
	return f, nil
}

// awaitLock fails with ErrInUse if another process keeps a file locked.
func awaitLock(file *os.File, how int) error {
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(10 * time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		if time.Now().After(deadline) {
			return ErrInUse
		}
	}
}

func (f *Folder) tidy() error {
	drafts, err := fs.Glob(os.DirFS(f.dir), "*.db"+draftSuffix)
	for _, name := range append(drafts, restoredFolder+draftSuffix) {
		err = errors.Join(err, os.RemoveAll(filepath.Join(f.dir, name)))
	}
	return errors.Join(err, f.finishRestore())
}

// Unlock lets the next process in.
func (f *Folder) Unlock() { _ = f.lock.Close() }

// withScratch calls fn with an empty folder inside this one, which is removed afterwards.
func (f *Folder) withScratch(fn func(scratch *Folder) error) error {
	dir := filepath.Join(f.dir, "scratch.db"+draftSuffix)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	leaveToFolderOwner(dir)
	return fn(&Folder{dir: dir})
}

// Present returns those of the formats that have a file in dir.
func Present(dir string, formats []Format) (present []Format) {
	for _, format := range formats {
		if _, err := os.Lstat(format.Path(dir)); !errors.Is(err, fs.ErrNotExist) {
			present = append(present, format)
		}
	}
	return present
}

func makeFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot create the data folder: %w; choose another with --data", err)
	}
	return nil
}

// createPrivate makes an empty file that only its owner can read.
func createPrivate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o600)
	if err == nil {
		leaveToFolderOwner(path)
	}
	return file, err
}

// leaveToFolderOwner keeps what root writes in a service's folder usable by that service.
func leaveToFolderOwner(path string) {
	folder, err := os.Stat(filepath.Dir(path))
	if err == nil && os.Geteuid() == 0 {
		owner := folder.Sys().(*syscall.Stat_t)
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}
}

// replaceFile fills a draft and then renames it to path, which so holds the old bytes or all the new.
func replaceFile(path string, fill func(*os.File) error) error {
	draft, err := createPrivate(path + draftSuffix)
	if err != nil {
		return err
	}
	return finishDraft(draft, path, fill)
}

func finishDraft(draft *os.File, path string, fill func(*os.File) error) (err error) {
	defer func() { _ = os.Remove(draft.Name()) }()
	err = fill(draft)
	if err == nil {
		err = draft.Sync()
	}
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	failpoint.Reach(filepath.Base(path), "before-rename")
	return rename(draft.Name(), path)
}

// rename returns once the new name is on disk.
func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
