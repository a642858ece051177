package store

import (
	"bytes"
	"fmt"
	"io"

	bolt "go.etcd.io/bbolt"
)

// A survey walks a file's trees and verifies all that bbolt takes on trust. If it finds no fault, every
// row that was written is found under its key, and no other.
type survey struct {
	*pageFile
	// only, if set, is the one bucket to walk.
	only []byte
	// visit, if set, gets each sound row. The bytes die when it returns.
	visit func(b *surveyedBucket, key, value []byte) error

	// checksummed is false for a file of version 1.
	checksummed bool
	buckets     []*surveyedBucket
	// faults are damage to the structure, and damagedRows have a sound key but a damaged value.
	faults      []error
	damagedRows []rowID
	// used has the pages that were found sound in a tree. free is nil if its list cannot be trusted.
	used, free []bool
	usedPages  int64
	// unread are the file offsets of leaves that lie in used pages, but not all of whose rows were taken.
	unread []int64
	// tagVotes counts the shared buckets whose sequence has a tag, less those without.
	tagVotes int
	// buffers has one for each level of the walk.
	buffers [][]byte
}

type surveyedBucket struct {
	name        []byte
	checksummer checksummer
	sequence    uint64
	// lostSequence says that sequence is damaged.
	lostSequence bool
	lastKey      []byte
}

// isRoot reports whether this is the bucket of the buckets, which has no name.
func (b *surveyedBucket) isRoot() bool { return b.name == nil }

// run returns only errors of the system, and those of visit.
func (s *survey) run() error {
	if err := s.findChecksums(); err != nil {
		return err
	}
	s.used = make([]bool, s.pages)
	if s.truncated {
		s.addFault(nil, errTruncated)
	}
	if s.lostMeta {
		s.addFault(nil, structuralDamagef("a meta page is damaged, so the latest transaction may be missing"))
	}
	free, overflow, err := s.readFreelist()
	s.free = free
	if err := s.fault(nil, err); err != nil {
		return err
	}
	if err := s.walk(&surveyedBucket{}, s.root, nil, 0); err != nil {
		return err
	}
	if s.free == nil || s.only != nil {
		return nil
	}
	treesAreSound := len(s.faults) == 0
	if !s.use(s.freelist, overflow) || treesAreSound && s.hasStrayPage() {
		s.distrustFreelist()
	}
	return nil
}

// findChecksums lets the shared buckets vote on whether the file has checksums, since any one of their
// headers may be damaged. It walks only the root bucket.
func (s *survey) findChecksums() error {
	headers := &survey{pageFile: s.pageFile, only: []byte{}, used: make([]bool, s.pages)}
	err := headers.walk(&surveyedBucket{}, s.root, nil, 0)
	s.checksummed = headers.tagVotes >= 0
	return err
}

// fault records damage, and returns any other error.
func (s *survey) fault(b *surveyedBucket, err error) error {
	if !IsDamage(err) {
		return err
	}
	s.addFault(b, err)
	return nil
}

func (s *survey) addFault(b *surveyedBucket, err error) {
	if b != nil && !b.isRoot() {
		err = fmt.Errorf("in the bucket %q%s, %w", b.name, b.whereabouts(), err)
	}
	s.faults = append(s.faults, err)
}

func (b *surveyedBucket) whereabouts() string {
	if b.lastKey == nil {
		return ""
	}
	return fmt.Sprintf(" after the key %.100q", b.lastKey)
}

func (s *survey) distrustFreelist() {
	s.free = nil
	s.faults = append(s.faults, structuralDamagef("the list of free pages disagrees with the pages in use"))
}

// use claims pages for a node, unless another has one of them.
func (s *survey) use(id, overflow uint64) bool {
	for page := id; page <= id+overflow; page++ {
		if s.used[page] {
			return false
		}
	}
	for page := id; page <= id+overflow; page++ {
		s.used[page] = true
		s.usedPages++
		if s.free != nil && s.free[page] {
			s.distrustFreelist()
		}
	}
	return true
}

func (s *survey) hasStrayPage() bool {
	for page := uint64(2); page < s.pages; page++ {
		if !s.used[page] && !s.free[page] {
			return true
		}
	}
	return false
}

// walk surveys a page and all below it. A page that has a parent must start with the parent's key for it.
func (s *survey) walk(b *surveyedBucket, id uint64, firstKey []byte, depth int) error {
	if depth == len(s.buffers) {
		s.buffers = append(s.buffers, nil)
	}
	n, err := s.readNode(s.buffers[depth], id)
	if err != nil {
		return s.fault(b, err)
	}
	s.buffers[depth] = n
	if !s.belongs(b, n, firstKey) || !s.use(id, n.overflow()) {
		return s.fault(b, structuralDamagef("page %d is not the one that belongs there", id))
	}
	if n.kind() == leafPage {
		return s.walkLeaf(b, n, s.offset(id), depth)
	}
	for i := range n.count() {
		e := n.element(i, branchPage)
		if err := s.walk(b, e.child, n.key(e), depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (s *survey) walkLeaf(b *surveyedBucket, n node, offset int64, depth int) error {
	faults := len(s.faults)
	for i := range n.count() {
		e := n.element(i, leafPage)
		var err error
		if b.isRoot() {
			err = s.walkBucket(n, e, offset, depth)
		} else {
			err = s.checkRow(b, n, e)
		}
		if err := s.fault(b, err); err != nil {
			return err
		}
	}
	if len(s.faults) > faults && !b.isRoot() {
		s.unread = append(s.unread, offset)
	}
	return nil
}

func (s *survey) checkRow(b *surveyedBucket, n node, e element) error {
	key, value, state := n.key(e), n.value(e), sound
	if s.checksummed {
		value, state = b.checksummer.unwrap(key, value)
	}
	if state == damagedKey || bytes.Compare(key, b.lastKey) <= 0 {
		return structuralDamagef("a key is damaged")
	}
	if e.flags != 0 {
		s.addFault(b, structuralDamagef("the flags of a row are damaged"))
	}
	b.lastKey = append(b.lastKey[:0], key...)
	if state == damagedValue {
		s.damagedRows = append(s.damagedRows, rowID{string(b.name), string(key)})
		return nil
	}
	if s.visit == nil {
		return nil
	}
	return s.visit(b, key, value)
}

func (s *survey) walkBucket(n node, e element, offset int64, depth int) error {
	name, header := n.key(e), n.value(e)
	damaged := structuralDamagef("the header of the bucket %q is damaged", name)
	if len(header) < bucketHeaderBytes {
		return damaged
	}
	root, stored := native.Uint64(header), native.Uint64(header[8:])
	sequence, tagged := unwrapSequence(stored)
	if isShared(string(name)) && tagged {
		s.tagVotes++
	} else if isShared(string(name)) {
		s.tagVotes--
	}
	if s.only != nil && !bytes.Equal(name, s.only) {
		return nil
	}
	b := &surveyedBucket{name: bytes.Clone(name), checksummer: checksummerOf(name), sequence: stored}
	if s.checksummed {
		b.sequence, b.lostSequence = sequence, !tagged
	}
	s.buckets = append(s.buckets, b)
	if b.lostSequence || e.flags != bucketRow {
		s.addFault(nil, damaged)
	}
	leaf, leafAt := node(header[bucketHeaderBytes:]), offset+e.valueAt+bucketHeaderBytes
	if root != 0 && len(leaf) == 0 {
		return s.walk(b, root, nil, depth+1)
	}
	if root != 0 || !isInlineLeaf(leaf) {
		// If a length is damaged, the leaf lies elsewhere in the root's page.
		s.unread = append(s.unread, leafAt, offset)
		return damaged
	}
	return s.walkLeaf(b, leaf, leafAt, depth)
}

func isInlineLeaf(n node) bool {
	if len(n) < pageHeaderBytes {
		return false
	}
	size, ok := n.size()
	return ok && size == int64(len(n)) && n.kind() == leafPage && n.id() == 0 && n.overflow() == 0
}

// err is the damage to the structure, or nil.
func (s *survey) err() error {
	switch len(s.faults) {
	case 0:
		return nil
	case 1:
		return s.faults[0]
	}
	return fmt.Errorf("%w, and there are %d more faults", s.faults[0], len(s.faults)-1)
}

// surveySnapshot surveys the file as a transaction sees it, and also returns that view's two meta pages.
func (db *DB) surveySnapshot(tx *bolt.Tx) (*survey, []byte, error) {
	metas := &headWriter{limit: 2 * db.pageSize}
	if _, err := tx.WriteTo(metas); len(metas.head) < metas.limit {
		return nil, nil, err
	}
	m, _ := decodeMeta(metas.head)
	s := &survey{pageFile: &pageFile{meta: m, file: db.file}}
	if err := s.run(); err != nil {
		return nil, nil, err
	}
	db.noteDamagedRows(s.damagedRows...)
	return s, metas.head, s.err()
}

func (db *DB) requireSoundSnapshot(tx *bolt.Tx) error {
	_, _, err := db.surveySnapshot(tx)
	return err
}

// A headWriter keeps the first bytes that it is given, and refuses the rest.
type headWriter struct {
	head  []byte
	limit int
}

func (w *headWriter) Write(p []byte) (int, error) {
	if len(w.head)+len(p) > w.limit {
		return 0, io.ErrShortWrite
	}
	w.head = append(w.head, p...)
	return len(p), nil
}
