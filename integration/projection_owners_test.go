package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const projColours = `"name":"colours","projection":true,"locales":["en"]`

// besideOnOneValkey returns a rig with its own NATS and folder, whose worker has not been started.
func besideOnOneValkey(p rig.DictRig) rig.DictRig {
	other := rig.DictRig{Rig: rig.New(p.T)}
	other.Valkey, other.ValkeyURL, other.KV = p.Valkey, p.ValkeyURL, p.KV
	return other
}

func awaitNoKeys(p rig.DictRig, pattern string) {
	p.T.Helper()
	testenv.Eventually(p.T, func() error {
		if keys := p.List("KEYS", pattern); len(keys) > 0 {
			return fmt.Errorf("Valkey holds %q", keys)
		}
		return nil
	})
}

func TestProjectionOfASecondDeploymentSaysWhoseTheKeysAre(t *testing.T) {
	t.Parallel()
	production := rig.DictRig{Rig: rig.Start(t)}
	production.Define(projColours)
	production.Apply("colours", rig.DictPut("red", `{"of":"production"}`), rig.DictPut("blue", `{}`))
	staging := besideOnOneValkey(production)
	staging.Start()
	staging.Define(projColours)
	staging.Define(projCraft)
	staging.Change("colours", rig.DictPut("red", `{"of":"staging"}`))

	require.Contains(t, awaitProblem(staging.Rig, "dictionary_foreign").Cause, production.Data)
	status := staging.CLI("status")
	require.Equal(t, 1, status.Code)
	require.Contains(t, status.Stdout, "dict take-over")
	verified := staging.CLI("dict", "verify", "--repair")
	require.Equal(t, 1, verified.Code)
	require.Contains(t, verified.Stdout, "space/colours: its keys belong to another deployment")
	require.Contains(t, verified.Stdout, "space/craft: 0 records checked; Valkey matches")
	require.Equal(t, 2, staging.CLI("dict", "take-over", "colours").Code)
	require.Contains(t, production.MustCLI("dict", "verify"), "space/colours: 2 records checked; Valkey matches")
	require.Zero(t, production.Metric("rpdag_projection_self_repairs_total"))

	require.Contains(t, staging.MustCLI("dict", "take-over", "colours", "--yes"), "taken over")
	staging.RequireClean("colours", 1)
	require.Contains(t, awaitProblem(production.Rig, "dictionary_foreign").Cause, staging.Data)

	// A rebuild replays the order, which must not hold again.
	production.MustCLI("dict", "take-over", "colours", "--yes")
	staging.Stop()
	require.NoError(t, os.Remove(filepath.Join(staging.Data, "dict.db")))
	staging.Start("--adopt")
	awaitProblem(staging.Rig, "dictionary_foreign")
	production.RequireClean("colours", 2)
}

func TestProjectionAfterARestoreKeepsItsKeysAndRemovesLaterDictionaries(t *testing.T) {
	t.Parallel()
	for _, projectedAtBackup := range []bool{true, false} {
		t.Run(fmt.Sprint("projected at the backup: ", projectedAtBackup), func(t *testing.T) {
			t.Parallel()
			p, archive := rig.DictRig{Rig: rig.Start(t)}, filepath.Join(t.TempDir(), "backup.tar.zst")
			p.Define(projCountries)
			if projectedAtBackup {
				p.Define(projColours)
				p.Apply("colours", rig.DictPut("red", `{}`))
			}
			p.Stop()
			p.MustCLI("backup", archive, "--data", p.Data)
			p.Start()
			p.Define(projCraft)
			p.Apply("craft", rig.DictPut("ISS", `{"country":"RU"}`))
			p.Stop()

			restored := besideOnOneValkey(p)
			restored.MustCLI("restore", archive, "--data", restored.Data)
			restored.Start("--adopt")
			awaitNoKeys(restored, "*craft*")
			awaitNoKeys(restored, "fk:*")
			restored.Define(projColours)
			restored.Apply("colours", rig.DictPut("red", `{"after":"restore"}`))
			restored.RequireClean("colours", 1)
			restored.MustCLI("status")
		})
	}
}

func TestProjectionOfACopyBesideItsOriginalIsASecondDeployment(t *testing.T) {
	t.Parallel()
	p, archive := rig.DictRig{Rig: rig.Start(t)}, filepath.Join(t.TempDir(), "backup.tar.zst")
	p.Define(projColours)
	p.Apply("colours", rig.DictPut("red", `{}`))
	p.Stop()
	p.MustCLI("backup", archive, "--data", p.Data)
	p.Start()
	p.Apply("colours", rig.DictPut("blue", `{}`))

	copied := besideOnOneValkey(p)
	copied.MustCLI("restore", archive, "--data", copied.Data)
	copied.Start("--adopt")
	awaitProblem(copied.Rig, "dictionary_foreign")
	p.RequireClean("colours", 2)
	require.Zero(t, p.Metric("rpdag_projection_self_repairs_total"))

	// It remembers that, and does not take the original's silence for its end.
	p.Stop()
	copied.Stop()
	copied.Start()
	copied.Define(projCraft)
	copied.Change("craft", rig.DictPut("ISS", `{"name":"Station"}`))
	copied.AwaitLabel("craft:en:ISS", "Station")
	require.NotEmpty(t, p.Read("colours:en:blue"))
}

func TestProjectionOfARestoredStoreTakesASilentOriginalsKeysOnlyInItsPlace(t *testing.T) {
	t.Parallel()
	p, archive := rig.DictRig{Rig: rig.Start(t)}, filepath.Join(t.TempDir(), "backup.tar.zst")
	p.Define(projColours)
	p.Apply("colours", rig.DictPut("red", `{}`))
	p.Stop()
	p.MustCLI("backup", archive, "--data", p.Data)
	p.Start()
	p.Apply("colours", rig.DictPut("blue", `{}`))
	p.Define(projCraft)
	p.Apply("craft", rig.DictPut("ISS", `{}`))
	p.Stop()
	restore := func(flags ...string) rig.DictRig {
		restored := besideOnOneValkey(p)
		restored.MustCLI("restore", archive, "--data", restored.Data)
		restored.Start(flags...)
		return restored
	}

	written := p.ValkeyContents("dict:*")
	copied := restore()
	require.Contains(t, awaitProblem(copied.Rig, "dictionary_foreign").Cause, p.Data)
	copied.Stop()
	require.Equal(t, written, p.ValkeyContents("dict:*"))

	// A backup can be restored twice, and an original that comes back after all does not fight its successor.
	first := restore("--adopt")
	first.Apply("colours", rig.DictPut("blue", `{}`))
	first.Stop()
	successor := restore("--adopt")
	awaitNoKeys(successor, "dict:*blue")
	p.Start()
	require.Contains(t, awaitProblem(p.Rig, "dictionary_foreign").Cause, successor.Data)
	successor.Settle()
	successor.RequireClean("colours", 1)

	// A worker that only loses its NATS keeps its keys unasked.
	successor.Stop()
	require.NoError(t, os.RemoveAll(bus.EmbeddedDir(successor.Data)))
	successor.Start()
	successor.Apply("colours", rig.DictPut("green", `{}`))
	successor.RequireClean("colours", 2)
}

func TestProjectionAfterRestoringABackupOfTheFirstReleaseIsTheSameDeployment(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.New(t)}
	for _, format := range fixtureFormats {
		unpackFixture(t, format, p.Data)
	}
	archive := filepath.Join(t.TempDir(), "backup.tar.zst")
	p.MustCLI("backup", archive, "--data", p.Data)
	// The fixture lacks its streams, so this is a recovery too.
	p.Start("--adopt")
	p.Settle()
	require.NotEmpty(t, p.List("KEYS", "rpdag:projection:owner:*"))
	p.Stop()

	restored := besideOnOneValkey(p)
	restored.MustCLI("restore", archive, "--data", restored.Data)
	restored.Start("--adopt")
	restored.Settle()
	restored.MustCLI("dict", "verify")
}

func TestDropRemovesTheLeftoversOfADictionaryWithoutAMark(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.Start(t)}
	p.Do("SET", "dict:space:gone:en:1", "{}")
	p.Do("SADD", "dictidx:space:gone", "1")
	p.Do("SADD", "fk:space:countries:RU", "gone:1")
	require.Contains(t, p.MustCLI("dict", "drop", "space/gone", "--leftovers"), "3 keys and set members removed")
	awaitNoKeys(p, "*")
}

func TestProjectionReportsEvictionsAndPutsTheKeysBack(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Fill(10_000, "RU")
	limit := int(p.ValkeyInfo("memory", "used_memory")) - 1<<20
	p.Valkey.Command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", fmt.Sprint(limit))

	require.Positive(t, awaitProblem(p.Rig, "dictionaries_evicted").Waiting)
	awaitProblem(p.Rig, "valkey_evicts")
	require.NotContains(t, p.MustCLI("dict", "status"), "up to date")
	require.Contains(t, p.CLI("dict", "verify", "--repair").Stderr, "a repair would only evict other keys")
	require.Zero(t, p.Metric("rpdag_projection_self_repairs_total"))

	p.Valkey.Command("CONFIG", "SET", "maxmemory", "0")
	p.Settle()
	p.RequireClean("craft", 10_000)
}
