//go:build failpoints

package failpoint

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

var (
	armed, visit, _ = strings.Cut(os.Getenv("RPDAG_FAILPOINT"), "@")
	visits          atomic.Int64
)

// Reach kills the process when RPDAG_FAILPOINT is "<name>@<n>" and this is the nth visit to that
// boundary. A boundary's name is its parts joined by slashes, as in "DAG_LOG/after-fsync".
func Reach(first string, rest ...string) {
	if armed == "" || armed != strings.Join(append([]string{first}, rest...), "/") {
		return
	}
	if strconv.FormatInt(visits.Add(1), 10) == visit {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
