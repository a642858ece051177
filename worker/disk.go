package worker

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/store"
)

// roomFor says why a stream's intake must pause to keep the disk from filling, or is nil. Pages that
// retention has freed in the stream's store count as room.
func (w *Worker) roomFor(stream string, db *store.DB) error {
	usage, err := disk.Measure(w.config.Data)
	if err != nil {
		return err
	}
	reserve := usage.Reserve()
	// The log stops first. Its file seldom gives room back, so the other feeds must be left some; and an
	// operator must be able to switch off the trigger that is filling the disk.
	switch stream {
	case wire.StreamDict:
		reserve /= 4
	case wire.StreamTriggers:
		reserve /= 8
	}
	if usage.Free >= reserve || usage.Free+db.FreeBytes() >= reserve {
		return nil
	}
	return fmt.Errorf("the disk is nearly full: %s has %s free, and intake resumes at %s",
		w.config.Data, humanize.IBytes(uint64(usage.Free)), humanize.IBytes(uint64(reserve)))
}

// diskErr says why some intake is paused, or is nil.
func (w *Worker) diskErr() error {
	for _, stream := range w.streams {
		if err := w.roomFor(stream.Name, w.storeOf[stream.Name]); err != nil {
			return err
		}
	}
	return nil
}
