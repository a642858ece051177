package worker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// downloadPatience ends a download whose reader takes nothing for so long.
	downloadPatience = 30 * time.Second
	heartbeatEvery   = 250 * time.Millisecond
)

// heartbeat is a zstd frame without content. Any number of them may stand before an archive.
var heartbeat = []byte{0x28, 0xB5, 0x2F, 0xFD, 0x20, 0x00, 0x01, 0x00, 0x00}

// backupHandler sends an archive of all stores, to one caller at a time.
func (w *Worker) backupHandler() http.Handler {
	var one sync.Mutex
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if !one.TryLock() {
			refuseBackup(rw, http.StatusConflict, wire.Errorf(wire.Conflict, "another backup is under way"))
			return
		}
		defer one.Unlock()
		// An archive without one of its stores could replace an earlier one that has it.
		for _, db := range w.stores {
			if err := db.Err(); err != nil {
				refuseBackup(rw, http.StatusInternalServerError, wire.Errorf(wire.Internal, "no backup can be made: %v", err))
				return
			}
		}
		rw.Header().Set("Content-Type", "application/zstd")
		rw.Header().Set("Content-Disposition", `attachment; filename="`+store.ArchiveName(time.Now())+`"`)
		_ = http.NewResponseController(rw).Flush()
		if err := w.sendBackup(r.Context(), rw); err != nil {
			w.log.Warn().Err(err).Msg("a backup broke off")
			// The caller must not take what it has for the whole.
			panic(http.ErrAbortHandler)
		}
	})
}

func refuseBackup(rw http.ResponseWriter, status int, cause *wire.Error) {
	body, _ := wire.Encode(wire.ErrorReply{Error: cause})
	rw.Header().Set("Content-Type", "application/json")
	rw.WriteHeader(status)
	_, _ = rw.Write(body)
}

// withHeartbeat returns a writer to the caller, who gets heartbeats until its first use or until stop. The
// caller can so tell a backup that takes long to begin from a worker that is frozen.
func withHeartbeat(rw http.ResponseWriter) (download io.Writer, stop func()) {
	control := http.NewResponseController(rw)
	send := func(p []byte) (int, error) {
		_ = control.SetWriteDeadline(time.Now().Add(downloadPatience))
		n, err := rw.Write(p)
		return n, errors.Join(err, control.Flush())
	}
	ctx, cancel := context.WithCancel(context.Background())
	var beating sync.WaitGroup
	beating.Go(func() {
		for retry.Pause(ctx, heartbeatEvery) == nil {
			_, _ = send(heartbeat)
		}
	})
	stop = func() {
		cancel()
		beating.Wait()
	}
	return writerFunc(func(p []byte) (int, error) {
		stop()
		return send(p)
	}), stop
}

// sendBackup goes through a file where the disk has room for one. A store grows while a snapshot of it
// is open, so a slow reader should not decide how long that is.
func (w *Worker) sendBackup(ctx context.Context, rw http.ResponseWriter) error {
	download, stop := withHeartbeat(rw)
	defer stop()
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
