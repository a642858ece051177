package worker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// namedDamage is how many damaged things a problem names.
const namedDamage = 3

// openStore opens a feed's file, which Close will close.
func (w *Worker) openStore(format store.Format) (*store.DB, error) {
	db, err := w.openOrStandIn(format)
	if err == nil {
		w.stores = append(w.stores, db)
	}
	return db, err
}

// openOrStandIn gives a failed store for a file that cannot be opened, so that the other feeds still work.
// It fails where the whole folder is not for this worker to use.
func (w *Worker) openOrStandIn(format store.Format) (*store.DB, error) {
	db, err := store.Open(w.config.Data, format)
	if errors.Is(err, store.ErrInUse) || errors.Is(err, store.ErrNewer) || errors.Is(err, store.ErrNoRoom) {
		return nil, err
	}
	if err != nil {
		w.log.Error().Err(err).Msgf("going on without %s.db", format.Name)
		return store.Failed(format, err), nil
	}
	if damaged := db.Damage(namedDamage + 1); len(damaged) > 0 {
		w.log.Error().Msg(damageCause(db, damaged) + "; " + store.RepairAdvice)
	}
	return db, nil
}

func (w *Worker) storeProblems() (problems []wire.Problem) {
	const repair = "Stop the worker and run 'rp-dag check --repair', or restore a backup."
	for _, db := range append(slices.Clone(w.stores), w.outboxStore) {
		if err := db.Err(); err != nil {
			remedy := "Mend the cause, and restart the worker. The file itself is not known to be damaged."
			if store.IsDamage(err) {
				remedy = repair
			}
			problems = append(problems, wire.Problem{
				Part: wire.PartStore, Code: "store_failed", Unready: db != w.outboxStore,
				Cause: strings.TrimSuffix(err.Error(), "; "+store.RepairAdvice), Remedy: remedy,
			})
		} else if damaged := db.Damage(namedDamage + 1); len(damaged) > 0 {
			problems = append(problems, wire.Problem{
				Part: wire.PartStore, Code: "store_damaged", Cause: damageCause(db, damaged), Remedy: repair,
			})
		}
	}
	return problems
}

func damageCause(db *store.DB, damaged []string) string {
	named := strings.Join(damaged[:min(len(damaged), namedDamage)], ", ")
	if len(damaged) > namedDamage {
		named += " and more"
	}
	return fmt.Sprintf("%s.db has damaged data, which is not served: %s", db.Name(), named)
}
