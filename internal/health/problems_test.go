package health

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestAListKnowsWhenEachProblemBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var list List
		var fault error
		list.AddLasting(time.Minute, func() []wire.Problem { return If(fault, wire.Problem{Code: "slow"}) })
		list.Add(func() []wire.Problem { return If(fault, wire.Problem{Code: "down", Unready: true}) })
		require.Empty(t, list.All())

		for range 2 {
			fault = errors.New("refused")
			down := wire.Problem{Code: "down", Cause: "refused", Since: time.Now().UTC(), Unready: true}
			slow := wire.Problem{Code: "slow", Cause: "refused", Since: down.Since}
			require.Equal(t, []wire.Problem{down}, list.All())
			time.Sleep(time.Minute)
			require.Equal(t, []wire.Problem{slow, down}, list.All())
			require.EqualError(t, Unready(list.All()), "refused")
			require.NoError(t, Unready([]wire.Problem{slow}))
			fault = nil
			require.Empty(t, list.All())
		}
	})
}
