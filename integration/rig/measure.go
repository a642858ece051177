package rig

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Percentile returns the sample below which the share p of them lies.
func Percentile[T cmp.Ordered](samples []T, p float64) T {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[min(len(sorted)-1, int(p*float64(len(sorted))))]
}

func Median[T cmp.Ordered](samples []T) T { return Percentile(samples, 0.5) }

// Timed returns how long fn took.
func Timed(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

// watchPeak samples a value until the returned function is called, which gives the highest seen.
func watchPeak(every time.Duration, sample func() int64) (stop func() int64) {
	var stopped atomic.Bool
	result := make(chan int64)
	go func() {
		peak := sample()
		for tick := time.Tick(every); !stopped.Load(); <-tick {
			peak = max(peak, sample())
		}
		result <- max(peak, sample())
	}()
	return func() int64 {
		stopped.Store(true)
		return <-result
	}
}

// WatchMemory samples a process's resident memory, mapped files aside, and so bounds its heap from
// above. The returned function stops it and gives the peak in bytes. It needs /proc.
func WatchMemory(t testing.TB, pid int) (stop func() int64) {
	stopWatching := watchPeak(10*time.Millisecond, func() int64 {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		kilobytes, _ := strconv.ParseInt(number, 10, 64)
		return kilobytes << 10
	})
	return func() int64 {
		t.Helper()
		peak := stopWatching()
		require.Positive(t, peak, "memory cannot be measured without /proc")
		return peak
	}
}
