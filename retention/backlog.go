package retention

import (
	"context"
	"math"
	"time"

	"github.com/rp-dag/rp-dag/internal/runlog"
)

// announceLag is how long after a run's end its runtime may take to announce the rest of it.
const announceLag = 3 * time.Second

// A progress is how far the intake has come through the stream.
//
// Valkey holds only a key's last value, so a worker that is behind reads a run's close when its start
// is announced. Such a run looks finished while its later nodes still wait in the stream. It is known
// to be whole once the worker has passed all that the stream held when the run was written. Waiting
// for that would keep the whole of a backlog, so it also counts as whole once the stream's time has
// moved on by the run's own duration. Neither test depends on how the runtime's clock is set.
type progress struct {
	// reached is the stream's time at the last stored announcement, in Unix milliseconds.
	reached int64
	// passedOrder is the last write for which all that the stream held then has been stored.
	passedOrder uint64
	// nextOrder becomes passedOrder when the message nextEnd has been stored.
	nextOrder, nextEnd uint64
}

func (p progress) hasPassed(tree *runlog.Tree) bool { return tree.Order <= p.passedOrder }

// lookAtIntake takes the order of a write that has been made already.
func (k *Keeper) lookAtIntake(ctx context.Context, lastOrder uint64) (progress, error) {
	if k.config.DiskFull() {
		// The intake cannot come any further until something goes.
		return progress{passedOrder: math.MaxUint64}, nil
	}
	end, known := k.config.StreamEnd(ctx)
	position, err := k.config.Log.DB.Position()
	if err != nil {
		return progress{}, err
	}
	p := &k.intake
	p.reached = time.Unix(0, position.Time).UnixMilli()
	arrived := position.Sequence >= p.nextEnd
	if arrived {
		p.passedOrder = p.nextOrder
	}
	// A stream that is rewound or made anew has a lower end.
	if known && (arrived || end < p.nextEnd) {
		p.nextOrder, p.nextEnd = lastOrder, end
	}
	if known && position.Sequence >= end {
		p.passedOrder = lastOrder
	}
	return *p, nil
}
