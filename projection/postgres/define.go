package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// traceEvery is how soon a change that someone else makes to a dictionary is noticed.
	traceEvery = time.Second
	// undoRest is how many times its own length a source rests after edits were undone.
	undoRest = 9
)

// defineAll puts the file's definitions in force, unless a sync of another name or database is at work on them.
func (s *syncer) defineAll(ctx context.Context) error {
	status, err := s.askStatus(ctx)
	if err != nil {
		return err
	}
	for _, other := range status.Sources {
		if other.Running && other.Origin != s.reporter.origin && s.dictionary(other.DictionaryID) != nil {
			s.reporter.standBy()
			return wire.Errorf(wire.Conflict, "the sync of %s keeps %s in step; stop it first", other.Origin, other.DictionaryID)
		}
	}
	if err := s.define(ctx, s.Definitions); err != nil {
		return err
	}
	s.reporter.takeOver(status.Sources, s.dictionaries)
	return nil
}

func (s *syncer) askStatus(ctx context.Context) (wire.ProjectionStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	return client.Ask(ctx, s.Client, wire.GetProjectionStatus, wire.Empty{})
}

// dictionary is nil for one that is not kept in step.
func (s *syncer) dictionary(id wire.DictionaryID) *dictionary {
	for _, d := range s.dictionaries {
		if d.id == id {
			return d
		}
	}
	return nil
}

// define also serves as a barrier: its outcome comes after all that an earlier session left in the
// stream has taken effect, so the stored records can be compared. They must be, since it takes their
// traces anew.
func (s *syncer) define(ctx context.Context, definitions []wire.Definition) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout*time.Duration(len(definitions)))
	defer cancel()
	outcomes := make([]wire.DefineOutcome, len(definitions))
	for i, definition := range definitions {
		// Read first, so that no edit falls between the definition and its trace.
		trace, err := s.readTrace(ctx, definition.ID())
		if err != nil {
			return err
		}
		outcome, err := client.Send(ctx, s.Client, wire.DefineDictionary, wire.DefineRequest{
			Definition: definition, Attribution: wire.SyncedDefinition,
		})
		if err != nil {
			return fmt.Errorf("define %s: %w", definition.ID(), err)
		}
		if d := s.dictionary(definition.ID()); d != nil {
			d.trace = wire.DictTrace{LatestChange: cmp.Or(outcome.ChangeID, trace.LatestChange), Edits: trace.Edits}
		}
		outcomes[i] = outcome
	}
	for i, definition := range definitions {
		if err := s.backfill(ctx, definition.ID(), outcomes[i]); err != nil {
			return fmt.Errorf("backfill %s: %w", definition.ID(), err)
		}
	}
	return nil
}

// backfill starts the job that a definition needs, also if the sync that set it was killed first. It
// does not start one over that runs for the same definition.
func (s *syncer) backfill(ctx context.Context, id wire.DictionaryID, defined wire.DefineOutcome) error {
	if !defined.BackfillNeeded {
		return nil
	}
	status, err := s.askStatus(ctx)
	runs := func(j wire.Job) bool {
		return j.FinishedAt == nil && j.Bundle == id.Bundle && j.Dictionary == id.Dictionary
	}
	if err != nil || !defined.Changed && slices.ContainsFunc(status.Jobs, runs) {
		return err
	}
	_, err = client.Send(ctx, s.Client, wire.Backfill, wire.BackfillRequest{Bundle: id.Bundle, Dictionary: id.Dictionary})
	return err
}

// readTrace gives the zero trace for a dictionary that is not defined.
func (s *syncer) readTrace(ctx context.Context, id wire.DictionaryID) (wire.DictTrace, error) {
	stored, err := s.Client.Dictionary(ctx, id)
	if wire.HasCode(err, wire.NotFound) {
		return wire.DictTrace{}, nil
	}
	return stored.Trace, err
}

// undoEdits defines and compares again each dictionary that someone else has changed or dropped, or
// that a restore has taken back. Replication would mend only the rows that happen to change.
func (s *session) undoEdits(ctx context.Context) error {
	if time.Now().Before(s.nextTraceAt) {
		return nil
	}
	s.nextTraceAt = time.Now().Add(traceEvery)
	for _, d := range s.dictionaries {
		if d.source == nil {
			continue
		}
		reading, cancel := context.WithTimeout(ctx, checkEvery)
		trace, err := s.readTrace(reading, d.id)
		cancel()
		if err != nil {
			return nil //nolint:nilerr // the slot moves on while the worker is away, and the traces keep
		}
		began, edited := time.Now(), trace != d.trace
		if edited {
			s.reporter.fallsBehind(d, began)
		}
		if began.Before(d.restUntil) || !edited && !d.refusalsMayBeMended() {
			continue
		}
		if edited {
			d.log.Warn().Msg("the dictionary was changed by something else than this sync; making it equal to its source again")
			if err := s.define(ctx, []wire.Definition{d.schema.Definition}); err != nil {
				return err
			}
		}
		if err := s.refresh(ctx, []*dictionary{d}); err != nil {
			return err
		}
		d.restUntil = time.Now().Add(undoRest * time.Since(began))
	}
	return nil
}
