package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// watchMemory samples a process's resident memory, mapped files aside, and so bounds its heap from
// above. The returned function stops it and gives the peak in bytes, which is zero without /proc.
func watchMemory(pid int) (stop func() int64) {
	return watchPeak(10*time.Millisecond, func() int64 {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		kilobytes, _ := strconv.ParseInt(number, 10, 64)
		return kilobytes << 10
	})
}
