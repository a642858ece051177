package runlog

import (
	"bytes"
	"hash/crc32"
	"iter"

	"github.com/klauspost/compress/s2"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// LastOrder is the Order of the latest write. It never falls.
func (s *Snapshot) LastOrder() uint64 { return s.written.Sequence() }

// RunsFrom is Runs, starting at the run with this start time and id or at the next after it.
func (s *Snapshot) RunsFrom(startedAt int64, id []byte) iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		var run Summary
		c, sought := s.runs.Cursor(), runKey(startedAt, id)
		key, value := c.Seek(sought)
		if key == nil {
			key, value = c.Last()
		} else if !bytes.Equal(key, sought) {
			key, value = c.Prev()
		}
		for key != nil && s.listed(&run, key, value) && yield(&run) {
			key, value = c.Prev()
		}
	}
}

// NodesBelow counts a run's nodes below a seq. It unpacks nothing.
func (s *Snapshot) NodesBelow(run *Summary, seq int) int {
	n, _ := search(s.looseCells(run), seq)
	sought := blockKey(run.ordinal, seq)
	for b := range s.blocksFrom(run, wire.RunSeq, (*bolt.Cursor).Next) {
		if bytes.Compare(b.key, sought) >= 0 {
			within, _ := search(s.cells(&b), seq)
			n += within
			break
		}
		n += b.count
	}
	if run.HasEntry {
		n--
	}
	return n
}

// Using unpacks the entry's block into a buffer, which it grows if need be, so that reading many
// runs allocates little. Entries that used the buffer before must not be read again.
func (e Entry) Using(buffer *[]byte) Entry {
	if e.block != nil && e.block.bodies == nil && !e.block.isPlain(e.cell) {
		// On an error, the next read meets it again and reports it.
		if bodies, err := s2.Decode((*buffer)[:cap(*buffer)], e.block.compressed); err == nil {
			*buffer, e.block.bodies = bodies, bodies
		}
	}
	return e
}

// Checksum tells this entry from one that has replaced it, without unpacking a large one.
func (e Entry) Checksum() (sum uint32) {
	if e.Flags&large == 0 {
		return crc32.ChecksumIEEE(e.body())
	}
	for i := 0; i*chunkBytes < e.Size; i++ {
		sum = crc32.Update(sum, crc32.IEEETable, e.snapshot.chunks.Get(chunkKey(e.ordinal, e.Seq, i)))
	}
	return sum
}
