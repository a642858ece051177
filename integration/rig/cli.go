package rig

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// Command prepares a run of the binary that no RPDAG_ variable of the developer's can reach.
func (r *Rig) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(r.Program, Binary(r.T)), args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TZ=UTC", "GORACE=atexit_sleep_ms=0"}, r.Env...)
	return cmd
}

type CLIResult struct {
	Stdout, Stderr string
	Code           int
}

// CLI runs a command of the binary against the worker.
func (r *Rig) CLI(args ...string) CLIResult {
	r.T.Helper()
	return r.RunCLI(r.Command(args...))
}

// RunCLI is CLI for a Command that the test has given a directory or an input.
func (r *Rig) RunCLI(cmd *exec.Cmd) CLIResult {
	r.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Env = append(cmd.Env, "RPDAG_NATS="+r.NATSURL, "RPDAG_HTTP="+r.HTTPAddr, "RPDAG_TIMEOUT="+testenv.Patience.String())
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(r.T, cmd.Start())
	hung := time.AfterFunc(5*testenv.Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait()
	require.True(r.T, hung.Stop(), "rp-dag %v did not end:\n%s%s", cmd.Args[1:], &stdout, &stderr)
	return CLIResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// MustCLI runs a command that has to succeed, and returns what it printed.
func (r *Rig) MustCLI(args ...string) string {
	r.T.Helper()
	result := r.CLI(args...)
	require.Zero(r.T, result.Code, "rp-dag %v:\n%s%s", args, result.Stdout, result.Stderr)
	return result.Stdout
}

func (r *Rig) DictFile(name, text string) string {
	r.T.Helper()
	path := filepath.Join(r.T.TempDir(), name)
	require.NoError(r.T, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (r *Rig) TriggerFile(text string) string { return r.DictFile("triggers.yaml", text) }
