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
	subs []*nats.Subscription
	stop context.CancelFunc

	// mu keeps a request from starting once Close waits for those under way.
	mu      sync.Mutex
	working sync.WaitGroup
}

// Serve answers each query on prefix plus its name, until Close.
func Serve(nc *nats.Conn, t *Table, prefix string, maxReply func() int) (*Service, error) {
	ctx, stop := context.WithCancel(WithReveal(context.Background()))
	s, discovery := &Service{stop: stop}, newDiscovery()
	for _, e := range t.Queries() {
		endpoint := discovery.addEndpoint(e, prefix+e.Name)
		handle := func(req *nats.Msg) {
			to, body, patience, start := req.Reply, req.Data, callerPatience(req.Header), time.Now()
			s.mu.Lock()
			defer s.mu.Unlock()
			if to == "" || ctx.Err() != nil {
				return
			}
			// The handler never waits, so requests queue in their lane, which is bounded, and not unseen in
			// the subscription.
			s.working.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				reply, err := t.Answer(ctx, e.Name, body, maxReply())
				endpoint.count(start, err)
				callerLeft := patience < timeout && errors.Is(ctx.Err(), context.DeadlineExceeded)
				if !callerLeft {
					_ = nc.PublishMsg(ReplyMessage(to, reply, err))
				}
			})
		}
		sub, err := nc.QueueSubscribe(prefix+e.Name, micro.DefaultQueueGroup, handle)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.subs = append(s.subs, sub)
	}
	// This comes last, so that whoever has found the service finds its queries too.
	subs, err := discovery.subscribe(nc)
	s.subs = append(s.subs, subs...)
	if err != nil {
		s.Close()
		return nil, err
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
	for _, sub := range s.subs {
		_ = sub.Unsubscribe()
	}
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.working.Wait()
}
