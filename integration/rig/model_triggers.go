package rig

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

type ModelTrigger struct {
	Name     string
	Enabled  bool
	Revision uint64
}

// A TriggerModel is what the commands mean, without a stream or a store.
type TriggerModel struct {
	Triggers map[string]ModelTrigger
	Changes  map[string]int
	Revision uint64
}

// A ModelCommand is a message and the outcome that it must always get, in short.
type ModelCommand struct{ Subject, Body, Outcome string }

func (m *TriggerModel) Random(dice *rand.Rand, requestID string) ModelCommand {
	verb := []string{"create", "update", "update", "delete"}[dice.IntN(4)]
	id, name, enabled := fmt.Sprint("t", dice.IntN(5)), fmt.Sprint("n", dice.IntN(2)), dice.IntN(2) == 0
	before, exists := m.Triggers[id]
	body, expected := fmt.Sprintf(`{"requestId":%q,"id":%q`, requestID, id), before.Revision
	if verb != "create" && dice.IntN(3) == 0 {
		expected = before.Revision + dice.Uint64N(3) - min(before.Revision, 1)
		body += fmt.Sprintf(`,"ifRevision":%d`, expected)
	}
	looping := verb != "delete" && dice.IntN(10) == 0
	if verb != "delete" {
		body += fmt.Sprintf(`,"name":%q,"enabled":%t,"script":"s","topic":%q`, name, enabled, map[bool]string{false: "t", true: ">"}[looping])
	}
	c := ModelCommand{Subject: "dag.triggers." + verb, Body: body + "}"}
	after := ModelTrigger{name, enabled, before.Revision}
	switch {
	case looping:
		c.Outcome = `["bad_request"]`
	case verb == "update" && !exists:
		c.Outcome = `["not_found"]`
	case verb == "delete" && !exists:
		c.Outcome = `[false]`
	case verb == "create" && exists, expected != before.Revision:
		c.Outcome = `["conflict"]`
	case verb == "delete":
		delete(m.Triggers, id)
		m.Revision, m.Changes[id], c.Outcome = m.Revision+1, m.Changes[id]+1, `[true]`
	default:
		if after != before {
			after.Revision = uint64(m.Changes[id]) + 1
			m.Revision, m.Changes[id], m.Triggers[id] = m.Revision+1, m.Changes[id]+1, after
		}
		c.Outcome = fmt.Sprintf(`[%q,%t,%d]`, name, enabled, after.Revision)
	}
	return c
}

func (m *TriggerModel) Next(dice *rand.Rand) ChaosMessage {
	c := m.Random(dice, "")
	refused := strings.HasPrefix(c.Outcome, `["`) && !strings.Contains(c.Outcome, ",")
	return ChaosMessage{Subject: c.Subject, Body: strings.Replace(c.Body, `"requestId":"",`, "", 1), Outcome: c.Outcome, Rejected: refused}
}

func (m *TriggerModel) Judge(r *Rig) error {
	list, stored, changes := r.StoredTriggers(), map[string]ModelTrigger{}, map[string]int{}
	for _, t := range list.Items {
		stored[t.ID] = ModelTrigger{t.Name, t.Enabled, t.Revision}
	}
	for id := range m.Changes {
		changes[id] = Ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: id}).TotalCount
	}
	return errors.Join(
		Differences("trigger", m.Triggers, stored),
		Differences("trigger history", m.Changes, changes),
		Differences("trigger set", map[string]uint64{"revision": m.Revision}, map[string]uint64{"revision": list.Revision}),
	)
}
