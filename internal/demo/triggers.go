package demo

import (
	"time"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// The shop's triggers.
var (
	orderPaid     = wire.Trigger{ID: "order-paid", Name: "Fulfil paid orders", Topic: "order.paid.>", Script: scriptOrder, Enabled: true}
	orderReturned = wire.Trigger{ID: "order-returned", Name: "Refund returned orders", Topic: "order.returned.>", Script: scriptRefund, Enabled: true}
)

// orderWorkflows are the scripts that an order's event can start.
var orderWorkflows = map[string]func(*flow, order){
	scriptOrder: fulfilOrder, scriptInvoice: writeInvoice, scriptShipping: ship, scriptLabel: buyLabel, scriptRefund: refund,
}

func begin(recorder *client.Recorder, script string, options client.RunOptions, seed int, pass func(time.Duration) error) *flow {
	return &flow{run: recorder.Start(script, options), dice: diceFor(-seed), pass: pass}
}

// playOrder plays the run that a trigger starts for an order, to its end.
func playOrder(recorder *client.Recorder, trigger wire.Trigger, o order, pass func(time.Duration) error) (id string) {
	labels := o.labels()
	labels["trigger"] = trigger.ID
	f := begin(recorder, trigger.Script, client.RunOptions{Params: o, Labels: labels}, o.Number, pass)
	orderWorkflows[trigger.Script](f, o)
	f.run.Close(f.err)
	return f.run.ID()
}
