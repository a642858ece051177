package worker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/store"
)

// downloadPatience ends a download whose reader takes nothing for so long.
const downloadPatience = 30 * time.Second

// backupHandler sends an archive of all stores, to one caller at a time.
func (w *Worker) backupHandler() http.Handler {
	var one sync.Mutex
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if !one.TryLock() {
			body, _ := wire.Encode(wire.ErrorReply{Error: wire.Errorf(wire.Conflict, "another backup is under way")})
			rw.Header().Set("Content-Type", "application/json")
			rw.WriteHeader(http.StatusConflict)
			_, _ = rw.Write(body)
			return
		}
		defer one.Unlock()
		rw.Header().Set("Content-Type", "application/zstd")
		rw.Header().Set("Content-Disposition", `attachment; filename="`+store.ArchiveName(time.Now())+`"`)
		// The caller can then tell a long backup from a worker that does not answer.
		_ = http.NewResponseController(rw).Flush()
		if err := w.sendBackup(r.Context(), rw); err != nil {
			w.log.Warn().Err(err).Msg("a backup broke off")
			// The caller must not take what it has for the whole.
			panic(http.ErrAbortHandler)
		}
	})
}

// sendBackup goes through a file where the disk has room for one. A store grows while a snapshot of it
// is open, so a slow reader should not decide how long that is.
func (w *Worker) sendBackup(ctx context.Context, rw http.ResponseWriter) error {
	download := writerFunc(func(p []byte) (int, error) {
		_ = http.NewResponseController(rw).SetWriteDeadline(time.Now().Add(downloadPatience))
		return rw.Write(p)
	})
	if !w.hasRoomForBackup() {
		return store.WriteArchive(download, w.stores)
	}
	spool, err := os.CreateTemp(w.config.Data, "backup-*.db.draft")
	if err != nil {
		return err
	}
	defer func() { _ = spool.Close() }()
	var size int
	err = errors.Join(os.Remove(spool.Name()), store.WriteArchive(writerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		size += len(p)
		return spool.Write(p)
	}), w.stores))
	if err != nil {
		return err
	}
	_, err = io.Copy(download, io.NewSectionReader(spool, 0, int64(size)))
	return err
}

func (w *Worker) hasRoomForBackup() bool {
	usage, err := disk.Measure(w.config.Data)
	room := usage.Free - 2*usage.Reserve()
	for _, db := range w.stores {
		room -= db.Size()
	}
	return err == nil && room > 0
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
