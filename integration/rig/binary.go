// Package rig runs the real binary beside real servers, for the black-box tests, the chaos rounds and
// the benchmarks. It holds what more than one of them needs: starting things, workloads and models.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Binary is the rp-dag under test: built with its failpoints, and with the race detector if the tests are.
// RPDAG_TEST_BINARY names another to use.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildForTests()
	require.NoError(t, err)
	return path
}

// UninstrumentedBinary never has the race detector, which would take minutes over a gigabyte and
// multiply the memory that a test measures.
func UninstrumentedBinary(t testing.TB) string {
	t.Helper()
	if !RaceEnabled() {
		return Binary(t)
	}
	path, err := buildAsReleased()
	require.NoError(t, err)
	return path
}

var buildForTests = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("RPDAG_TEST_BINARY"); path != "" {
		return path, nil
	}
	if RaceEnabled() {
		return build("race", nil, "-tags", "failpoints", "-race")
	}
	return build("failpoints", nil, "-tags", "failpoints")
})

var buildAsReleased = sync.OnceValues(func() (string, error) {
	return build("plain", []string{"CGO_ENABLED=0"}, "-trimpath")
})

// build keeps its result under bin/, so that a later run links it again only if the source has changed.
// Each test package has a folder of its own there, because they run at the same time.
func build(kind string, env []string, flags ...string) (string, error) {
	path := RepoPath("bin", "test", filepath.Base(os.Args[0]), kind, "rp-dag")
	args := slices.Concat([]string{"build", "-o", path, "-buildvcs=false", "-ldflags", "-s -w"}, flags)
	cmd := exec.Command("go", append(args, RepoPath("cmd", "rp-dag"))...)
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build rp-dag: %w\n%s", err, out)
	}
	return path, nil
}

// RaceEnabled reports whether the tests were built with the race detector.
func RaceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// RepoPath is the absolute path of a file, given from the root of the repository.
func RepoPath(elements ...string) string {
	return filepath.Join(repoRoot, filepath.Join(elements...))
}

// repoRoot is found at the start, while the working directory is still that of the test's package.
var repoRoot = func() string {
	dir := Surely(os.Getwd())
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}()
