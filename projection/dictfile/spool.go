package dictfile

import (
	"fmt"
	"os"
)

// spoolMemory is how much a spool holds before it needs a file.
const spoolMemory = 16 << 20

// A spool keeps records for later: the newest in memory, and the others in a temporary file.
type spool struct {
	file *os.File
	// tail follows the written bytes of the file.
	written int64
	tail    []byte
}

// A span is where a spool has a record. The zero span is none.
type span struct {
	offset int64
	size   uint32
}

func (s *spool) put(data []byte) (span, error) {
	if len(s.tail)+len(data) > spoolMemory {
		if err := s.writeTail(); err != nil {
			return span{}, fmt.Errorf("keep records in a temporary file (TMPDIR says where): %w", err)
		}
	}
	at := span{s.written + int64(len(s.tail)), uint32(len(data))}
	s.tail = append(s.tail, data...)
	return at, nil
}

func (s *spool) writeTail() (err error) {
	if s.file == nil {
		s.file, err = os.CreateTemp("", "rp-dag-import-")
		if err != nil {
			return err
		}
		// Where an open file can lose its name, not even a kill leaves it behind.
		_ = os.Remove(s.file.Name())
	}
	if _, err := s.file.WriteAt(s.tail, s.written); err != nil {
		return err
	}
	s.written += int64(len(s.tail))
	s.tail = s.tail[:0]
	return nil
}

// get returns a copy of a record.
func (s *spool) get(at span) ([]byte, error) {
	if at.size == 0 {
		return nil, nil
	}
	data := make([]byte, at.size)
	if at.offset >= s.written {
		copy(data, s.tail[at.offset-s.written:])
		return data, nil
	}
	_, err := s.file.ReadAt(data, at.offset)
	return data, err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
