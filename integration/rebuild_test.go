package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// fillFeeds gives the triggers and the dictionaries something to lose.
func fillFeeds(r *rig.Rig) rig.DictRig {
	space := rig.DictRig{Rig: r}
	space.Define(projCountries)
	space.Define(projCraft)
	space.Apply("countries", rig.DictPut("RU", `{"name":"Russia"}`))
	space.Fill(30, "RU")
	r.AddTrigger("kept", "order.paid")
	return space
}

func TestRebuildFromWholeStreamsNeedsOnlyAdopt(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t, "--keep-cache")
	fillFeeds(r)
	r.Stop()
	successor := r.Rival()
	successor.Start("--adopt")
	successor.AwaitDrained()
	require.Equal(t, 1, successor.StoredRunCount())
	require.Len(t, successor.StoredTriggers().Items, 1)
	space := rig.DictRig{Rig: successor}
	space.Settle()
	space.RequireClean("craft", 30)
}

func TestRebuildFromAPurgedStreamChangesNothingUntilTheLossIsAccepted(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	fillFeeds(r)
	r.Stop()
	projected, owner := r.ValkeyContents("*"), awaitLease(r, anyLease)
	stream, err := r.JS.Stream(r.Ctx(), wire.StreamDict)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(r.Ctx()))
	r.Publish(wire.DefineDictionary.Subject, `{"bundle":"space",`+projCountries+`}`)

	successor := r.Rival()
	for range 2 {
		successor.Launch("--adopt")
		expectRefusal(successor, "dict.db needs messages 1 to 4 of DAG_DICT", "--accept-loss")
	}
	require.Equal(t, projected, r.ValkeyContents("*"))
	require.Equal(t, owner, awaitLease(r, anyLease))

	// The owner's folder is still the owner's, and lacks nothing.
	r.Start()
	r.AwaitDrained()
	r.Stop()

	successor.Start("--adopt", "--accept-loss")
	successor.AwaitDrained()
	require.Len(t, rig.Ask(successor, wire.ListDictionaries, wire.ListDictionariesRequest{}).Items, 1)
	successor.Stop()
	successor.Start()
}

// After a restore onto a new disk the embedded NATS has new streams, which start at 1 like whole ones.
func TestRebuildFromAStreamThatIsYoungerThanItsStoreStops(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddTrigger("before", "order.paid")
	backup := filepath.Join(t.TempDir(), "backup")
	r.MustCLI("backup", backup)
	r.Stop()
	r.Data = t.TempDir()
	r.MustCLI("restore", backup, "--data", r.Data)
	r.Start("--adopt")
	r.AddTrigger("after", "order.sent")
	r.Stop()

	// A start with the damaged file must not make the lease forget what that file had.
	path := filepath.Join(r.Data, "triggers.db")
	require.NoError(t, os.Truncate(path, 5000))
	r.Launch()
	r.AwaitUnready("triggers.db is damaged")
	testenv.Eventually(t, r.NC.Flush)
	r.Commit(rig.DoneRun("the lease is held"))
	r.Stop()

	require.NoError(t, os.Remove(path))
	r.Launch("--adopt")
	expectRefusal(r, "triggers.db needs 1 earlier messages", "--accept-loss")

	r.MustCLI("restore", backup, "--data", r.Data, "--force")
	r.Start("--adopt")
	r.AwaitDrained()
	require.Len(t, r.StoredTriggers().Items, 2)
}
