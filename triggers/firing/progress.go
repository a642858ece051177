package firing

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
)

// maxLookups bounds how many of a queue's unacknowledged firings are looked up for one answer.
const maxLookups = 2000

// progress says which queued firings have left DAG_FIRINGS, and so are done.
type progress struct {
	// Last is the stream's last sequence. Up to there, all firings are done but those of the queues in Floors.
	Last uint64 `json:"last"`
	// Floors has, for each queue that is not empty, the sequence up to which its firings are done.
	Floors map[string]uint64 `json:"floors,omitempty"`

	// unfinished, which only an exact look fills, has the firings below a floor that are not done after all.
	unfinished map[uint64]bool
}

func (p progress) finished(r *record) bool {
	floor, busy := p.Floors[r.queue]
	return r.sequence <= p.Last && (!busy || r.sequence <= floor) && !p.unfinished[r.sequence]
}

func (p progress) equal(other progress) bool {
	return p.Last == other.Last && maps.Equal(p.Floors, other.Floors)
}

// cutAt is the progress in a stream that has lost all after a sequence.
func (p progress) cutAt(last uint64) progress {
	p.Last = min(p.Last, last)
	return p
}

// noteFirstUse sets used if there is a durable trigger, or has been one.
func (e *Engine) noteFirstUse(current *rules) error {
	var used bool
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		used = len(keysOf(tx, stateBucket)) > 0
		if latest, found := getJSON[loss](tx, stateBucket, lossKey); found {
			e.capture.loss.Store(&latest)
		}
		return nil
	})
	if err == nil && !used && len(current.durable) > 0 {
		used = true
		err = e.config.Store.Update(func(tx *bolt.Tx) error { return putJSON(tx, stateBucket, progressKey, progress{}) })
	}
	e.used.Store(used && err == nil)
	return err
}

// A survey is one look at DAG_FIRINGS.
type survey struct {
	stream jetstream.Stream
	info   *jetstream.StreamInfo
	// counts has the queues that are not empty.
	counts    map[string]uint64
	consumers map[string]*jetstream.ConsumerInfo
}

// survey counts the firings in the queues that match a name or *.
func (e *Engine) survey(ctx context.Context, queues string) (*survey, error) {
	stream, err := e.queuesStream(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{stream: stream, counts: map[string]uint64{}}
	s.info, err = bounded(ctx, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return stream.Info(ctx, jetstream.WithSubjectFilter(queueSubject(queues)))
	})
	if err == nil {
		err = bus.CheckLeader(s.info)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", wire.StreamFirings, err)
	}
	for subject, count := range s.info.State.Subjects {
		s.counts[queueOfSubject(subject)] = count
	}
	return s, nil
}

// next returns a queue's first firing after a sequence, or nil.
func (s *survey) next(ctx context.Context, queue string, after uint64) (*jetstream.RawStreamMsg, error) {
	msg, err := bounded(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(queueSubject(queue)))
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return msg, err
}

// exactProgress looks up every firing that has been delivered and is still there, since runtimes finish them in
// any order. It knows nothing of the queues that do not match a name or *.
func (e *Engine) exactProgress(ctx context.Context, queues string) (progress, error) {
	s, err := e.survey(ctx, queues)
	if err != nil {
		return progress{}, err
	}
	p := progress{Last: s.info.State.LastSeq, Floors: map[string]uint64{}, unfinished: map[uint64]bool{}}
	for queue := range s.counts {
		if p.Floors[queue], err = s.lookUpDelivered(ctx, queue, p.unfinished); err != nil {
			return p, err
		}
	}
	return p, nil
}

// lookUpDelivered enters a queue's delivered firings in unfinished, and returns the sequence that it got to.
func (s *survey) lookUpDelivered(ctx context.Context, queue string, unfinished map[uint64]bool) (uint64, error) {
	var delivered, reached uint64
	c, err := bounded(ctx, func(ctx context.Context) (jetstream.Consumer, error) { return s.stream.Consumer(ctx, queue) })
	if err == nil {
		delivered = c.CachedInfo().Delivered.Stream
	} else if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return 0, err
	}
	for range maxLookups {
		msg, err := s.next(ctx, queue, reached)
		if msg == nil {
			// A replica may answer that lacks the latest firings. What has not been delivered is not done.
			return delivered, err
		}
		if msg.Sequence > delivered {
			return msg.Sequence - 1, nil
		}
		reached, unfinished[msg.Sequence] = msg.Sequence, true
	}
	return reached, nil
}
