package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestServeWorksWithLittleAddressSpaceAndNeverCallsThatDamage(t *testing.T) {
	t.Parallel()
	const limit = 3 << 30
	r := rig.New(t)
	// The race detector needs terabytes of address space.
	r.Program = r.DictFile("limited", fmt.Sprintf("#!/bin/sh\nulimit -v %d\nexec '%s' \"$@\"\n", limit>>10, rig.UninstrumentedBinary(t)))
	require.NoError(t, os.Chmod(r.Program, 0o700))
	r.Start()
	// These outgrow the first map.
	r.Commit(bulkyRuns("r", 30, 1<<20)...)
	r.Stop()
	r.MustCLI("check", "--data", r.Data)

	// Unused room at the end of a store is no damage, but is mapped all the same.
	require.NoError(t, os.Truncate(filepath.Join(r.Data, "log.db"), limit))
	r.Launch()
	problem := awaitProblem(r, "store_failed")
	require.Contains(t, problem.Cause, "ulimit -v")
	require.NotContains(t, problem.Cause+r.Worker.Output(), "damage")
	require.NotContains(t, problem.Remedy, "repair")
	r.Stop()

	r.Program = ""
	r.Start()
	require.Equal(t, 30, r.StoredRunCount())
}
