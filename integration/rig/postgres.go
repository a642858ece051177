package rig

import (
	"strings"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// StartSync runs 'dict sync' against the worker, and does not wait. A data race in it fails the test.
func (r *Rig) StartSync(url, file string, flags ...string) *testenv.Process {
	r.T.Helper()
	args := []string{"dict", "sync", "--nats", r.NATSURL, "--postgres", url, "-f", file}
	sync := testenv.Start(r.T, r.Command(append(args, flags...)...))
	r.T.Cleanup(func() {
		output := sync.Output()
		if strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic") || strings.Contains(output, testenv.PostgresPassword) {
			r.T.Errorf("the sync misbehaved:\n%s", output)
		} else if r.T.Failed() {
			r.T.Logf("the sync's log:\n%s", output)
		}
	})
	return sync
}
