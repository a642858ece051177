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
		die()
	}
}

// Handle makes one message harmful, each time that it is handled. RPDAG_FAILPOINT is "<stream>/panic@<sequence>"
// for a panic, and "<stream>/crash@<sequence>" for the death of the process.
func Handle(stream string, sequence uint64) {
	if armed == "" || visit != strconv.FormatUint(sequence, 10) {
		return
	}
	switch armed {
	case stream + "/panic":
		panic("failpoint")
	case stream + "/crash":
		die()
	}
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
