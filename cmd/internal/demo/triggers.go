package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// OrderTrigger is the id of the trigger that starts most runs.
const OrderTrigger = "order-paid"

// The shop's triggers.
var (
	orderPaid     = wire.Trigger{ID: OrderTrigger, Name: "Fulfil paid orders", Topic: "order.paid.>", Script: scriptOrder, Enabled: true}
	orderReturned = wire.Trigger{ID: "order-returned", Name: "Refund returned orders", Topic: "order.returned.>", Script: scriptRefund, Enabled: true}
	invoiceCopy   = wire.Trigger{ID: "invoice-copy", Name: "Second invoice for Portugal", Topic: "order.paid.PT", Script: scriptInvoice}
)

var catalogue = []struct {
	Name   string `json:"name"`
	Script string `json:"script"`
	Brief  string `json:"brief"`
	play   func(*flow, order)
}{
	{"order", scriptOrder, "Reserve, charge, invoice and ship an order", fulfilOrder},
	{"invoice", scriptInvoice, "Write and archive an invoice", writeInvoice},
	{"shipping", scriptShipping, "Choose a carrier and book a pickup", ship},
	{"carrier-label", scriptLabel, "Buy a parcel label", buyLabel},
	{"refund", scriptRefund, "Pay back a returned order", refund},
	{"reconcile", scriptReconcile, "Match the ledger with the bank's", func(f *flow, _ order) { reconcile(f, nightlyPages) }},
}

// Getenv is the environment from which the demo's worker reads its catalogue.
func Getenv(name string) string {
	if name != "WORKFLOWS" {
		return ""
	}
	workflows, _ := json.Marshal(catalogue)
	return string(workflows)
}

func createTriggers(ctx context.Context, c *client.Client) error {
	for _, t := range []wire.Trigger{orderPaid, orderReturned, invoiceCopy} {
		_, err := client.Send(ctx, c, wire.CreateTrigger, wire.NewTrigger{
			ID: t.ID, Name: t.Name, Topic: t.Topic, Script: t.Script, Enabled: &t.Enabled,
			Attribution: wire.Attribution{Actor: "demo", Reason: "set up the sample shop"},
		})
		if err != nil {
			return fmt.Errorf("create the trigger %s: %w", t.ID, err)
		}
	}
	return nil
}

// obeyTriggers returns once events fire triggers, the user's own included.
func (rt *Runtime) obeyTriggers() error {
	// A trigger may be pointed at any traffic, so the runs under way are bounded.
	slots := make(chan struct{}, 256)
	cache := rt.client.NewTriggerCache(client.TriggerCacheConfig{Handler: func(firing client.Firing) {
		slots <- struct{}{}
		rt.playing.Go(func() {
			playOrder(rt.recorder, firing.Trigger, orderIn(firing.Event.Data), rt.pass)
			<-slots
		})
	}})
	// Run fails only on a connection that is closed.
	rt.playing.Go(func() { _ = cache.Run(rt.ctx) })
	select {
	case <-cache.Loaded():
		return nil
	case <-rt.ctx.Done():
		return rt.ctx.Err()
	}
}

// orderIn makes up an order from an event's number. Any other event gets order 1.
func orderIn(event []byte) order {
	o := order{Number: 1}
	_ = json.Unmarshal(event, &o)
	return newOrder(o.Number)
}

func begin(recorder *client.Recorder, script string, options client.RunOptions, seed int, pass func(time.Duration) error) *flow {
	return &flow{run: recorder.Start(script, options), dice: diceFor(-seed), pass: pass}
}

// playOrder plays the run that a trigger starts for an order, to its end.
func playOrder(recorder *client.Recorder, trigger wire.Trigger, o order, pass func(time.Duration) error) (id string) {
	labels := o.labels()
	labels["trigger"] = trigger.ID
	f := begin(recorder, trigger.Script, client.RunOptions{Params: o, Labels: labels}, o.Number, pass)
	workflowOf(trigger.Script)(f, o)
	f.run.Close(f.err)
	return f.run.ID()
}

func workflowOf(script string) func(*flow, order) {
	for _, w := range catalogue {
		if w.Script == script {
			return w.play
		}
	}
	return func(f *flow, _ order) {
		f.step("load-script", 5*ms, object{"script": script}, nil, fmt.Errorf("the sample shop has no script %s", script))
	}
}
