package store

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/failpoint"
)

// restoredFolder holds whole, checked files that are to replace the data folder's. Giving it this name
// is the moment at which a restore takes effect.
const restoredFolder = "restored.stores"

// ArchiveName is the usual name of a backup taken at a time.
func ArchiveName(at time.Time) string { return at.UTC().Format("rp-dag-20060102T150405Z.tar.zst") }

// WriteArchive writes a snapshot of each store as a tar file under zstd, which adds a checksum. A
// store's freed pages cannot be used again while it is being written.
func WriteArchive(w io.Writer, stores []*DB) error {
	packed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(packed)
	for _, db := range stores {
		err := db.Err()
		if err == nil {
			err = db.purge()
		}
		if err == nil {
			err = db.View(func(tx *bolt.Tx) error { return db.writeSnapshot(archive, tx) })
		}
		if err != nil {
			return fmt.Errorf("back up %s.db: %w", db.Name(), err)
		}
	}
	return errors.Join(archive.Close(), packed.Close())
}

// writeSnapshot writes the file as tx sees it, but with zeros for the free pages, which still hold what
// was removed. A file whose structure is damaged is refused, since it could not be restored.
func (db *DB) writeSnapshot(archive *tar.Writer, tx *bolt.Tx) error {
	found, metaPages, err := db.surveySnapshot(tx)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: db.format.Path(""), Mode: 0o600, Size: tx.Size(), ModTime: time.Now()}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := archive.Write(metaPages); err != nil {
		return err
	}
	const pagesAtOnce = 64
	var buffer []byte
	for first := uint64(2); first < found.pages; first += pagesAtOnce {
		used := found.used[first:min(first+pagesAtOnce, found.pages)]
		buffer, err = found.read(buffer[:0], found.offset(first), int64(len(used)*db.pageSize))
		if err != nil {
			return err
		}
		for i := range used {
			if !used[i] {
				clear(buffer[i*db.pageSize:][:db.pageSize])
			}
		}
		if _, err := archive.Write(buffer); err != nil {
			return err
		}
	}
	return nil
}

// SaveArchive copies an archive to path, which gets it only if it is whole.
func SaveArchive(path string, archive io.Reader, formats []Format) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*"+draftSuffix)
	if err != nil {
		return err
	}
	return finishDraft(draft, path, func(draft *os.File) error {
		return readArchive(io.TeeReader(archive, draft), formats, func(Format, io.Reader) error { return nil })
	})
}

// readArchive succeeds only if it has seen the checksum at the end.
func readArchive(r io.Reader, formats []Format, each func(Format, io.Reader) error) (err error) {
	defer func() {
		_, local := errors.AsType[*fs.PathError](err)
		if err != nil && !local {
			err = fmt.Errorf("this is not a whole rp-dag backup: %w", err)
		}
	}()
	unpacked, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer unpacked.Close()
	archive := tar.NewReader(unpacked)
	for files := 0; ; files++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && files == 0:
			return errors.New("it holds no store")
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, unpacked)
			return err
		case err != nil:
			return err
		}
		i := slices.IndexFunc(formats, func(f Format) bool { return f.Path("") == header.Name })
		if i < 0 {
			return fmt.Errorf("it holds the unknown file %q", header.Name)
		}
		if err := each(formats[i], archive); err != nil {
			return err
		}
	}
}

// Restore replaces the folder's stores by those of an archive, all of them or none, and returns their
// formats. Older versions are migrated. The stores get new ids, since they have not seen what their
// originals consumed after the backup.
func (f *Folder) Restore(ctx context.Context, archive io.Reader, formats []Format, progress Progress) ([]Format, error) {
	restored := filepath.Join(f.dir, restoredFolder)
	draft := restored + draftSuffix
	if err := os.Mkdir(draft, 0o700); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	leaveToFolderOwner(draft)
	err := readArchive(archive, formats, func(format Format, content io.Reader) error {
		return replaceFile(format.Path(draft), func(file *os.File) error {
			_, err := io.Copy(file, content)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	formats = Present(draft, formats)
	if err := (&Folder{dir: draft}).Migrate(ctx, formats, progress); err != nil {
		return nil, fmt.Errorf("the backup cannot be used: %w", err)
	}
	for _, format := range formats {
		db, err := Open(draft, format)
		if err != nil {
			return nil, fmt.Errorf("the backup cannot be used: %w", err)
		}
		if err := errors.Join(db.ChangeID(), db.Close()); err != nil {
			return nil, err
		}
	}
	if err := rename(draft, restored); err != nil {
		return nil, err
	}
	return formats, f.finishRestore()
}

func (f *Folder) finishRestore() error {
	restored := filepath.Join(f.dir, restoredFolder)
	files, err := os.ReadDir(restored)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := rename(filepath.Join(restored, file.Name()), filepath.Join(f.dir, file.Name())); err != nil {
			return fmt.Errorf("finish the restore: %w", err)
		}
		failpoint.Reach(file.Name(), "restored")
	}
	return os.Remove(restored)
}
