package partition

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

const (
	// maxPart bounds one partition's part. It may take many messages, since a total that is merged from
	// parts that were cut to fit one would be wrong.
	maxPart = 64 << 20
	// maxCalls bounds the calls that are worked on or wait to be fetched.
	maxCalls = 1024
)

// An answerer gives the other workers this partition's part of their queries.
type answerer struct {
	group *Group
	sub   *nats.Subscription
	stop  context.CancelFunc

	mu      sync.Mutex
	calls   map[string]*openCall
	closed  bool
	working sync.WaitGroup
}

// An openCall is being worked on, or has pieces of its reply left.
type openCall struct {
	// cancel is set while the call is worked on, and the others after that.
	cancel context.CancelFunc
	rest   []byte
	expiry *time.Timer
}

func (g *Group) answerPeers(ctx context.Context) (a *answerer, err error) {
	a = &answerer{group: g, calls: map[string]*openCall{}}
	ctx, a.stop = context.WithCancel(ctx)
	a.sub, err = g.config.Bus.Conn.Subscribe(subject(g.config.Partition, "*"), func(msg *nats.Msg) { a.receive(ctx, msg) })
	return a, err
}

// receive sees a call before any question about it, and never waits for a query.
func (a *answerer) receive(ctx context.Context, msg *nats.Msg) {
	name, id := msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:], msg.Header.Get(headerCall)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch call := a.calls[id]; {
	case name == tellDrop:
		if call != nil && call.cancel != nil {
			call.cancel()
		}
	case a.closed:
		a.send(msg, nil, a.stopping())
	case name == askWorking && call != nil:
		a.send(msg, []byte("true"), nil)
	case name == askWorking:
		a.send(msg, nil, nil)
	case name == askMore && call != nil && call.expiry != nil:
		call.expiry.Stop()
		a.sendPiece(msg, id, call.rest)
	case name == askMore:
		a.send(msg, nil, wire.Errorf(wire.Unavailable, "partition %d no longer has the rest of its reply", a.group.config.Partition))
	case len(a.calls) >= maxCalls:
		a.send(msg, nil, wire.Errorf(wire.Unavailable, "partition %d has too many queries under way", a.group.config.Partition))
	default:
		ctx, cancel := context.WithCancel(ctx)
		a.calls[id] = &openCall{cancel: cancel}
		a.working.Go(func() {
			defer cancel()
			a.work(ctx, msg, name, id)
		})
	}
}

func (a *answerer) work(ctx context.Context, msg *nats.Msg, name, id string) {
	if msg.Header.Get(headerReveal) != "" {
		ctx = query.WithReveal(ctx)
	}
	body, err := a.group.local.Answer(ctx, name, msg.Data, maxPart)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.sendPiece(msg, id, body)
		return
	}
	if ctx.Err() != nil {
		err = a.stopping()
	}
	delete(a.calls, id)
	a.send(msg, nil, err)
}

func (a *answerer) stopping() error {
	return wire.Errorf(wire.Unavailable, "partition %d is stopping", a.group.config.Partition)
}

// sendPiece sends what fits a message, and keeps the rest for a while.
func (a *answerer) sendPiece(to *nats.Msg, id string, body []byte) {
	room := a.group.config.Bus.MaxReply()
	if len(body) <= room {
		delete(a.calls, id)
		a.send(to, body, nil)
		return
	}
	a.calls[id] = &openCall{rest: body[room:], expiry: time.AfterFunc(2*patience, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.calls, id)
	})}
	_ = to.RespondMsg(&nats.Msg{Header: nats.Header{headerMore: {"true"}}, Data: body[:room]})
}

// send ignores a failure, which the caller finds out about by asking.
func (a *answerer) send(to *nats.Msg, body []byte, err error) {
	_ = to.RespondMsg(query.ReplyMessage(to.Reply, body, err))
}

// close cancels the calls under way and waits for them.
func (a *answerer) close() {
	_ = a.sub.Unsubscribe()
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.stop()
	a.working.Wait()
}
