package integration

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

type modelTrigger struct {
	name     string
	enabled  bool
	revision uint64
}

// A triggerModel is what the commands mean, without a stream or a store.
type triggerModel struct {
	triggers map[string]modelTrigger
	changes  map[string]int
	revision uint64
}

// A modelCommand is a message and the outcome that it must always get, in short.
type modelCommand struct{ subject, body, outcome string }

func (m *triggerModel) random(dice *rand.Rand, requestID string) modelCommand {
	verb := []string{"create", "update", "update", "delete"}[dice.IntN(4)]
	id, name, enabled := fmt.Sprint("t", dice.IntN(5)), fmt.Sprint("n", dice.IntN(2)), dice.IntN(2) == 0
	before, exists := m.triggers[id]
	body, expected := fmt.Sprintf(`{"requestId":%q,"id":%q`, requestID, id), before.revision
	if verb != "create" && dice.IntN(3) == 0 {
		expected = dice.Uint64N(3)
		body += fmt.Sprintf(`,"ifRevision":%d`, expected)
	}
	looping := verb != "delete" && dice.IntN(10) == 0
	if verb != "delete" {
		body += fmt.Sprintf(`,"name":%q,"enabled":%t,"script":"s","topic":%q`, name, enabled, map[bool]string{false: "t", true: ">"}[looping])
	}
	c := modelCommand{subject: "dag.triggers." + verb, body: body + "}"}
	after := modelTrigger{name, enabled, before.revision}
	switch {
	case looping:
		c.outcome = `["bad_request"]`
	case verb == "update" && !exists:
		c.outcome = `["not_found"]`
	case verb == "delete" && !exists:
		c.outcome = `[false]`
	case verb == "create" && exists, expected != before.revision:
		c.outcome = `["conflict"]`
	case verb == "delete":
		delete(m.triggers, id)
		m.revision, m.changes[id], c.outcome = m.revision+1, m.changes[id]+1, `[true]`
	default:
		if after != before {
			after.revision++
			m.revision, m.changes[id], m.triggers[id] = m.revision+1, m.changes[id]+1, after
		}
		c.outcome = fmt.Sprintf(`[%q,%t,%d]`, name, enabled, after.revision)
	}
	return c
}

func TestRandomTriggerCommandsWithRestartsAndResendsFollowTheModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			dice := rand.New(rand.NewPCG(seed, 0))
			model := &triggerModel{triggers: map[string]modelTrigger{}, changes: map[string]int{}}
			r := newRig(t)
			r.useNATS(testenv.StartNATS(t).URL)
			r.start()
			var sent []modelCommand
			for step := range 400 {
				if len(sent) > 0 && dice.IntN(4) == 0 {
					again := sent[dice.IntN(len(sent))]
					r.publish(again.subject, again.body)
				}
				c := model.random(dice, fmt.Sprint("r", step))
				sent = append(sent, c)
				r.publish(c.subject, c.body)
				switch {
				case dice.IntN(30) != 0:
				case r.worker.Exited():
					r.start()
					r.requireTriggersOf(model)
				case dice.IntN(3) == 0:
					r.stop()
				default:
					r.worker.Kill()
				}
			}
			r.worker.Kill()
			r.start()
			r.requireTriggersOf(model)
			for _, c := range sent {
				require.Equal(t, c.outcome, r.triggerOutcome(c.subject, c.body).Get("[error.code,deleted,trigger.name,trigger.enabled,trigger.revision]").Raw, c.body)
			}
			r.requireTriggersOf(model)
			r.stop()
			r.checkTriggerStore()
		})
	}
}

func (r *rig) requireTriggersOf(model *triggerModel) {
	r.t.Helper()
	r.awaitDrained()
	list, stored := r.storedTriggers(), map[string]modelTrigger{}
	for _, t := range list.Items {
		stored[t.ID] = modelTrigger{t.Name, t.Enabled, t.Revision}
	}
	require.Equal(r.t, model.triggers, stored)
	require.Equal(r.t, model.revision, list.Revision)
	for id, changes := range model.changes {
		require.Equal(r.t, changes, ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: id}).TotalCount, id)
	}
}
