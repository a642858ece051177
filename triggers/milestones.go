package triggers

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
)

const (
	actedUntilKey    = "rp-dag.acted-until"
	milestoneTimeout = 2 * time.Second
)

// milestones are what a replay of the trigger stream must know, and so are kept in the stream's own metadata.
type milestones struct {
	// oldRulesUntil is the time of the last command that version 1 applied. That began a revision at 1 again after
	// a deletion, took respelled params for a change, and took @daily for a topic. Its commands are replayed by
	// those rules, or an ifRevision among them that once passed would be refused.
	oldRulesUntil time.Time
	// actedUntil is the time of the last command that fired, retried, discarded or released. A replay passes over those.
	actedUntil time.Time
}

func (s *Service) readMilestones(ctx context.Context) (*milestones, error) {
	reading, cancel := context.WithTimeout(ctx, milestoneTimeout)
	defer cancel()
	stream, err := s.config.Bus.EnsureStream(reading, bus.TriggerStream())
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	read := func(key string) time.Time {
		nanoseconds, _ := strconv.ParseInt(info.Config.Metadata[key], 10, 64)
		return time.Unix(0, nanoseconds)
	}
	found := &milestones{oldRulesUntil: read(bus.OldRulesUntil), actedUntil: read(actedUntilKey)}
	if info.Config.Metadata[bus.OldRulesUntil] != "" {
		return found, nil
	}
	// The stream is from version 1, which got as far as the store says. Without a store it may have got to the end.
	applied, err := s.config.Store.Position()
	if err != nil {
		return nil, err
	}
	found.oldRulesUntil = time.Unix(0, applied.Time)
	if applied.Applied == 0 {
		found.oldRulesUntil = info.State.LastTime
	}
	s.writeMilestone(ctx, bus.OldRulesUntil, found.oldRulesUntil)
	return found, nil
}

// writeMilestone holds up no command for long, since only a later replay needs it.
func (s *Service) writeMilestone(ctx context.Context, key string, at time.Time) {
	ctx, cancel := context.WithTimeout(ctx, milestoneTimeout)
	defer cancel()
	err := s.config.Bus.EditStream(ctx, bus.TriggerStream(), func(config *jetstream.StreamConfig) {
		if config.Metadata == nil {
			config.Metadata = map[string]string{}
		}
		config.Metadata[key] = strconv.FormatInt(at.UnixNano(), 10)
	})
	if err != nil {
		s.config.Log.Warn().Err(s.config.Bus.Explain(err)).Str("key", key).Msg("could not note in the trigger stream what a rebuild needs")
	}
}
