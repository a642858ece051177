package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// Config says what to keep in step, and how. Without Poll or Once it is by logical replication.
type Config struct {
	Database Database
	// Definitions are all defined. Those with a source are kept in step.
	Definitions []wire.Definition
	// Slot names the replication slot, the publication and the lock. It defaults to one made of the
	// database's and the bundle's names.
	Slot string
	Poll time.Duration
	Once bool
	// AllowDelete is how many records a snapshot may delete past the prune guard.
	AllowDelete int

	Conn   *nats.Conn
	Client *client.Client
	// Timeout bounds each wait for the worker.
	Timeout time.Duration

	Log      zerolog.Logger
	Progress func(id wire.DictionaryID, done, total int)
	Compared func(Comparison)
}

func (c Config) mode() string {
	switch {
	case c.Once:
		return wire.SyncOnce
	case c.Poll > 0:
		return wire.SyncPoll
	}
	return wire.SyncFollow
}

// A syncer holds what outlives a session.
type syncer struct {
	Config
	name         string
	dictionaries []*dictionary
	reporter     *reporter
	monitor      *health.Monitor
	// started is false while a wrong setting should end the command, instead of being waited out.
	started bool
}

// Sync keeps the dictionaries in step until ctx ends, or with Once for one pass. A wrong setting at
// the start is an error. Any later failure is reported to the worker and tried again.
func Sync(ctx context.Context, config Config) error {
	s, err := newSyncer(config)
	if err != nil {
		return err
	}
	reporting, stopReporting := context.WithCancel(ctx)
	var reports sync.WaitGroup
	reports.Go(func() { s.reporter.run(reporting) })
	defer reports.Wait()
	defer stopReporting()

	var fatal error
	_ = s.monitor.Retry(ctx, func() error {
		err := s.runSessions(ctx)
		if err != nil && ctx.Err() == nil {
			s.reporter.fails(err)
			s.reporter.allFallBehind()
		}
		if s.Once || !s.started && endsStart(err) {
			fatal = err
			return nil
		}
		return err
	})
	if s.Once && fatal == nil {
		return errors.Join(ctx.Err(), s.faults())
	}
	return fatal
}

// endsStart takes a PostgreSQL that cannot be reached at the start for a wrong address or password.
func endsStart(err error) bool { return isSourceFault(err) || errors.Is(err, errUnreachable) }

func newSyncer(config Config) (*syncer, error) {
	s := &syncer{Config: config, monitor: health.NewMonitor(config.Log, "syncing from PostgreSQL")}
	for _, definition := range config.Definitions {
		if definition.Source == nil {
			continue
		}
		schema, err := dictschema.Compile(definition)
		if err != nil {
			return nil, err
		}
		s.dictionaries = append(s.dictionaries, &dictionary{
			id: definition.ID(), schema: schema, logged: map[string]string{},
			log: config.Log.With().Stringer("dictionary", definition.ID()).Logger(),
		})
	}
	if len(s.dictionaries) == 0 {
		return nil, setupErrorf("no definition has a source; add one such as 'source: {table: countries}', or start from 'rp-dag dict init'")
	}
	var err error
	s.name, err = config.slotName()
	s.reporter = newReporter(config, s.name, s.dictionaries)
	return s, err
}

var (
	slotNamePattern = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)
	notInSlotName   = regexp.MustCompile(`[^a-z0-9_]`)
)

// slotName stays the same when tables are added to the file. A server's databases share the names of slots.
func (c Config) slotName() (string, error) {
	if c.Slot != "" {
		if !slotNamePattern.MatchString(c.Slot) {
			return "", setupErrorf("--slot must be 1 to 63 characters of a-z0-9_, not %q", c.Slot)
		}
		return c.Slot, nil
	}
	bundle := ""
	for _, definition := range c.Definitions {
		if definition.Source == nil {
			continue
		}
		if bundle != "" && bundle != definition.Bundle {
			return "", setupErrorf("the sources are of several bundles; name their replication slot with --slot")
		}
		bundle = definition.Bundle
	}
	if bundle == "" {
		return "", setupErrorf("name the sync by its definitions, with -f, or by --slot")
	}
	name := "rpdag_" + c.Database.name() + "_" + bundle
	if slotNamePattern.MatchString(name) {
		return name, nil
	}
	return fmt.Sprintf("%.54s_%.4x", notInSlotName.ReplaceAllString(strings.ToLower(name), "_"), sha256.Sum256([]byte(name))), nil
}

// runSessions starts anew for as long as the only trouble is a change to the catalogue.
func (s *syncer) runSessions(ctx context.Context) error {
	for {
		conn, err := s.Database.connect(ctx)
		if err != nil {
			return err
		}
		err = (&session{syncer: s, conn: conn}).run(ctx)
		hangUp(conn)
		if !errors.Is(err, errReshaped) {
			return err
		}
		s.reporter.allFallBehind()
		s.Log.Info().Msg(errReshaped.Error() + "; comparing them again")
	}
}

func (s *syncer) faults() error {
	for _, d := range s.dictionaries {
		if d.fault != nil {
			return setupErrorf("%s: %v", d.id, d.fault)
		}
	}
	return nil
}

func (s *syncer) newWriter(d *dictionary, by wire.Attribution) *client.ChangeWriter {
	w := s.Client.NewChangeWriter(d.id)
	w.Timeout = s.Timeout
	w.Attribute(by)
	return w
}
