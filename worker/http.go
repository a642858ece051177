package worker

import (
	"context"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/web"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
	"github.com/rp-dag/rp-dag/web/console"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

func (c Config) tokens() access.Tokens { return access.Tokens{Write: c.Token, Read: c.ReadToken} }

// checkHTTP refuses to open the console to more people than the tokens protect it from.
func (c Config) checkHTTP() error { return access.CheckAddress(c.HTTP, c.tokens()) }

// wireHTTP serves the finished table as the API and the console.
func (w *Worker) wireHTTP() error {
	sender, err := client.NewWithDomain(w.bus.Conn, w.config.NATS.Domain)
	if err != nil {
		return err
	}
	commands, err := w.startOutbox(sender)
	if err != nil {
		return err
	}
	gate := access.NewGate(w.config.tokens(), filepath.Join(w.config.Data, "sessions.json"))
	pages := console.New(console.Config{Table: w.table, Outbox: commands, Gate: gate, Client: sender, Problems: w.problems.All})
	// These come over the bus, so that a change on any partition refreshes this worker's live views.
	for _, subject := range []string{wire.SubjectRunEvents, wire.SubjectBackfillEvents, wire.SubjectTriggersChanged} {
		if _, err := w.bus.Conn.Subscribe(subject, func(*nats.Msg) { pages.Changed() }); err != nil {
			return err
		}
	}
	handler := web.Handler(web.Config{
		Gate:    gate,
		Ready:   w.Ready,
		Metrics: promhttp.HandlerFor(w.metrics, promhttp.HandlerOpts{}),
		API:     api.New(api.Config{Table: w.table, Outbox: commands, Backup: w.backupHandler(), Skip: sender.Skip, Erase: sender.Erase}),
		Console: pages,
	})
	w.startAtOnce(func(ctx context.Context) error { return web.Serve(ctx, w.listener, handler, w.log) })
	return nil
}

func (w *Worker) startOutbox(sender *client.Client) (_ *outbox.Outbox, err error) {
	if w.outboxStore, err = w.openOrStandIn(outbox.Format); err != nil {
		return nil, err
	}
	commands, err := outbox.New(outbox.Config{
		DB: w.outboxStore, Client: sender, BusErr: w.bus.Err, MaxMessage: w.bus.MaxReply, Validate: triggers.Validate,
		Mask: w.config.Mask, Log: w.log,
	})
	if err != nil {
		return nil, err
	}
	w.startAtOnce(commands.Run)
	w.problems.AddLasting(outbox.UsualWait, commands.Problems)
	return commands, w.metrics.Register(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "rpdag_outbox_edits", Help: "Trigger edits that wait on disk for the bus."},
		func() float64 { return float64(commands.Len()) }))
}
