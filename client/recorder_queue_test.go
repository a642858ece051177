package client

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRecorderFlushWaitsForAnOpenThatIsClosedMeanwhile(t *testing.T) {
	t.Parallel()
	q := newEntryQueue(10, 1000)
	opening, closing := &entry{size: 1}, &entry{size: 1}
	q.push(opening, nil)
	flushed := q.flushed()
	q.push(closing, opening)
	require.False(t, isClosed(flushed))
	batch := q.take()
	require.Equal(t, []*entry{opening, closing}, batch)
	require.False(t, isClosed(flushed), "a batch under way is not written yet")
	q.settle(1, batch[1:])
	require.True(t, isClosed(flushed), "it does not wait for what came after it")
	require.False(t, isClosed(q.flushed()))
}

func TestRecorderDropsARefusedBatchBeforeNewerEntries(t *testing.T) {
	t.Parallel()
	q := newEntryQueue(3, 1000)
	entries := []*entry{{size: 1}, {size: 2}, {size: 3}, {size: 4}}
	q.push(entries[0], nil)
	q.push(entries[1], nil)
	refused := q.take()
	q.push(entries[2], nil)
	q.push(entries[3], nil)
	q.settle(0, refused)
	var stats RecorderStats
	q.addTo(&stats)
	require.Equal(t, RecorderStats{Queued: 3, QueuedBytes: 9, Dropped: 1}, stats)
	require.Equal(t, entries[1:], q.take())
}
