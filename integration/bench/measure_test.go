package bench

import (
	"time"

	"github.com/rp-dag/rp-dag/integration/rig"
)

// medianTime runs fn n times and returns the median of its times.
func medianTime(n int, fn func()) time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = rig.Timed(fn)
	}
	return rig.Median(times)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
