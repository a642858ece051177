package worker

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection"
)

// wireSources listens to the reports of 'dict sync'. The answer is empty, or says why one was not kept.
func (w *Worker) wireSources(sources *projection.Sources) error {
	take := func(msg *nats.Msg) {
		var report wire.SourceReport
		err := json.Unmarshal(msg.Data, &report)
		if err == nil {
			err = sources.Take(report)
		}
		var answer []byte
		if err != nil {
			answer = []byte(err.Error())
		}
		_ = msg.Respond(answer)
	}
	w.startAsOwner(func(ctx context.Context) error {
		subscription, err := w.bus.Conn.Subscribe(wire.SubjectSourceReports, take)
		if err != nil {
			return err
		}
		<-ctx.Done()
		_ = subscription.Unsubscribe()
		return nil
	})
	w.problems.Add(sources.Problems)
	return w.metrics.Register(sources)
}
