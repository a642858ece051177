package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// OrderTrigger is the id of the trigger that starts most runs.
const OrderTrigger = "order-paid"

// runsAtOnce is each trigger's concurrency. A handler plays its run to the end, which takes longer than the next order.
const runsAtOnce = 32

// The shop's triggers.
var (
	orderPaid     = wire.Trigger{ID: OrderTrigger, Name: "Fulfil paid orders", Topic: "order.paid.>", Script: scriptOrder, Enabled: true}
	orderReturned = wire.Trigger{ID: "order-returned", Name: "Refund returned orders", Topic: "order.returned.>", Script: scriptRefund, Enabled: true}
	invoiceCopy   = wire.Trigger{
		ID: "invoice-copy", Name: "Second invoice for Portugal", Topic: "order.paid.>", Script: scriptInvoice, Enabled: true,
		Durability: wire.Durability{When: `data.country == "PT"`},
	}
	nightly = wire.Trigger{
		ID: "nightly", Name: "Reconcile the ledger", Script: scriptReconcile, Enabled: true,
		Durability: wire.Durability{Schedule: "30 2 * * *", TimeZone: "Europe/Lisbon"},
	}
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
	for _, t := range []wire.Trigger{orderPaid, orderReturned, invoiceCopy, nightly} {
		t.Durable, t.Concurrency = true, runsAtOnce
		_, err := client.Send(ctx, c, wire.CreateTrigger, wire.NewTrigger{
			ID: t.ID, Name: t.Name, Topic: t.Topic, Script: t.Script, Enabled: &t.Enabled, Durability: t.Durability,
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
	cache := rt.client.NewTriggerCache(client.TriggerCacheConfig{Name: "sample-shop", Handler: func(firing client.Firing) {
		playOrder(rt.recorder, firing, orderIn(firing.Event.Data), rt.pass)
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
func playOrder(recorder *client.Recorder, firing client.Firing, o order, pass func(time.Duration) error) (id string) {
	options := firing.RunOptions()
	options.Params = o
	maps.Copy(options.Labels, o.labels())
	f := begin(recorder, firing.Trigger.Script, options, o.Number, pass)
	workflowOf(firing.Trigger.Script)(f, o)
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
