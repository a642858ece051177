package demo

import (
	"context"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
)

const (
	pastDays     = 30
	nightlyPages = 6
	day          = 24 * time.Hour
	// FailedOrder is an order in the past whose run failed two children deep.
	FailedOrder = 42
)

// A past plays runs on a simulated clock.
type past struct {
	recorder  *client.Recorder
	now       time.Time
	orders    int
	failedRun string
}

func seedPast(ctx context.Context, c *client.Client, kv valkey.ClientOption) (p *past, err error) {
	end := time.Now().Add(-time.Minute)
	p = &past{now: end.Add(-(pastDays - 1) * day)}
	if p.recorder, err = c.NewRecorder(client.RecorderConfig{Valkey: kv, Now: func() time.Time { return p.now }}); err != nil {
		return nil, err
	}
	dice := diceFor(0)
	for nightly := p.now; p.now.Before(end); p.now = p.now.Add(time.Duration((0.3 + dice.Float64()) * float64(p.gap()))) {
		p.sellOne()
		if p.now.After(nightly) && p.now.Before(end.Add(-time.Hour)) {
			nightly = nightly.Add(day)
			f := begin(p.recorder, scriptReconcile, client.RunOptions{Params: object{"pages": nightlyPages}}, p.orders, p.pass)
			reconcile(f, nightlyPages)
			f.run.Close(nil)
		}
	}
	p.now = end
	p.abandonRefund()
	return p, p.recorder.Close(ctx)
}

func (p *past) pass(d time.Duration) error {
	p.now = p.now.Add(d)
	return nil
}

// gap is the usual time between orders. Weekends are quieter.
func (p *past) gap() time.Duration {
	if weekday := p.now.UTC().Weekday(); weekday == time.Saturday || weekday == time.Sunday {
		return 200 * time.Minute
	}
	return 100 * time.Minute
}

func (p *past) sellOne() {
	p.orders++
	if id := playOrder(p.recorder, client.Firing{Trigger: orderPaid}, newOrder(p.orders), p.pass); p.orders == FailedOrder {
		p.failedRun = id
	}
	if returned(p.orders) {
		playOrder(p.recorder, client.Firing{Trigger: orderReturned}, newOrder(p.orders-returnDelay), p.pass)
	}
}

// returnDelay is how many orders later a parcel comes back.
const returnDelay = 8

// returned reports whether an earlier order comes back together with this one's sale.
func returned(number int) bool { return number > returnDelay && number%9 == 0 }

// abandonRefund leaves a run open, as a crashed runtime does. It comes to count as stalled.
func (p *past) abandonRefund() {
	o := newOrder(p.orders - 1)
	f := begin(p.recorder, scriptRefund, client.RunOptions{Params: o, Labels: o.labels()}, o.Number, p.pass)
	f.step("find-payment", 30*ms, object{"order": o.Number}, object{"amountCents": o.Cents}, nil)
	f.run.Open("refund-payment", object{"amountCents": o.Cents})
}
