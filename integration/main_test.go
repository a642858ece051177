package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// binary is the rp-dag under test: built with its failpoints, and with the race detector if the tests are.
// RPDAG_TEST_BINARY names another to use.
var binary string

func TestMain(m *testing.M) {
	testenv.ServeNATSIfAsked()
	if len(os.Args) == 5 && os.Args[1] == plainWorkerArg {
		fmt.Fprintln(os.Stderr, runPlainWorker(os.Args[2], os.Args[3], os.Args[4]))
		os.Exit(1)
	}
	dir, err := os.MkdirTemp("", "rp-dag-test-")
	if binary = os.Getenv("RPDAG_TEST_BINARY"); binary == "" && err == nil {
		binary = filepath.Join(dir, "rp-dag")
		err = build(binary)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func build(path string) error {
	args := []string{"build", "-o", path, "-tags", "failpoints", "-ldflags", "-s -w"}
	if raceEnabled() {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "../cmd/rp-dag")...).CombinedOutput(); err != nil {
		return fmt.Errorf("build rp-dag: %w\n%s", err, out)
	}
	return nil
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
