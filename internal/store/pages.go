package store

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"os"
	"slices"
)

// This file reads bbolt's pages without bbolt, which trusts every byte: a damaged page can make it skip
// rows, overwrite live ones, or recurse until the process dies. Plain reads also keep an I/O error
// apart from damage, which a memory map does not.

const (
	// A page starts with its id (8 bytes), its kind (2), its count of elements (2), and the number of
	// further pages that it runs on into (4).
	pageHeaderBytes = 16
	// A branch's element is the offset of its key from itself (4 bytes), the key's length (4) and a child
	// page (8). A leaf's is flags, that offset, and the lengths of key and value (4 each).
	elementBytes = 16
	// A bucket is a row of the root bucket. Its value is its root page (8 bytes) and its sequence (8). If
	// the root is zero, its only leaf follows.
	bucketHeaderBytes = 16
	metaBytes         = pageHeaderBytes + 64

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketRow    = 0x01
	boltMagic    = 0xED0CDAED
	// longFreelist as a count means that the first entry holds the true count.
	longFreelist = 0xFFFF
)

var native = binary.NativeEndian

var errTruncated = structuralDamagef("the file is truncated")

// A meta is one of the file's two first pages. Each describes a committed transaction.
type meta struct {
	pageSize                    int64
	root, freelist, pages, txID uint64
}

func decodeMeta(page []byte) (m meta, ok bool) {
	fields := page[pageHeaderBytes:metaBytes]
	sum := fnv.New64a()
	_, _ = sum.Write(fields[:56])
	m = meta{
		pageSize: int64(native.Uint32(fields[8:])),
		root:     native.Uint64(fields[16:]),
		freelist: native.Uint64(fields[32:]),
		pages:    native.Uint64(fields[40:]),
		txID:     native.Uint64(fields[48:]),
	}
	return m, native.Uint32(fields) == boltMagic && native.Uint64(fields[56:]) == sum.Sum64()
}

// A pageFile is a bbolt file as of one transaction.
type pageFile struct {
	meta
	file *os.File
	// earlier is the other meta page, unless that is lost.
	earlier meta
	// lostMeta says that the other meta page is damaged. It may have been the later one.
	lostMeta bool
	// truncated says that the file is shorter than its meta page has it.
	truncated bool
	// mendHeaders has the header of each node worked out from its elements, as a repair wants it.
	mendHeaders bool
}

// openPages reads a file as of its latest transaction whose meta page is sound.
func openPages(file *os.File) (*pageFile, error) {
	f := &pageFile{file: file, meta: meta{pageSize: int64(os.Getpagesize())}}
	found := 0
	for i := range int64(2) {
		page, err := f.read(nil, i*f.pageSize, metaBytes)
		if err != nil {
			return nil, err
		}
		m, ok := decodeMeta(page)
		if !ok {
			continue
		}
		found++
		if m.txID >= f.txID {
			f.meta, m = m, f.meta
		}
		f.earlier = m
	}
	if found == 0 {
		return nil, structuralDamagef("the file is not an rp-dag store, or its first pages are damaged")
	}
	f.lostMeta = found == 1
	return f, nil
}

// asOfEarlier is the file as of the transaction before. Without a meta page for that, it holds no pages.
func (f *pageFile) asOfEarlier() *pageFile { return &pageFile{file: f.file, meta: f.earlier} }

// read appends n bytes of the file to buffer.
func (f *pageFile) read(buffer []byte, at, n int64) ([]byte, error) {
	start := len(buffer)
	buffer = slices.Grow(buffer, int(n))[:start+int(n)]
	_, err := f.file.ReadAt(buffer[start:], at)
	if errors.Is(err, io.EOF) {
		return nil, errTruncated
	}
	return buffer, err
}

func (f *pageFile) offset(page uint64) int64 { return int64(page) * f.pageSize }

// holds reports whether a page and those that it runs on into are within the file.
func (f *pageFile) holds(id, overflow uint64) bool {
	return id >= 2 && id < f.pages && overflow < f.pages-id
}

// A node is the bytes of a page, from its header on.
type node []byte

func (n node) id() uint64       { return native.Uint64(n) }
func (n node) kind() uint16     { return native.Uint16(n[8:]) }
func (n node) count() int       { return int(native.Uint16(n[10:])) }
func (n node) overflow() uint64 { return uint64(native.Uint32(n[12:])) }

// An element is a key with a value or a child page. Its offsets count from the start of its node.
type element struct {
	keyAt, valueAt, end int64
	flags               uint32
	child               uint64
}

func (n node) element(i int, kind uint16) (e element) {
	at := pageHeaderBytes + i*elementBytes
	field := func(offset int) int64 { return int64(native.Uint32(n[at+offset:])) }
	if kind == branchPage {
		e.keyAt, e.child = int64(at)+field(0), native.Uint64(n[at+8:])
		e.valueAt = e.keyAt + field(4)
		e.end = e.valueAt
		return e
	}
	e.flags, e.keyAt = uint32(field(0)), int64(at)+field(4)
	e.valueAt = e.keyAt + field(8)
	e.end = e.valueAt + field(12)
	return e
}

func (n node) key(e element) []byte   { return n[e.keyAt:e.valueAt] }
func (n node) value(e element) []byte { return n[e.valueAt:e.end] }

// size returns how many bytes a node takes, given its first page. bbolt lays keys and values end to end
// behind the elements, so a damaged count, offset or length shows as a gap or an overlap.
func (n node) size() (size int64, ok bool) {
	size = int64(pageHeaderBytes + n.count()*elementBytes)
	if size > int64(len(n)) || n.kind() != leafPage && n.kind() != branchPage {
		return 0, false
	}
	for i := range n.count() {
		e := n.element(i, n.kind())
		if e.keyAt != size || e.valueAt == e.keyAt {
			return 0, false
		}
		size = e.end
	}
	return size, true
}

// mendHeader writes the header that a node's elements imply, if they lie end to end.
func (n node) mendHeader(id uint64) {
	trial := slices.Clone(n)
	native.PutUint64(trial, id)
	for _, kind := range []uint16{leafPage, branchPage} {
		native.PutUint16(trial[8:], kind)
		native.PutUint16(trial[10:], uint16((n.element(0, kind).keyAt-pageHeaderBytes)/elementBytes))
		_, ok := trial.size()
		// A damaged offset of the first key may imply no elements at all.
		if ok && trial.count() > 0 {
			// The overflow stays as it is: if that disagrees, a damaged length is as likely to be why.
			copy(n, trial[:12])
			return
		}
	}
}

// readNode reads a branch or a leaf into buffer.
func (f *pageFile) readNode(buffer []byte, id uint64) (node, error) {
	if !f.holds(id, 0) {
		return nil, structuralDamagef("page %d is outside the file", id)
	}
	first, err := f.read(buffer[:0], f.offset(id), f.pageSize)
	if err != nil {
		return nil, err
	}
	n := node(first)
	if f.mendHeaders {
		n.mendHeader(id)
	}
	size, ok := n.size()
	if !ok || n.id() != id || n.overflow() != uint64((size-1)/f.pageSize) || !f.holds(id, n.overflow()) {
		return nil, structuralDamagef("page %d is damaged", id)
	}
	if size <= f.pageSize {
		return n, nil
	}
	return f.read(n, f.offset(id+1), size-f.pageSize)
}

// readFreelist returns the free pages, and the number of further pages that their list runs on into.
func (f *pageFile) readFreelist() (free []bool, overflow uint64, err error) {
	damaged := structuralDamagef("the list of free pages is damaged")
	if !f.holds(f.freelist, 0) {
		return nil, 0, damaged
	}
	first, err := f.read(nil, f.offset(f.freelist), pageHeaderBytes+8)
	if err != nil {
		return nil, 0, err
	}
	n := node(first)
	start, count := uint64(pageHeaderBytes), uint64(n.count())
	if count == longFreelist {
		start, count = start+8, native.Uint64(n[pageHeaderBytes:])
	}
	fits := count < f.pages && start+8*count <= (n.overflow()+1)*uint64(f.pageSize)
	if n.id() != f.freelist || n.kind() != freelistPage || !fits || !f.holds(f.freelist, n.overflow()) {
		return nil, 0, damaged
	}
	ids, err := f.read(nil, f.offset(f.freelist)+int64(start), int64(8*count))
	if err != nil {
		return nil, 0, err
	}
	free = make([]bool, f.pages)
	for entry := range slices.Chunk(ids, 8) {
		id := native.Uint64(entry)
		if !f.holds(id, 0) || free[id] {
			return nil, 0, damaged
		}
		free[id] = true
	}
	return free, n.overflow(), nil
}
