package retention

import "time"

// Limits say how much of the log to keep. Zero lifts a limit.
type Limits struct {
	MaxRuns  int
	MaxAge   time.Duration
	MaxBytes int64
}
