package worker

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/internal/runlog/tally"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// progressEvery is how often a long migration logs how far it has come.
const progressEvery = 2 * time.Second

// Migrate brings the data folder's stores to the versions of this build. Open would do so too, but
// silently, without a way to stop it, and checking the disk's room for one store at a time.
func Migrate(ctx context.Context, config Config, log zerolog.Logger) error {
	if err := config.check(); err != nil {
		return err
	}
	folder, err := store.Lock(config.Data)
	if err != nil {
		return err
	}
	defer folder.Unlock()
	formats := []store.Format{tally.LogFormat, triggers.Format, projection.Format, outbox.Format}
	return folder.Migrate(ctx, formats, logProgress(log))
}

func logProgress(log zerolog.Logger) store.Progress {
	var loggedStage string
	var loggedAt time.Time
	return func(stage string, done, total int) {
		if stage == loggedStage && time.Since(loggedAt) < progressEvery {
			return
		}
		loggedStage, loggedAt = stage, time.Now()
		event := log.Info()
		if total > 0 {
			event.Int("done", done).Int("total", total)
		}
		event.Msg(stage)
	}
}
