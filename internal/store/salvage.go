package store

import (
	"bytes"
	"encoding/binary"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// maxSalvagedRow bounds what a damaged length can make a salvage read. No feed writes a longer row.
const maxSalvagedRow = 64 << 20

// A salvage copies the sound rows of a damaged file into a new one.
type salvage struct {
	*survey
	format Format
	to     *DB

	// targets are the buckets of the new file, by name.
	targets map[string]*surveyedBucket
	batch   []salvagedRow
	bytes   int
}

type salvagedRow struct {
	bucket     *surveyedBucket
	key, value []byte
}

// salvage copies what the trees lead to, and then searches the pages that they no longer lead to.
func (f Format) salvage(pages *pageFile, to *DB) (*survey, error) {
	s := &salvage{survey: &survey{pageFile: pages}, format: f, to: to, targets: map[string]*surveyedBucket{}}
	s.visit, s.mendHeaders = s.keep, true
	if err := s.findChecksums(); err != nil {
		return nil, err
	}
	if !s.checksummed {
		to.version = checksummedFrom - 1
	}
	if err := s.run(); err != nil {
		return nil, err
	}
	for _, b := range s.buckets {
		s.keepSequence(b)
	}
	for _, offset := range s.lostLeaves() {
		if err := s.scavenge(offset); err != nil && !IsDamage(err) {
			return nil, err
		}
	}
	if err := s.flush(); err != nil {
		return nil, err
	}
	return s.survey, to.Update(s.writeSequences)
}

// lostLeaves returns where rows may lie that the survey did not reach. Free pages hold outdated rows
// with good checksums, so no page is searched unless it is known which are free.
func (s *salvage) lostLeaves() []int64 {
	if !s.checksummed {
		return nil
	}
	offsets := s.unread
	for page := uint64(2); s.free != nil && page < s.pages; page++ {
		if !s.used[page] && !s.free[page] {
			offsets = append(offsets, s.offset(page))
		}
	}
	return offsets
}

func (s *salvage) isKnown(bucket []byte) bool {
	return slices.ContainsFunc(s.format.allBuckets(), func(name []byte) bool { return bytes.Equal(name, bucket) })
}

// scavenge tries each element of what may be a leaf, whatever its header says. A row's checksum tells
// both that it is sound and which bucket it belongs to.
func (s *salvage) scavenge(offset int64) error {
	first, err := s.read(nil, offset, min(s.pageSize, s.offset(s.pages)-offset))
	if err != nil || len(first) < pageHeaderBytes+elementBytes {
		return err
	}
	n := node(first)
	// The first key lies right behind the last element, which gives a second opinion on their number.
	count := max(n.count(), int(n.element(0, leafPage).keyAt-pageHeaderBytes)/elementBytes)
	buckets := 0
	for i := range min(count, (len(n)-pageHeaderBytes)/elementBytes) {
		e := n.element(i, leafPage)
		if e.flags == bucketRow {
			buckets++
		}
		keyBytes, rowBytes := e.valueAt-e.keyAt, e.end-e.keyAt
		plausible := keyBytes > 0 && keyBytes <= bolt.MaxKeySize && rowBytes <= maxSalvagedRow
		// The keys and values of a leaf lie end to end, which the bytes of a long value hardly imitate.
		adjoins := i == 0 || n.element(i-1, leafPage).end == e.keyAt || n.kind() == leafPage
		if !plausible || !adjoins || offset+e.end > s.offset(s.pages) {
			continue
		}
		row, err := s.read(nil, offset+e.keyAt, rowBytes)
		if err == nil {
			err = s.scavengeRow(row[:keyBytes], row[keyBytes:])
		}
		if err != nil && !IsDamage(err) {
			return err
		}
	}
	if buckets > 1 && offset%s.pageSize == 0 {
		return s.scavengeInline(offset)
	}
	return nil
}

func (s *salvage) scavengeRow(key, stored []byte) error {
	for _, name := range s.format.allBuckets() {
		if value, state := checksummerOf(name).unwrap(key, stored); state == sound {
			return s.keep(&surveyedBucket{name: name}, key, value)
		}
	}
	if !s.isKnown(key) || len(stored) < bucketHeaderBytes {
		return nil
	}
	// This is a row of the root bucket.
	if sequence, ok := unwrapSequence(native.Uint64(stored[8:])); ok {
		s.keepSequence(&surveyedBucket{name: key, sequence: sequence})
	}
	return nil
}

// scavengeInline searches a leaf of the root bucket for the leaves of small buckets, by their headers.
func (s *salvage) scavengeInline(offset int64) error {
	// Such a leaf runs on into a second page at most.
	content, err := s.read(nil, offset, min(2, int64(s.pages)-offset/s.pageSize)*s.pageSize)
	if err != nil {
		return err
	}
	own := content
	if node(content).overflow() == 0 {
		own = content[:s.pageSize]
	}
	header := native.AppendUint16(make([]byte, 8), leafPage)
	for at := range own {
		if !bytes.HasPrefix(own[at:], header) {
			continue
		}
		if err := s.scavenge(offset + int64(at)); err != nil {
			return err
		}
	}
	return nil
}

func (s *salvage) target(b *surveyedBucket) *surveyedBucket {
	target := s.targets[string(b.name)]
	if target == nil {
		target = &surveyedBucket{name: b.name, lostSequence: true}
		s.targets[string(b.name)] = target
	}
	return target
}

func (s *salvage) keepSequence(b *surveyedBucket) {
	if !b.lostSequence && (s.isKnown(b.name) || !s.checksummed) {
		target := s.target(b)
		target.sequence, target.lostSequence = b.sequence, false
	}
}

func (s *salvage) keep(b *surveyedBucket, key, value []byte) error {
	s.batch = append(s.batch, salvagedRow{s.target(b), bytes.Clone(key), bytes.Clone(value)})
	s.bytes += len(key) + len(value)
	if len(s.batch) < batchRows && s.bytes < batchBytes {
		return nil
	}
	return s.flush()
}

func (s *salvage) flush() error {
	rows := s.batch
	s.batch, s.bytes = nil, 0
	return s.to.Update(func(tx *bolt.Tx) error {
		for _, target := range s.targets {
			if err := ensureBucket(tx, target.name); err != nil {
				return err
			}
			BucketOf(tx, target.name).SetFillPercent(1)
		}
		for _, row := range rows {
			if err := BucketOf(tx, row.bucket.name).Put(row.key, row.value); err != nil {
				return err
			}
		}
		return nil
	})
}

// writeSequences takes the last key for a sequence that is lost, if that key is a number.
func (s *salvage) writeSequences(tx *bolt.Tx) error {
	for _, target := range s.targets {
		bucket, sequence := BucketOf(tx, target.name), target.sequence
		last, _ := bucket.KeyCursor().Last()
		if target.lostSequence && len(last) == 8 && binary.BigEndian.Uint64(last) <= maxSequence {
			sequence = binary.BigEndian.Uint64(last)
		}
		if err := bucket.SetSequence(sequence); err != nil {
			return err
		}
	}
	return nil
}
