package query

import (
	"context"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/semaphore"

	"github.com/rp-dag/rp-dag/client/wire"
)

// concurrency is how many requests of one query run at once. More wait in the subscription.
const concurrency = 16

// A Service answers a Table's queries over NATS.
type Service struct {
	micro micro.Service
	slots []*semaphore.Weighted
	stop  context.CancelFunc
}

// Serve answers each query on prefix plus its name, until Close.
func Serve(nc *nats.Conn, t *Table, prefix string, maxReply func() int) (*Service, error) {
	service, err := micro.AddService(nc, micro.Config{
		Name:        "rp-dag",
		Version:     "1.0.0", // of the wire contract
		Description: "Execution log, triggers and dictionary projections",
	})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Service{micro: service, stop: stop}
	for _, e := range t.Queries() {
		slots := semaphore.NewWeighted(concurrency)
		s.slots = append(s.slots, slots)
		handle := func(req micro.Request) {
			if req.Reply() == "" || slots.Acquire(ctx, 1) != nil {
				return
			}
			// micro runs an endpoint's handlers one at a time, and its own Respond is not safe once a
			// handler has returned.
			go func(to string, body []byte) {
				defer slots.Release(1)
				reply, err := t.Answer(ctx, e.Name, body, maxReply())
				_ = nc.PublishMsg(ReplyMessage(to, reply, err))
			}(req.Reply(), req.Data())
		}
		err := service.AddEndpoint(e.Name, micro.HandlerFunc(handle),
			micro.WithEndpointSubject(prefix+e.Name), micro.WithEndpointMetadata(map[string]string{"description": e.Doc}))
		if err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// ReplyMessage is the message that carries a query's body or its error.
func ReplyMessage(to string, body []byte, err error) *nats.Msg {
	msg := &nats.Msg{Subject: to, Data: body}
	if err != nil {
		failure := wire.AsError(err)
		msg.Data, _ = wire.Encode(wire.ErrorReply{Error: failure})
		// The message may quote a user's text, and a header takes printable ASCII only.
		quoted := strconv.QuoteToASCII(failure.Message)
		msg.Header = nats.Header{
			micro.ErrorCodeHeader: {string(failure.Code)},
			micro.ErrorHeader:     {strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)},
		}
	}
	return msg
}

// Close stops taking requests, cancels those under way and waits for them.
func (s *Service) Close() {
	_ = s.micro.Stop()
	s.stop()
	for _, slots := range s.slots {
		_ = slots.Acquire(context.Background(), concurrency)
	}
}
