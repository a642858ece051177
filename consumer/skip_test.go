package consumer_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func numbered(count int) (bodies []string) {
	for i := range count {
		bodies = append(bodies, fmt.Sprint(i))
	}
	return bodies
}

func TestAPanicStopsTheFeedAtItsMessageUntilThatIsSkipped(t *testing.T) {
	for _, step := range []string{"prepare", "apply", "after"} {
		t.Run(step, func(t *testing.T) {
			j := newJournal(t)
			bodies := numbered(200)
			bodies[122] = "panic in " + step
			j.publish(bodies...)
			j.start()
			j.awaitFault(step)
			require.ErrorContains(t, j.consumer.Err(), "stopped at message 123 on test: panic: ")
			status := j.consumer.Status(t.Context())
			require.Equal(t, [2]uint64{122, 78}, [2]uint64{status.Sequence, status.Backlog})

			operator, err := client.New(j.nc)
			require.NoError(t, err)
			err = operator.Skip(t.Context(), wire.SkipRequest{Stream: streamConfig.Name, Sequence: 124})
			require.True(t, wire.HasCode(err, wire.Conflict), err)
			require.NoError(t, operator.Skip(t.Context(), wire.SkipRequest{Stream: streamConfig.Name, Sequence: 123}))
			if step == "after" {
				// It was stored before it did any harm.
				require.Zero(t, j.holds(bodies...).Rejected)
				return
			}
			require.EqualValues(t, 1, j.holds(slices.Delete(bodies, 122, 123)...).Rejected)
			require.NoFileExists(t, filepath.Join(j.dir, streamConfig.Name+".skip"))
		})
	}
}

// Such a stop spares the next start its small groups, but they must come back once a message does harm.
func TestAPanicIsTracedToItsMessageAfterAnOrderlyStop(t *testing.T) {
	j := newJournal(t)
	bodies := numbered(200)
	bodies[150] = "panic in apply"
	j.publish(bodies[:20]...)
	j.start()
	j.holds(bodies[:20]...)
	j.stop()
	j.publish(bodies[20:]...)
	j.start()
	j.awaitFault("apply")
	require.ErrorContains(t, j.consumer.Err(), "stopped at message 151 on test: panic: ")
}

func TestAnOrderToSkipHoldsOnlyForTheNextMessage(t *testing.T) {
	j := newJournal(t)
	results, err := j.nc.SubscribeSync(wire.ResultPrefix + "a")
	require.NoError(t, err)
	j.publish(`{"requestId":"a"}`, "b")
	require.NoError(t, consumer.Skip(j.dir, wire.SkipRequest{Stream: streamConfig.Name, Sequence: 1}))
	j.start()
	j.holds("b")
	outcome, err := results.NextMsg(testenv.Patience)
	require.NoError(t, err)
	require.Contains(t, string(outcome.Data), "skipped")

	require.NoError(t, consumer.Skip(j.dir, wire.SkipRequest{Stream: streamConfig.Name, Sequence: 4}))
	for _, want := range [][]string{{"b", "c"}, {"b", "c", "d"}} {
		j.stop()
		j.publish(want[len(want)-1])
		j.start()
		j.holds(want...)
	}
}
