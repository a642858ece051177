package rig

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// AddDurable makes a durable trigger. Its topic is empty if it has a schedule.
func (r *Rig) AddDurable(id, topic string, d wire.Durability) wire.Trigger {
	r.T.Helper()
	d.Durable = true
	return Send(r, wire.CreateTrigger, wire.NewTrigger{ID: id, Name: "Trigger " + id, Topic: topic, Script: "wf.js", Durability: d}).Trigger
}

// AwaitFirings waits until a trigger, or all for "", has so many firings in a state, and returns the newest.
func (r *Rig) AwaitFirings(trigger, state string, count int) (firings []wire.Firing) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		list, err := client.Ask(r.Ctx(), r.Client, wire.ListFirings, wire.FiringListRequest{Trigger: trigger, State: state})
		if firings = list.Items; err == nil && list.TotalCount != count {
			return fmt.Errorf("%d firings of %q are %s, not %d", list.TotalCount, trigger, state, count)
		}
		return err
	})
	return firings
}

// AwaitTriggerProblem waits until the status has a problem of the triggers with this code.
func (r *Rig) AwaitTriggerProblem(code string) (problem wire.Problem) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		status, err := client.Ask(r.Ctx(), r.Client, wire.GetStatus, wire.Empty{})
		at := slices.IndexFunc(status.Problems, func(p wire.Problem) bool { return p.Part == wire.PartTriggers && p.Code == code })
		if at < 0 {
			return errors.Join(err, fmt.Errorf("no %s among %+v", code, status.Problems))
		}
		problem = status.Problems[at]
		return nil
	})
	return problem
}
