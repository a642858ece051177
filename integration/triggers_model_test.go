package integration

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestRandomTriggerCommandsWithRestartsAndResendsFollowTheModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			dice := rand.New(rand.NewPCG(seed, 0))
			model := &rig.TriggerModel{Triggers: map[string]rig.ModelTrigger{}, Changes: map[string]int{}}
			r := rig.New(t)
			r.UseNATS(testenv.StartNATS(t).URL)
			r.Start()
			var sent []rig.ModelCommand
			for step := range 400 {
				if len(sent) > 0 && dice.IntN(4) == 0 {
					again := sent[dice.IntN(len(sent))]
					r.Publish(again.Subject, again.Body)
				}
				c := model.Random(dice, fmt.Sprint("r", step))
				sent = append(sent, c)
				r.Publish(c.Subject, c.Body)
				switch {
				case dice.IntN(30) != 0:
				case r.Worker.Exited():
					r.Start()
					requireTriggersOf(r, model)
				case dice.IntN(3) == 0:
					r.Stop()
				default:
					r.Worker.Kill()
				}
			}
			r.Worker.Kill()
			r.Start()
			requireTriggersOf(r, model)
			for _, c := range sent {
				require.Equal(t, c.Outcome, triggerOutcome(r, c.Subject, c.Body).Get("[error.code,deleted,trigger.name,trigger.enabled,trigger.revision]").Raw, c.Body)
			}
			requireTriggersOf(r, model)
			r.Stop()
			r.CheckTriggerStore()
		})
	}
}

func requireTriggersOf(r *rig.Rig, model *rig.TriggerModel) {
	r.T.Helper()
	r.AwaitDrained()
	list, stored := r.StoredTriggers(), map[string]rig.ModelTrigger{}
	for _, t := range list.Items {
		stored[t.ID] = rig.ModelTrigger{Name: t.Name, Enabled: t.Enabled, Revision: t.Revision}
	}
	require.Equal(r.T, model.Triggers, stored)
	require.Equal(r.T, model.Revision, list.Revision)
	for id, changes := range model.Changes {
		require.Equal(r.T, changes, rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: id}).TotalCount, id)
	}
}
