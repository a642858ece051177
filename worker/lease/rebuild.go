package lease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// ErrIncomplete stops a worker whose store would be rebuilt from a stream that lacks some of its messages.
var ErrIncomplete = errors.New("a rebuild would lose data")

// rebuiltFrom has the streams from which a store is rebuilt whole, and what is at stake in each. The log's
// is not among them: it expires, and a log that lacks old runs takes nothing away from anyone.
var rebuiltFrom = []struct{ stream, stake string }{
	{wire.StreamTriggers, "triggers would be missing or outdated"},
	{wire.StreamDict, "dictionaries and records would be missing, and their keys deleted from Valkey"},
}

// checkRebuilds fails with ErrIncomplete unless each store is the owner's, can catch up with all that the
// owner had applied, or the loss is accepted.
func (l *Lease) checkRebuilds(ctx context.Context, owner Record) error {
	var losses []string
	for _, source := range rebuiltFrom {
		db := l.config.Stores[source.stream]
		if db == nil || db.Err() != nil {
			continue
		}
		missing, err := l.missingFrom(ctx, source.stream, db, owner)
		if err != nil {
			return err
		}
		if missing != "" {
			losses = append(losses, fmt.Sprintf("%s.db needs %s, so %s", db.Name(), missing, source.stake))
		}
	}
	if len(losses) == 0 {
		return nil
	}
	if l.config.AcceptLoss {
		l.warnOfLoss.Do(func() {
			l.config.Log.Warn().Strs("losses", losses).Msg("rebuilding from what is left, as --accept-loss allows")
		})
		return nil
	}
	return fmt.Errorf("%w: %s. Nothing was changed. Restore a later backup, or put the former file back and run "+
		"'rp-dag check --repair', or add --accept-loss to go on with what is left", ErrIncomplete, strings.Join(losses, "; "))
}

// missingFrom names the messages that a store has not applied and that its stream cannot give it.
func (l *Lease) missingFrom(ctx context.Context, name string, db *store.DB, owner Record) (string, error) {
	from, err := db.Position()
	if err != nil {
		return "", err
	}
	reached, recorded := owner.Stores[name]
	if recorded && reached.ID == db.ID() && from.Applied >= reached.Applied {
		return "", nil
	}
	if l.config.Checkpoint != nil {
		checkpoint, err := l.config.Checkpoint(ctx, name)
		if err != nil {
			return "", err
		}
		if checkpoint.Applied > from.Applied {
			from = checkpoint
		}
	}
	info := &jetstream.StreamInfo{Created: time.Now()}
	stream, err := l.config.Bus.JetStream.Stream(ctx, name)
	if err == nil {
		info = stream.CachedInfo()
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return "", fmt.Errorf("stream %s: %w", name, err)
	}
	return describeMissing(name, info, from, owner), nil
}

func describeMissing(name string, info *jetstream.StreamInfo, from store.Position, owner Record) string {
	state, reached := info.State, owner.Stores[name]
	if from.StreamCreated != info.Created.UnixNano() && madeAfter(info, time.Unix(0, from.Time)) {
		from.Sequence = 0
	}
	if state.FirstSeq > from.Sequence+1 {
		return fmt.Sprintf("messages %d to %d of %s, which were purged or trimmed", from.Sequence+1, state.FirstSeq-1, name)
	}
	if state.NumDeleted > 0 && from.Sequence < state.FirstSeq {
		return fmt.Sprintf("%d messages that were deleted from %s", state.NumDeleted, name)
	}
	// A stream that was made anew starts at 1 like a whole one. Only the owner's count shows what came before.
	end := state.LastSeq
	if madeAfter(info, owner.RenewedAt) {
		end = 0
	} else if reached.Sequence != nil {
		end = min(end, *reached.Sequence)
	}
	reachable := from.Applied + end - min(from.Sequence, end)
	if reached.Applied > reachable {
		return fmt.Sprintf("%d earlier messages that the worker at %s had applied, which %s lacks because it was made anew or rewound",
			reached.Applied-reachable, owner.location(), name)
	}
	return ""
}

// madeAfter reports whether a stream and all its messages are younger than a time. Created is not enough:
// some servers change it, and so does restoring a snapshot.
func madeAfter(info *jetstream.StreamInfo, t time.Time) bool {
	return info.Created.After(t) && (info.State.Msgs == 0 || info.State.FirstTime.After(t))
}
