package projection

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

var errUnsure = errors.New("keys may have been evicted")

var errLost = errors.New("the write counter shows that Valkey has lost data; a repair is about to start")

// Status answers wire.GetProjectionStatus. Before it says that nothing is dirty it asks Valkey,
// which may have lost its data since the writer last looked.
func (e *Engine) Status(ctx context.Context, _ wire.Empty) (status wire.ProjectionStatus, err error) {
	var before counter
	var inValkey bool
	// The writer queues what it finds before it says that a pass is over, so this is read before the store.
	suspected := e.suspected.Load()
	err = e.view(func(s snapshot) (err error) {
		before, inValkey = readCounter(s.tx), s.anyInValkey()
		if status, err = e.backlog(s); err != nil {
			return err
		}
		return e.addFinishedAndParked(s, &status)
	})
	fault := e.writing.Err()
	if err == nil && status.Dirty == status.ParkedCount && inValkey {
		if fault = e.probe(ctx, before, suspected); fault != nil {
			status.Dirty++
		}
	}
	if fault != nil && !errors.Is(fault, errUnsure) && status.Dirty > 0 {
		status.Error = fault.Error()
	}
	status.Sources = e.Sources.Statuses()
	return status, err
}

func (e *Engine) probe(ctx context.Context, before counter, suspected *suspicions) error {
	ctx, cancel := context.WithTimeout(ctx, e.probeTimeout)
	defer cancel()
	seen, err := e.readShardCounters(ctx)
	if err != nil {
		return err
	}
	memory, err := e.readMemory(ctx)
	if err != nil {
		return err
	}
	if suspected.unsure(memory) {
		return errUnsure
	}
	return e.view(func(s snapshot) error {
		// The writer may have gone on meanwhile.
		since := readCounter(s.tx)
		if since.done = min(since.done, before.done); !since.agrees(seen) {
			return errLost
		}
		return nil
	})
}

// backlog is the part of the status that the store alone knows and that is quick to get.
func (e *Engine) backlog(s snapshot) (wire.ProjectionStatus, error) {
	status := wire.ProjectionStatus{BackfillNeeded: []wire.DictionaryID{}, Jobs: []wire.Job{}, ParkedCount: int(store.Counter(s.tx, countParked))}
	_, withheld, err := e.withheld(s)
	if err != nil {
		return status, err
	}
	status.ParkedCount += s.parkedRecordCount() + withheld
	status.QueuedRecords, status.Relabels = int(store.Counter(s.tx, countQueued)), int(store.Counter(s.tx, countCascades))
	status.Dirty = status.QueuedRecords + status.Relabels + status.ParkedCount
	jobs, err := runningJobs(s.tx)
	for _, j := range slices.Backward(jobs) {
		status.Jobs = append(status.Jobs, j.Job)
		status.QueuedRecords += max(0, j.Total-j.Walked)
		status.Dirty += max(1, j.Total-j.Walked)
	}
	if !e.caughtUp() && len(s.all) > 0 {
		status.Dirty = max(status.Dirty, 1)
	}
	for _, d := range s.all {
		if d.BackfillNeeded {
			status.BackfillNeeded = append(status.BackfillNeeded, d.id)
		}
	}
	status.LagMs = s.lag().Milliseconds()
	return status, err
}

func (s snapshot) lag() time.Duration {
	now := time.Now().UnixNano()
	oldest := now
	if _, raw := store.BucketOf(s.tx, queueBucket).Cursor().First(); raw != nil {
		oldest = min(oldest, decodeQueueItem(raw).since)
	}
	if since, _ := store.BucketOf(s.tx, cascadeAgesBucket).Cursor().First(); since != nil {
		oldest = min(oldest, int64(binary.BigEndian.Uint64(since)))
	}
	return time.Duration(now - oldest)
}

// addFinishedAndParked completes a backlog with the lists that take longer to read.
func (e *Engine) addFinishedAndParked(s snapshot, status *wire.ProjectionStatus) error {
	finished, err := readAll[wire.Job](store.BucketOf(s.tx, finishedBucket), "", noLimit)
	if err != nil {
		return err
	}
	slices.Reverse(finished)
	status.Jobs = append(status.Jobs, finished...)
	withheld, _, err := e.withheld(s)
	if err != nil {
		return err
	}
	status.Parked, err = readAll[wire.ParkedKey](store.BucketOf(s.tx, parkedBucket), "", wire.MaxOutcomeList)
	status.Parked = slices.Insert(status.Parked, 0, withheld...)
	status.Parked = status.Parked[:min(len(status.Parked), wire.MaxOutcomeList)]
	status.Parked = append(status.Parked, s.parkedRecords(wire.MaxOutcomeList-len(status.Parked))...)
	for i := range status.Parked {
		status.Parked[i].ValkeyKey = wire.Clip(status.Parked[i].ValkeyKey, 1024)
	}
	return err
}
