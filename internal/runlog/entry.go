package runlog

import (
	"bytes"
	"hash/crc32"

	"github.com/klauspost/compress/s2"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// chunkBytes is the size of the parts of a large entry.
const chunkBytes = 64 << 10

// An Entry is a stored run or node. Nothing is unpacked until Abridged or Bytes is called, and then
// once for all entries of the same iteration that share a block.
type Entry struct {
	// Seq is wire.RunSeq for the run's own entry.
	Seq   int
	Flags Flags
	// Size is the entry's length as the runtime wrote it.
	Size int

	snapshot *Snapshot
	runID    []byte
	ordinal  uint64
	cell     cell
	// block is nil for a loose entry.
	block *block
}

func (s *Snapshot) entry(run *Summary, b *block, c cell) Entry {
	return Entry{
		Seq: c.seq, Flags: c.flags, Size: c.size,
		snapshot: s, runID: run.ID, ordinal: run.ordinal, cell: c, block: b,
	}
}

// Refused is why the last value announced for an open node's key was not stored, or "".
// For the run's own entry, see Summary.Refused.
func (e Entry) Refused() string { return refusals[int(e.Flags>>refusalShift)%len(refusals)] }

// Malformed names the entry's fields that are not as they must be. It reads no entry that has none.
func (e Entry) Malformed() []string {
	if e.Flags&malformed == 0 || e.Damaged() {
		return nil
	}
	fields := e.knownFields()
	return fields.Malformed()
}

func (e Entry) knownFields() wire.KnownFields {
	key := wire.Key{Seq: e.Seq}
	if e.Flags&large != 0 {
		return wire.ReadKnownFields(key, e.storedAbridged().Object)
	}
	return wire.ReadKnownFields(key, bytes.TrimPrefix(e.body(), []byte(wire.EntryMagic)))
}

// Damaged reports whether the entry fails its checksum, so that Abridged and Bytes would fail.
func (e Entry) Damaged() bool {
	return e.Flags&lost != 0 || e.block == nil && e.snapshot.looseBody(e.cell) == nil
}

// Intact reports whether Bytes can give the whole entry. Unlike Damaged, it reads the chunks of a large one.
func (e Entry) Intact() bool {
	for i := range e.chunkCount() {
		if e.chunk(i) == nil {
			return false
		}
	}
	return !e.Damaged()
}

func (e Entry) chunkCount() int {
	if e.Flags&large == 0 {
		return 0
	}
	return (e.Size + chunkBytes - 1) / chunkBytes
}

// chunk is nil if it is damaged.
func (e Entry) chunk(i int) []byte {
	chunk, _ := e.snapshot.chunks.Lookup(chunkKey(e.ordinal, e.Seq, i))
	return chunk
}

// fail makes the transaction fail, because it has asked for bytes that are damaged.
func (e Entry) fail() {
	e.snapshot.ok(store.Damagef("%s of run %q fails its checksum; %s", entryName(e.Seq), e.runID, store.RepairAdvice))
}

func (e Entry) body() (body []byte) {
	switch {
	case e.Flags&lost != 0:
	case e.block == nil:
		body = e.snapshot.looseBody(e.cell)
	default:
		body = e.block.body(e.cell)
	}
	if body == nil {
		e.fail()
	}
	return body
}

// storedAbridged is Abridged without masking.
func (e Entry) storedAbridged() Abridged {
	body := e.body()
	if body == nil {
		return Abridged{Object: []byte("{}")}
	}
	if e.Flags&large != 0 {
		abridged, err := decodeAbridged(body)
		e.snapshot.ok(err)
		return abridged
	}
	body = entryObject(body)
	if len(body) <= MaxField {
		return Abridged{Object: body}
	}
	return abridge(string(body))
}

// Bytes returns up to n bytes of the entry as the runtime wrote it, from an offset within it.
func (e Entry) Bytes(offset, n int) []byte {
	end := offset + min(n, e.Size-offset)
	if e.Flags&large == 0 {
		if body := e.body(); len(body) == e.Size {
			return body[offset:end]
		}
		return nil
	}
	first := offset / chunkBytes
	start := first * chunkBytes
	data := make([]byte, min(e.Size, end+chunkBytes)-start)
	for i, at := first, 0; start+at < end; i, at = i+1, at+chunkBytes {
		part, err := s2.Decode(data[at:], e.chunk(i))
		if err != nil || len(part) != min(chunkBytes, e.Size-start-at) {
			e.fail()
			return nil
		}
	}
	return data[offset-start : end-start]
}

// Using unpacks the entry's block into a buffer, which it grows if need be, so that reading many
// runs allocates little. Entries that used the buffer before must not be read again.
func (e Entry) Using(buffer *[]byte) Entry {
	if e.block != nil && e.Flags&lost == 0 && !e.block.isPlain(e.cell) {
		// On an error, the next read meets it again and reports it.
		e.block.decompress(buffer)
	}
	return e
}

// Checksum tells this entry from one that has replaced it, without unpacking a large one.
func (e Entry) Checksum() (sum uint32) {
	if e.Flags&large == 0 {
		return crc32.ChecksumIEEE(e.body())
	}
	for i := range e.chunkCount() {
		sum = crc32.Update(sum, crc32.IEEETable, e.chunk(i))
	}
	return sum
}
