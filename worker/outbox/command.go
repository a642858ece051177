package outbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// sendTimeout bounds one attempt to publish a command and hear its outcome.
const sendTimeout = 10 * time.Second

// A Command is a stream message that has its requestId, so that sending it again is harmless.
type Command struct {
	Subject   string          `json:"subject"`
	RequestID string          `json:"requestId"`
	Body      json.RawMessage `json:"body"`
	Time      time.Time       `json:"time" jsonschema:"when the worker took it"`
}

// Queued is the error of a command that has no outcome yet, and will be carried out in its turn.
type Queued struct {
	RequestID string
	// InStream tells a command that the stream holds from one that waits on this worker's disk.
	InStream bool
}

func (q *Queued) Error() string {
	if q.InStream {
		return client.ErrQueued.Error()
	}
	return "queued: the edit is kept on disk, and will be sent in order when the bus answers"
}

// newCommand gives a body a requestId unless it has one, and leaves its other fields as they are.
func newCommand(subject string, body []byte) (Command, error) {
	fields := map[string]json.RawMessage{}
	if err := wire.Decode(body, &fields); err != nil {
		return Command{}, err
	}
	id := rand.Text()
	if given, ok := fields["requestId"]; ok && json.Unmarshal(given, &id) != nil {
		return Command{}, wire.Errorf(wire.BadRequest, `field "requestId" must be a string`)
	}
	if err := wire.CheckRequestID(id); err != nil {
		return Command{}, err
	}
	// The map has kept only one value of a name that is repeated, so the members come from the body.
	members := []string{`"requestId":"` + id + `"`}
	for name, value := range gjson.ParseBytes(body).ForEach {
		if name.Str != "requestId" {
			members = append(members, name.Raw+":"+value.Raw)
		}
	}
	body, err := wire.Encode(json.RawMessage("{" + strings.Join(members, ",") + "}"))
	return Command{Subject: subject, RequestID: id, Body: body, Time: time.Now().UTC()}, err
}

// message presents a Command to the client.
type message struct{ Command }

func (m message) EnsureRequestID(string) string { return m.RequestID }
func (m message) MarshalJSON() ([]byte, error)  { return m.Body, nil }

// A submitter is one of the client's two ways to publish a command.
type submitter func(ctx context.Context, subject string, req client.Message, outcome any) error

// send publishes a command and returns its outcome. It is unavailable unless the stream took it.
func (o *Outbox) send(ctx context.Context, c Command, submit submitter) (outcome json.RawMessage, err error) {
	if err := o.BusErr(); err != nil {
		return nil, wire.Errorf(wire.Unavailable, "%v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	err = submit(ctx, c.Subject, message{c}, &outcome)
	if errors.Is(err, client.ErrQueued) {
		return nil, &Queued{RequestID: c.RequestID, InStream: true}
	}
	return outcome, err
}
