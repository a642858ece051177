package query

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var (
	slowQuery  = wire.Query[wire.Empty, int]{Name: "slow"}
	quickQuery = wire.Query[wire.Empty, int]{Name: "quick"}
)

// A busyTable has a slow query that ends only with its context, and a quick one.
type busyTable struct {
	*Table
	started, running atomic.Int64
}

func newBusyTable() *busyTable {
	b := &busyTable{Table: NewTable(zerolog.Nop(), nil)}
	Handle(b.Table, slowQuery, func(ctx context.Context, _ wire.Empty) (int, error) {
		b.started.Add(1)
		b.running.Add(1)
		defer b.running.Add(-1)
		<-ctx.Done()
		return 0, ctx.Err()
	}).InLane(Search)
	Handle(b.Table, quickQuery, func(context.Context, wire.Empty) (int, error) { return 7, nil }).InLane(Cheap)
	return b
}

func TestAFullLaneRefusesItsExcessAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, room = 1500, laneBytes / requestBytes
		b, limits := newBusyTable(), laneLimits[Search]
		ctx, leave := context.WithCancel(t.Context())
		var refused atomic.Int64
		for i := range callers {
			go func() {
				var err error
				if i%2 == 0 {
					_, err = Ask(ctx, b.Table, slowQuery, wire.Empty{})
				} else {
					_, err = b.Answer(ctx, slowQuery.Name, nil, 100)
				}
				if wire.HasCode(err, wire.Unavailable) {
					refused.Add(1)
				}
			}()
		}
		synctest.Wait()
		require.EqualValues(t, callers-room, refused.Load(), "those without room are refused at once")

		start := time.Now()
		reply, err := Ask(t.Context(), b.Table, quickQuery, wire.Empty{})
		require.NoError(t, err)
		require.Equal(t, 7, reply)
		require.Zero(t, time.Since(start))

		time.Sleep(limits.maxWait)
		synctest.Wait()
		require.Equal(t, callers-limits.running, refused.Load())
		leave()
		synctest.Wait()
		require.Equal(t, limits.running, b.started.Load())
	})
}

func TestWorkThatNobodyAwaitsIsNotStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, running := newBusyTable(), laneLimits[Search].running
		ask := func(patience time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, _ = Ask(ctx, b.Table, slowQuery, wire.Empty{})
		}
		for range running {
			go ask(500 * time.Millisecond)
		}
		synctest.Wait()
		for range 100 {
			go ask(100 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		require.Equal(t, running, b.started.Load())
	})
}

func TestAQueryOverNATSEndsWhenItsCallerSaidItWouldLeave(t *testing.T) {
	t.Parallel()
	b, nc := newBusyTable(), testenv.Connect(t, testenv.StartNATS(t).URL)
	service, err := Serve(nc, b.Table, wire.QueryPrefix, func() int { return 100 })
	require.NoError(t, err)
	defer service.Close()

	request := nats.NewMsg(wire.QueryPrefix + slowQuery.Name)
	request.Reply = nats.NewInbox()
	request.Header.Set(wire.HeaderTimeout, "500")
	start := time.Now()
	require.NoError(t, nc.PublishMsg(request))
	testenv.Eventually(t, func() error {
		if b.started.Load() == 0 || b.running.Load() > 0 {
			return errors.New("the query has not ended")
		}
		return nil
	})
	require.Less(t, time.Since(start), timeout)
}
