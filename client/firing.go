package client

import (
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Firing is one event that matched one trigger, or one time of a trigger's schedule.
type Firing struct {
	Trigger wire.Trigger
	// Event has the subject, headers and body that were published. That of a durable trigger cannot be replied to.
	Event *nats.Msg
	// ID is the same each time that a durable trigger's firing is delivered. It is empty for any other trigger.
	ID string
	// Attempt counts the deliveries from 1. An operator's retry starts it again.
	Attempt int
	// Hops is how many triggers in a row have led here, this one included.
	Hops int

	nc    *nats.Conn
	runID string
}

// RunID is the id for the run that this delivery starts: the firing's id, a dot and a number. Each delivery has its own,
// or a try would overwrite the one that failed. It is empty unless the trigger is durable, and the Recorder then picks one.
func (f Firing) RunID() string { return f.runID }

// RunOptions gives the run that id, the trigger's params, and labels that link it to the trigger and the firing.
func (f Firing) RunOptions() RunOptions {
	options := RunOptions{ID: f.RunID(), Labels: map[string]string{wire.LabelTrigger: f.Trigger.ID}}
	if f.ID != "" {
		options.Labels[wire.LabelFiring] = f.ID
	}
	if f.Trigger.Params != nil {
		options.Params = f.Trigger.Params
	}
	return options
}

// NewEvent returns a message that carries the firing's Dag-Hops. With it, triggers that fire each other in a loop
// stop after wire.MaxHops rounds.
func (f Firing) NewEvent(subject string, data []byte) *nats.Msg {
	return &nats.Msg{Subject: subject, Data: data, Header: nats.Header{wire.HeaderHops: {strconv.Itoa(f.Hops)}}}
}

// Publish sends a NewEvent on the connection that the firing came on.
func (f Firing) Publish(subject string, data []byte) error {
	return f.nc.PublishMsg(f.NewEvent(subject, data))
}
