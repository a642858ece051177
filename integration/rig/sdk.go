package rig

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Engines are the programs that the TypeScript SDK runs on.
var Engines = []string{"node", "bun"}

// SDKPath is the absolute path of a file, given from the TypeScript SDK's folder.
func SDKPath(name string) string { return RepoPath("sdk", "typescript", name) }

// SDKCommand builds the SDK, and prepares a program in its folder that no RPDAG_ variable of the developer's can
// reach. It skips the test on a machine without the program or Node, unless RPDAG_REQUIRE_SDK is set.
func SDKCommand(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	for _, needed := range []string{"node", "npm", program} {
		if _, err := exec.LookPath(needed); err != nil {
			require.Empty(t, os.Getenv("RPDAG_REQUIRE_SDK"), "%s is not installed", needed)
			t.Skipf("%s is not installed", needed)
		}
	}
	require.NoError(t, buildSDK())
	// A look at the stamp makes 'go test' run a cached test again after each build.
	require.FileExists(t, SDKPath("build/stamp"))
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = SDKPath(""), []string{"PATH=" + os.Getenv("PATH"), "NO_COLOR=1", "DO_NOT_TRACK=1"}
	return cmd
}

// SDKEnv points a program that uses the SDK at the rig's servers.
func (r *Rig) SDKEnv() []string {
	return []string{"RPDAG_NATS=" + r.NATSURL, "RPDAG_VALKEY=" + r.ValkeyURL}
}

var buildSDK = sync.OnceValue(func() error {
	if out, err := exec.Command("make", "-C", RepoPath(), "sdk").CombinedOutput(); err != nil {
		return fmt.Errorf("make sdk: %w\n%s", err, out)
	}
	return nil
})
