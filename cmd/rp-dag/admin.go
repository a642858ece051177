package main

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/triggers"
)

func adminCommands(a *app) []*cobra.Command {
	return []*cobra.Command{
		newBackupCommand(a), newRestoreCommand(a), newCompactCommand(a), newCheckCommand(a), newReplayCommand(a), newRecoverCommand(a),
	}
}

// storeFormats are the files that a backup holds. The outbox is not among them: restoring it would
// send old edits again.
var storeFormats = []store.Format{runlog.Format, triggers.Format, projection.Format}

// storeChecks is keyed by the format's name.
var storeChecks = map[string]func(*bolt.Tx) error{
	runlog.Format.Name:     runlog.Check,
	triggers.Format.Name:   triggers.Check,
	projection.Format.Name: projection.Check,
}

// addDataFlag names the folder of a command that works on the files themselves.
func addDataFlag(cmd *cobra.Command) *string {
	dir := cmd.Flags().String("data", defaultConfig().Data, "the data folder, whose worker must be stopped")
	alsoFromEnvironment(cmd.Flags())
	return dir
}

// withStores locks a data folder that has stores, and creates nothing in any other.
func withStores(dir string, fn func(*store.Folder, []store.Format) error) error {
	if len(store.Present(dir, storeFormats)) == 0 {
		return wire.Errorf(wire.NotFound, "there are no stores in %s; name the data folder with --data", dir)
	}
	folder, err := store.Lock(dir)
	if err != nil {
		return err
	}
	defer folder.Unlock()
	return fn(folder, store.Present(dir, storeFormats))
}

// A stageProgress shows on standard error how far a long command has come: as a bar on a terminal, and
// elsewhere as a line every few seconds.
type stageProgress struct {
	out     io.Writer
	stage   string
	bar     *progressbar.ProgressBar
	printed time.Time
}

func newStageProgress(cmd *cobra.Command) *stageProgress {
	return &stageProgress{out: cmd.ErrOrStderr(), printed: time.Now()}
}

func (p *stageProgress) show(stage string, done, total int) {
	if stage != p.stage {
		p.clear()
		if _, isTerminal := terminalColumns(p.out); isTerminal {
			p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(stage),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		p.stage = stage
	}
	if p.bar != nil {
		_ = p.bar.Set(done)
	} else if time.Since(p.printed) > 2*time.Second {
		p.printed = time.Now()
		line := stage + ": " + countText(done)
		if total >= 0 {
			line += " of " + countText(total)
		}
		_, _ = fmt.Fprintln(p.out, line)
	}
}

func (p *stageProgress) clear() {
	if p.bar != nil {
		_ = p.bar.Finish()
		p.bar = nil
	}
}
