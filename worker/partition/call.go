package partition

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

// Workers ask each other on dag.partition.<n>.<query>, and get that partition's part alone.
const (
	subjectPrefix = "dag.partition."
	// askWorking asks whether a call is still being worked on, and askMore for the next piece of its reply.
	askWorking, askMore = "working", "more"
	// tellDrop says that nobody waits for a call any more. It has no reply.
	tellDrop = "drop"
	// headerCall names a call. headerMore marks a piece of a reply that is not the last.
	headerCall, headerMore = "Rpdag-Call", "Rpdag-More"
	// headerReveal says that the one who asked may see what masking hides.
	headerReveal = "Rpdag-Reveal"

	// A search may take seconds, so no short timeout fits a call. Instead the partition is asked every
	// checkEvery whether it is still at it, and is silent if that takes longer than patience.
	checkEvery = 200 * time.Millisecond
	patience   = 2 * time.Second
	// maxSends bounds how often a call is sent to a partition that has lost it.
	maxSends = 3
)

var (
	errSilent = errors.New("no answer")
	errLost   = errors.New("the call or its reply was lost")
)

func subject(n int, name string) string { return subjectPrefix + strconv.Itoa(n) + "." + name }

// An exchange is one call to another partition.
type exchange struct {
	conn      *nats.Conn
	partition int
	id        string
}

// call returns another partition's reply, of any size.
func (g *Group) call(ctx context.Context, n int, name string, req any) (query.Encoded, error) {
	body, err := wire.Encode(req)
	if err != nil {
		return nil, err
	}
	for range maxSends {
		if err := g.config.Bus.Err(); err != nil {
			return nil, wire.Errorf(wire.Unavailable, "partition %d cannot be asked: %v", n, err)
		}
		x := exchange{g.config.Bus.Conn, n, strconv.FormatUint(rand.Uint64(), 36)}
		reply, err := x.run(ctx, name, body)
		if err != nil && ctx.Err() != nil {
			x.drop()
		}
		switch {
		case errors.Is(err, errLost):
		case errors.Is(err, errSilent), errors.Is(err, nats.ErrNoResponders):
			return nil, wire.Errorf(wire.Unavailable, "%v", g.config.Bus.Explain(g.current().silent(n)))
		case errors.Is(err, nats.ErrMaxPayload):
			return nil, wire.Errorf(wire.TooLarge, "the request has %d bytes, too many to pass on to partition %d", len(body), n)
		case errors.Is(err, context.DeadlineExceeded):
			return nil, wire.Errorf(wire.Unavailable, "partition %d did not finish in time", n)
		default:
			return reply, err
		}
	}
	return nil, g.current().silent(n)
}

func (x exchange) run(ctx context.Context, name string, body []byte) ([]byte, error) {
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer time.AfterFunc(checkEvery, func() { giveUp(x.check(waiting)) }).Stop()
	msg, err := x.request(waiting, name, body)
	giveUp(nil)
	for reply := []byte(nil); err == nil; msg, err = x.prompt(ctx, askMore) {
		if msg.Header.Get(micro.ErrorCodeHeader) != "" {
			return nil, refusal(msg)
		}
		if reply == nil {
			reply = msg.Data
		} else {
			reply = append(reply, msg.Data...)
		}
		if msg.Header.Get(headerMore) == "" {
			return reply, nil
		}
	}
	return nil, err
}

func refusal(msg *nats.Msg) error {
	failed := wire.ErrorReply{Error: wire.Errorf(wire.Internal, "%s", msg.Header.Get(micro.ErrorHeader))}
	_ = json.Unmarshal(msg.Data, &failed)
	return failed.Error
}

// check returns once there is no point in waiting any longer.
func (x exchange) check(ctx context.Context) error {
	for {
		msg, err := x.prompt(ctx, askWorking)
		if err != nil {
			return err
		}
		// A reply that was sent before this answer has arrived by the end of the pause.
		if err := retry.Pause(ctx, checkEvery); err != nil {
			return err
		}
		if len(msg.Data) == 0 {
			return errLost
		}
	}
}

// prompt asks something that takes the partition no time.
func (x exchange) prompt(ctx context.Context, name string) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent)
	defer cancel()
	return x.request(ctx, name, nil)
}

// drop lets the partition stop working on the call. If the message is lost, the call merely runs to its end.
func (x exchange) drop() { _ = x.conn.PublishMsg(x.message(tellDrop, nil)) }

func (x exchange) message(name string, body []byte) *nats.Msg {
	return &nats.Msg{Subject: subject(x.partition, name), Header: nats.Header{headerCall: {x.id}}, Data: body}
}

func (x exchange) request(ctx context.Context, name string, body []byte) (*nats.Msg, error) {
	request := x.message(name, body)
	if query.MayReveal(ctx) {
		request.Header.Set(headerReveal, "true")
	}
	msg, err := x.conn.RequestMsgWithContext(ctx, request)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return msg, err
}

// ask returns one partition's part of a query.
func ask[Req, Reply any](ctx context.Context, g *Group, n int, q wire.Query[Req, Reply], req Req) (reply Reply, err error) {
	if n == g.config.Partition {
		return query.Ask(ctx, g.local, q, req)
	}
	encoded, err := g.call(ctx, n, q.Name, req)
	if err == nil {
		err = json.Unmarshal(encoded, &reply)
	}
	return reply, err
}

// each calls fn for all the partitions at once, with each one's index and number. It returns the first
// error, and then waits for no other partition.
func (g *Group) each(ctx context.Context, members []int, fn func(ctx context.Context, i, n int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	attempt := func(i int) {
		if err := fn(ctx, i, members[i]); err != nil {
			fail(err)
		}
	}
	own := slices.Index(members, g.config.Partition)
	var asking sync.WaitGroup
	for i := range members {
		if i != own {
			asking.Go(func() { attempt(i) })
		}
	}
	// The requests go out first, so that the others work while this partition does.
	runtime.Gosched()
	attempt(own)
	asking.Wait()
	return context.Cause(ctx)
}

// askAll returns every partition's part, or none.
func askAll[Req, Reply any](ctx context.Context, g *Group, members []int, q wire.Query[Req, Reply], req Req) ([]Reply, error) {
	parts := make([]Reply, len(members))
	return parts, g.each(ctx, members, func(ctx context.Context, i, n int) (err error) {
		parts[i], err = ask(ctx, g, n, q, req)
		return err
	})
}
