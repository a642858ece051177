package demo

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

// The sample shop's workflows.
const (
	scriptOrder     = "workflows/wf-order.js"
	scriptInvoice   = "workflows/wf-invoice.js"
	scriptShipping  = "workflows/wf-shipping.js"
	scriptLabel     = "workflows/wf-carrier-label.js"
	scriptRefund    = "workflows/wf-refund.js"
	scriptReconcile = "workflows/wf-reconcile.js"
)

const ms = time.Millisecond

// object is a payload, whose shape is the workflow's own business.
type object = map[string]any

// An order is the body of the shop's events, and the params of its runs.
type order struct {
	Number   int    `json:"order"`
	Country  string `json:"country"`
	Items    []item `json:"items"`
	Cents    int    `json:"totalCents"`
	Currency string `json:"currency"`
	// Trouble is the node at which this order will fail, if any.
	Trouble string `json:"-"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

var skus = []string{"TELESCOPE-130", "STAR-ATLAS", "EYEPIECE-9MM", "RED-TORCH", "MOON-FILTER", "TRIPOD-EQ3"}

// newOrder makes the same order of a number every time.
func newOrder(number int) order {
	dice := diceFor(number)
	o := order{Number: number, Country: []string{"DE", "FR", "NL", "PT", "SE"}[dice.IntN(5)], Currency: "EUR", Trouble: troubleOf(number)}
	for _, i := range dice.Perm(len(skus))[:1+dice.IntN(3)] {
		line := item{skus[i], 1 + dice.IntN(2)}
		o.Items = append(o.Items, line)
		o.Cents += line.Quantity * (1490 + 2300*i)
	}
	return o
}

// troubleOf fails about one order in eight. Order 42 fails two runs deep.
func troubleOf(number int) string {
	switch {
	case number%21 == 0:
		return "request-label"
	case number%17 == 5:
		return "capture-payment"
	case number%47 == 11:
		return "render-pdf"
	}
	return ""
}

func (o order) failsAt(node, message string) error {
	if o.Trouble == node {
		return errors.New(message)
	}
	return nil
}

func (o order) labels() map[string]string { return map[string]string{"order": strconv.Itoa(o.Number)} }

func fulfilOrder(f *flow, o order) {
	f.step("validate", 12*ms, object{"order": o.Number}, object{"ok": true}, nil)
	var reservations []work
	for _, line := range o.Items {
		reservations = append(reservations, work{"reserve:" + line.SKU, 90 * ms, line, object{"bin": fmt.Sprintf("A-%02d", len(line.SKU))}})
	}
	f.together(reservations...)
	f.step("capture-payment", 420*ms, object{"amountCents": o.Cents, "currency": o.Currency},
		// The id is above 2^53, where a careless viewer would round it.
		object{"transactionId": 9007199254740993 + 2*int64(o.Number), "status": "captured"},
		o.failsAt("capture-payment", "card declined: insufficient funds (code 51)"))
	f.delegate("invoice", scriptInvoice, o, writeInvoice)
	f.delegate("ship", scriptShipping, o, ship)
	f.step("notify-customer", 60*ms, object{"template": "order-shipped"}, object{"queued": true}, nil)
}

func writeInvoice(f *flow, o order) {
	tax := o.Cents * 19 / 119
	f.step("compute-tax", 25*ms, object{"country": o.Country, "grossCents": o.Cents}, object{"taxCents": tax, "netCents": o.Cents - tax}, nil)
	f.step("render-pdf", 310*ms, object{"template": "invoice-v3"}, object{"file": fmt.Sprintf("invoices/%06d.pdf", o.Number), "pages": 1},
		o.failsAt("render-pdf", `template invoice-v3: font "Inter" not found`))
	f.step("archive", 45*ms, nil, object{"keepYears": 10}, nil)
}

func ship(f *flow, o order) {
	quote := func(carrier string, typical time.Duration, cents int) work {
		return work{"quote:" + carrier, typical, object{"country": o.Country}, object{"cents": cents}}
	}
	f.together(quote("post", 140*ms, 590), quote("courier", 260*ms, 890), quote("freight", 190*ms, 2400))
	f.delegate("label", scriptLabel, o, buyLabel)
	f.step("book-pickup", 110*ms, object{"carrier": "post"}, object{"slot": "16:00-18:00"}, nil)
}

func buyLabel(f *flow, o order) {
	f.step("check-address", 70*ms, object{"country": o.Country}, object{"deliverable": true}, nil)
	err := o.failsAt("request-label", "carrier API: 503 Service Unavailable after 3 attempts")
	typical := 280 * ms
	if err != nil {
		typical = 2400 * ms
	}
	f.step("request-label", typical, object{"carrier": "post", "parcels": len(o.Items)},
		object{"tracking": fmt.Sprintf("RR%09d%s", 7919*o.Number, o.Country)}, err)
}

func refund(f *flow, o order) {
	f.step("find-payment", 30*ms, object{"order": o.Number}, object{"amountCents": o.Cents}, nil)
	f.step("refund-payment", 520*ms, object{"amountCents": o.Cents}, object{"status": "refunded"},
		o.failsAt("capture-payment", "nothing to refund: the payment was never captured"))
	f.delegate("credit-note", scriptInvoice, o, writeInvoice)
}

// reconcile is the long run: a page of the ledger every few seconds, for about half an hour.
func reconcile(f *flow, pages int) {
	f.step("open-ledger", 400*ms, nil, object{"pages": pages}, nil)
	for page := 1; page <= pages; page++ {
		f.step(fmt.Sprintf("match-page:%d", page), 4*time.Second, object{"page": page}, object{"matched": 200 - page%3, "unmatched": page % 3}, nil)
	}
	f.step("close-ledger", 300*ms, nil, object{"balanced": true}, nil)
}
