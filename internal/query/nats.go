package query

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Service answers a Table's queries over NATS.
type Service struct {
	micro micro.Service
	stop  context.CancelFunc

	// mu keeps a request from starting once Close waits for those under way.
	mu      sync.Mutex
	working sync.WaitGroup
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
		handle := func(req micro.Request) {
			to, body, patience := req.Reply(), req.Data(), callerPatience(nats.Header(req.Headers()))
			s.mu.Lock()
			defer s.mu.Unlock()
			if to == "" || ctx.Err() != nil {
				return
			}
			// The handler never waits, so requests queue in their lane, which is bounded, and not unseen in
			// the subscription. micro's own Respond is not safe once a handler has returned.
			s.working.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				reply, err := t.Answer(ctx, e.Name, body, maxReply())
				callerLeft := patience < timeout && errors.Is(ctx.Err(), context.DeadlineExceeded)
				if !callerLeft {
					_ = nc.PublishMsg(ReplyMessage(to, reply, err))
				}
			})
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

// callerPatience is how long the caller says that it waits, up to the time that any query gets.
func callerPatience(header nats.Header) time.Duration {
	ms, err := strconv.ParseUint(header.Get(wire.HeaderTimeout), 10, 31)
	if err != nil {
		return timeout
	}
	return min(time.Duration(ms)*time.Millisecond, timeout)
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
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.working.Wait()
}
