package triggers

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestABestEffortTriggerWithoutARuntimeIsAProblem(t *testing.T) {
	db := storeWithHistory(t, t.TempDir(), 0)
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Store: db})
		unheardAfter := func(d time.Duration) {
			t.Helper()
			time.Sleep(d - time.Second)
			require.Empty(t, s.RuntimeProblems())
			time.Sleep(2 * time.Second)
			require.Contains(t, s.RuntimeProblems()[0].Cause, "the triggers a, ab and b are missed")
			require.Contains(t, s.annotated(s.current.Load().triggers[0]).Problem, "no runtime")
		}
		unheardAfter(runtimeSilence)
		s.noteRuntime(nil)
		unheardAfter(runtimeSilence)
		s.noteRuntime(&wire.RuntimeReport{Name: "killed"})
		unheardAfter(runtimeSilence)
		s.noteRuntime(&wire.RuntimeReport{Name: "stopped"})
		s.noteRuntime(&wire.RuntimeReport{Name: "stopped", Leaving: true})
		unheardAfter(restartGrace)

		require.False(t, s.isUnheard(wire.Trigger{Enabled: false}))
		require.False(t, s.isUnheard(wire.Trigger{Enabled: true, Durability: wire.Durability{Durable: true}}))
	})
}
