package chaos

import (
	"iter"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/rp-dag/rp-dag/integration/rig"
)

// A feedModel makes up one feed's messages and knows what they mean, without any code of the worker's.
type feedModel interface {
	Next(dice *rand.Rand) rig.ChaosMessage
	// Judge compares a worker that has caught up with all the messages so far.
	Judge(r *rig.Rig) error
}

const outcomeFields = "[error.code,deleted,trigger.name,trigger.enabled,trigger.revision,committed,applied,stale,failedCount]"

func newLogModel(t testing.TB, seed uint64) *rig.LogModel {
	w := rig.UsualWorkload(math.MaxInt)
	w.Seed, w.Live, w.RunsAtOnce, w.NodesPerRun = seed, true, 8, 12
	write, stop := iter.Pull(w.Writes())
	t.Cleanup(stop)
	return &rig.LogModel{Write: write, Entries: map[string]string{}}
}
