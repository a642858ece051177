package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// boundFirings makes DAG_FIRINGS as small as an operator may.
func boundFirings(r *rig.Rig, bytes int64) {
	config := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamFirings)).CachedInfo().Config
	config.MaxBytes = bytes
	rig.Surely(r.JS.UpdateStream(r.Ctx(), config))
}

// A full stream still takes a small firing after it has refused a large one, and a new one once it has room again.
func TestAFullStreamOfFiringsLosesNoneAndKeepsTheirOrder(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("ordered", "order", wire.Durability{Concurrency: 1})
	r.AddDurable("free", "order", wire.Durability{})
	boundFirings(r, 256<<10)
	var bodies []string
	for i := range 60 {
		bodies = append(bodies, fmt.Sprint(i, strings.Repeat(" ", i%2*30_000)))
	}
	emit(r, "order", bodies[:40]...)
	r.AwaitFirings("", wire.FiringWaiting, 80)
	r.Worker.Kill()
	r.Start()
	fired, _ := collectFirings(r)
	emit(r, "order", bodies[40:]...)

	var want []string
	got := map[string][]string{}
	for _, body := range bodies {
		want = append(want, strings.TrimSpace(body))
		for range 2 {
			f := testenv.Receive(t, fired)
			got[f.Trigger.ID] = append(got[f.Trigger.ID], strings.TrimSpace(string(f.Event.Data)))
		}
	}
	require.Equal(t, want, got["ordered"])
	require.ElementsMatch(t, want, got["free"])
	r.AwaitFirings("", wire.FiringDone, 120)
	r.Stop()
	r.CheckTriggerStore()
}

func TestAStreamWithoutRoomForAFiringIsAProblem(t *testing.T) {
	t.Parallel()
	r := startOnOutsideNATS(t)
	r.AddDurable("a", "a", wire.Durability{})
	boundFirings(r, 10_000)
	fired, _ := collectFirings(r)
	large := strings.Repeat("x", 20_000)
	emit(r, "a", large)
	require.Contains(t, r.AwaitTriggerProblem("firings_stuck").Cause, wire.StreamFirings)
	boundFirings(r, 1<<20)
	expectBodies(t, fired, large)
}
