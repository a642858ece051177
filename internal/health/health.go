// Package health remembers why a part of the worker is not working, and retries it calmly.
package health

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/retry"
)

// A Monitor holds one part's current fault. It logs when an outage starts and when it ends, and
// seldom in between, however often it is told.
type Monitor struct{ retry.Loop }

// NewMonitor returns a healthy Monitor for an activity, such as "reading from Valkey".
func NewMonitor(log zerolog.Logger, activity string) *Monitor {
	return &Monitor{retry.Loop{Tell: func(o retry.Outage) {
		switch lasted := time.Since(o.Since); {
		case o.Err == nil:
			log.Info().Stringer("after", lasted.Round(time.Millisecond)).Msg(activity + " works again")
		case o.Reminder:
			log.Warn().Err(o.Err).Stringer("for", lasted.Round(time.Second)).Msg(activity + " still fails")
		default:
			log.Warn().Err(o.Err).Msg(activity + " fails; retrying")
		}
	}}}
}
