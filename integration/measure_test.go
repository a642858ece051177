package integration

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

// percentile returns the sample below which the share p of them lies.
func percentile[T cmp.Ordered](samples []T, p float64) T {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[min(len(sorted)-1, int(p*float64(len(sorted))))]
}

func median[T cmp.Ordered](samples []T) T { return percentile(samples, 0.5) }

// timed returns how long fn took.
func timed(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

// medianTime runs fn n times and returns the median of its times.
func medianTime(n int, fn func()) time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = timed(fn)
	}
	return median(times)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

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
