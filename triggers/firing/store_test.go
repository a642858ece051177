package firing

import (
	"fmt"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// fixedTriggers never change.
type fixedTriggers []wire.Trigger

func (fixedTriggers) Revision(*bolt.Tx) uint64 { return 1 }

func (f fixedTriggers) Timelines(*bolt.Tx, time.Time) (timelines [][]wire.Trigger, whole bool) {
	for _, t := range f {
		timelines = append(timelines, []wire.Trigger{t})
	}
	return timelines, true
}

// newStoredEngine has a store and no NATS.
func newStoredEngine(t *testing.T, triggers ...wire.Trigger) *Engine {
	db, err := store.Open(t.TempDir(), store.Format{Name: "triggers", Version: 2, Buckets: Buckets})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, db.View(Check))
		require.NoError(t, db.Close())
	})
	return New(Config{Store: db, Triggers: fixedTriggers(triggers), Log: zerolog.Nop()})
}

func count(t *testing.T, e *Engine, trigger, state string) int {
	list, err := e.List(t.Context(), wire.FiringListRequest{Trigger: trigger, State: state})
	require.NoError(t, err)
	return list.TotalCount
}

func TestTrimmingSparesWhatIsUnfinishedOrRare(t *testing.T) {
	busy, rare, held := wire.Trigger{ID: "busy"}, wire.Trigger{ID: "rare"}, wire.Trigger{ID: "held"}
	e := newStoredEngine(t, busy, rare, held)
	var records []*record
	add := func(trigger wire.Trigger, p phase, n int) {
		queue := QueueName(trigger)
		for range n {
			r := newRecord(trigger.ID, queue, time.Unix(int64(len(records)), 0), "", event{})
			r.phase, r.sequence = p, uint64(len(records)+1)
			records = append(records, r)
		}
	}
	add(held, queued, 30)
	add(busy, failed, 30)
	add(rare, queued, 30)
	add(busy, queued, keptRecords+15_000)
	require.NoError(t, e.config.Store.Update(func(tx *bolt.Tx) error {
		now := progress{Last: uint64(len(records)), Floors: map[string]uint64{QueueName(held): 0}}
		require.NoError(t, putJSON(tx, stateBucket, progressKey, now))
		return e.putRecords(tx, records...)
	}))
	_, err := (&trimmer{engine: e}).step(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{30, 30, keptPerTrigger, keptRecords}, []int{
		count(t, e, "held", wire.FiringWaiting), count(t, e, "busy", wire.FiringFailed),
		count(t, e, "rare", wire.FiringDone), count(t, e, "busy", wire.FiringDone),
	})
}

func TestEachFilterPagesThroughItsFiringsNewestFirst(t *testing.T) {
	triggers := []wire.Trigger{{ID: "a"}, {ID: "b"}}
	e := newStoredEngine(t, triggers...)
	want := map[[2]string][]string{}
	require.NoError(t, e.config.Store.Update(func(tx *bolt.Tx) error {
		for i := 31; i > 0; i-- {
			trigger, state := triggers[i%2], []string{wire.FiringFailed, wire.FiringWaiting, wire.FiringDone}[i%3]
			r := newRecord(trigger.ID, QueueName(trigger), time.Unix(int64(i), 0), "", event{})
			r.phase = []phase{failed, due, done}[i%3]
			require.NoError(t, e.putRecords(tx, r))
			for _, filter := range [][2]string{{}, {trigger.ID, ""}, {"", state}, {trigger.ID, state}} {
				want[filter] = append(want[filter], r.id)
			}
		}
		return nil
	}))
	for filter, ids := range want {
		var got []string
		req := wire.FiringListRequest{Trigger: filter[0], State: filter[1], Limit: new(2)}
		for len(got) == 0 || req.Cursor != "" {
			page, err := e.List(t.Context(), req)
			require.NoError(t, err)
			require.Equal(t, len(ids), page.TotalCount, filter)
			require.NotEmpty(t, page.Items, filter)
			for _, firing := range page.Items {
				got = append(got, firing.ID)
			}
			req.Cursor = page.NextCursor
		}
		require.Equal(t, ids, got, filter)
	}
}

// The scheduler is made anew at each tick of the fake clock, as after a restart.
func TestAScheduledTimeFiresOnceThroughRestartsAndAClockChange(t *testing.T) {
	start := time.Date(2027, 10, 30, 23, 0, 0, 0, time.UTC)
	e := newStoredEngine(t, wire.Trigger{
		ID: "nightly", Enabled: true, ActiveSince: start,
		Durability: wire.Durability{Durable: true, Schedule: "30 2 * * *", TimeZone: "Europe/Berlin"},
	})
	tick := func(now time.Time) {
		s := &scheduler{engine: e}
		require.NoError(t, s.load())
		require.NoError(t, s.fire(now))
	}
	for now := start; now.Before(start.Add(4 * time.Hour)); now = now.Add(30 * time.Minute) {
		tick(now)
	}
	tick(start)
	tick(start.Add(5 * 24 * time.Hour))

	var fired []string
	for cursor := ""; ; {
		page, err := e.List(t.Context(), wire.FiringListRequest{Limit: new(1), Cursor: cursor})
		require.NoError(t, err)
		detail, err := e.Get(t.Context(), wire.FiringRequest{ID: page.Items[0].ID})
		require.NoError(t, err)
		fired, cursor = append(fired, string(detail.Data)), page.NextCursor
		if cursor == "" {
			break
		}
	}
	const body = `{"scheduledAt":%q}`
	require.Equal(t, []string{fmt.Sprintf(body, "2027-11-04T01:30:00Z"), fmt.Sprintf(body, "2027-10-31T00:30:00Z")}, fired)
}
