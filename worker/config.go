package worker

import (
	"fmt"
	"time"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
	"github.com/rp-dag/rp-dag/retention"
	"github.com/rp-dag/rp-dag/triggers/firing"
)

// Config is what the serve command's flags set.
type Config struct {
	Data              string
	NATS              bus.Config
	Valkey            string
	ValkeyCredentials valkeyconn.Credentials

	HTTP string
	// Token lets its holder read and write over HTTP; ReadToken only read.
	Token, ReadToken string

	Retention  retention.Limits
	StallAfter time.Duration
	KeepCache  bool
	Adopt      bool
	AcceptLoss bool
	// Mask hides secrets in all that the worker serves. Open sets it to mask.Default if it is nil.
	Mask *mask.Masker

	Partitions, Partition int

	Firings firing.Timing

	// MetricWorkflows is how many workflows have metrics of their own.
	MetricWorkflows int
	OTLPEndpoint    string
	OTLPPayloads    bool

	// Getenv is where the workflow catalogue and the collector's address are read from.
	Getenv func(string) string
}

func (c Config) check() error {
	switch {
	case c.Retention.MaxRuns < 0:
		return fmt.Errorf("--max-runs must be 0 (no cap) or more, not %d", c.Retention.MaxRuns)
	case c.Retention.MaxAge < 0:
		return fmt.Errorf("--max-age must be 0 (off) or more, not %s", c.Retention.MaxAge)
	case c.StallAfter <= 0:
		return fmt.Errorf("--stall-after must be above zero, such as 1h, not %s", c.StallAfter)
	case c.Firings.AckWait < 0 || c.Firings.FirstPause < 0:
		return fmt.Errorf("--firing-timeout and --firing-pause must be above zero, not %s and %s", c.Firings.AckWait, c.Firings.FirstPause)
	case c.MetricWorkflows < 0:
		return fmt.Errorf("--metric-workflows must be 0 or more, not %d", c.MetricWorkflows)
	case c.Partitions < 1:
		return fmt.Errorf("--partitions must be 1 or more, not %d", c.Partitions)
	case c.Partition < 0 || c.Partition >= c.Partitions:
		return fmt.Errorf("--partition must be from 0 to %d with --partitions %d, not %d", c.Partitions-1, c.Partitions, c.Partition)
	case c.NATS.Replicas < 1 || c.NATS.Replicas > 5:
		return fmt.Errorf("--replicas must be from 1 to 5, not %d", c.NATS.Replicas)
	case c.NATS.URL == "" && c.NATS.Replicas > 1:
		return fmt.Errorf("--replicas %d needs a NATS cluster; name its servers with --nats", c.NATS.Replicas)
	}
	return c.checkHTTP()
}
