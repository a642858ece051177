package cli

import (
	"slices"

	"github.com/spf13/cobra"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog/tally"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// backupFormats are the files that a backup holds. The outbox is not among them: restoring it would
// send old edits again.
var backupFormats = []store.Format{
	tally.LogFormat, withCheck(triggers.Format, triggers.Check), projection.Format,
}

// folderFormats are all the stores of a data folder.
var folderFormats = append(slices.Clone(backupFormats), outbox.Format)

func withCheck(format store.Format, check func(*bolt.Tx) error) store.Format {
	format.Check = check
	return format
}

// addDataFlag names the folder of a command that works on the files themselves.
func addDataFlag(cmd *cobra.Command) *string {
	dir := cmd.Flags().String("data", defaultConfig().Data, "the data folder, whose worker must be stopped")
	alsoFromEnvironment(cmd.Flags())
	return dir
}

// withStores locks a data folder that has stores, and creates nothing in any other.
func withStores(dir string, formats []store.Format, fn func(*store.Folder, []store.Format) error) error {
	if err := requireStores(dir, formats); err != nil {
		return err
	}
	folder, err := store.Lock(dir)
	if err != nil {
		return err
	}
	defer folder.Unlock()
	return fn(folder, store.Present(dir, formats))
}

func requireStores(dir string, formats []store.Format) error {
	if len(store.Present(dir, formats)) == 0 {
		return wire.Errorf(wire.NotFound, "there are no stores in %s; name the data folder with --data", dir)
	}
	return nil
}
