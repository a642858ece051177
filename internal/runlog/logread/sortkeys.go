package logread

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A SortKey orders the list of runs. It is a run's start time and its id. The greater one comes first.
type SortKey string

const sortKeyTimeBytes = 8

func appendSortKey(dst []byte, run *runlog.Summary) []byte {
	return append(binary.BigEndian.AppendUint64(dst, uint64(run.StartedAt)^1<<63), run.ID...)
}

func splitSortKey(key []byte) (startedAt int64, id []byte) {
	return int64(binary.BigEndian.Uint64(key) ^ 1<<63), key[sortKeyTimeBytes:]
}

// SortKeys travel as one packed string, which is many times quicker to read than an array.
type SortKeys []SortKey

// MarshalText packs the keys.
func (p SortKeys) MarshalText() ([]byte, error) {
	var packed []byte
	for _, key := range p {
		packed = append(binary.AppendUvarint(packed, uint64(len(key))), key...)
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

// UnmarshalText unpacks the keys.
func (p *SortKeys) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	all := SortKey(packed)
	for at := 0; err == nil && at < len(packed); {
		size, n := binary.Uvarint(packed[at:])
		at += n
		if n <= 0 || size < sortKeyTimeBytes || size > uint64(len(packed)-at) {
			return errors.New("a list of keys is damaged")
		}
		*p, at = append(*p, all[at:at+int(size)]), at+int(size)
	}
	return err
}

// A SortKeysRequest asks where the runs that match stand, so that several logs' lists can be merged.
type SortKeysRequest struct {
	Selection
	// After leaves out the runs up to and including this key.
	After []byte `json:"after,omitempty"`
	// Of the rest, every Stride-th is wanted, and Count of those.
	Stride int `json:"stride"`
	Count  int `json:"count"`
}

// Lane is that of the list that the keys are for.
func (req SortKeysRequest) Lane() query.Lane {
	reach := wire.Paging{Offset: req.Stride*req.Count - wire.MaxLimit}
	return ListLane(wire.ListExecutionsRequest{Paging: reach, Filter: req.Filter, Words: req.Words, Search: req.Search})
}

// A SortKeysReply counts the runs that match, and has the sort keys of some.
type SortKeysReply struct {
	SortKeys SortKeys `json:"sortKeys"`
	// Before counts the runs that After left out.
	Before int `json:"before"`
	Tally
}

// SortKeys answers a SortKeysRequest. It reads no entry unless it searches.
func (r *Reader) SortKeys(ctx context.Context, req SortKeysRequest) (reply SortKeysReply, err error) {
	var key []byte
	passed := 0
	reply.Tally, err = r.match(ctx, req.Selection, func(_ *runlog.Snapshot, run *runlog.Summary) bool {
		if passed == 0 && len(req.After) > 0 {
			key = appendSortKey(key[:0], run)
			if string(key) >= string(req.After) {
				reply.Before++
				return true
			}
		}
		passed++
		if passed%max(1, req.Stride) == 0 && len(reply.SortKeys) < req.Count {
			key = appendSortKey(key[:0], run)
			reply.SortKeys = append(reply.SortKeys, SortKey(key))
		}
		return len(reply.SortKeys) < req.Count
	})
	return reply, err
}

// A RunsRequest asks for the runs with these sort keys.
type RunsRequest struct {
	SortKeys SortKeys        `json:"sortKeys"`
	Filter   json.RawMessage `json:"filter,omitempty"`
}

// RunsAt returns the runs as List shows them, a line of JSON each, so that merging them needs no decoder.
// The line is empty for a run that has since gone, got another sort key or left the filter. It ends early once it has
// filled a page.
func (r *Reader) RunsAt(req RunsRequest) ([]byte, error) {
	passes, err := runFields.Compile(req.Filter)
	if err != nil {
		return nil, err
	}
	var lines bytes.Buffer
	room := r.PageRoom()
	err = r.log.View(func(s *runlog.Snapshot) error {
		for i := 0; i < len(req.SortKeys) && lines.Len() <= room; i++ {
			key := req.SortKeys[i]
			run := s.Run([]byte(key[sortKeyTimeBytes:]))
			if run != nil && SortKey(appendSortKey(nil, run)) == key && passes(candidate{run, s}) {
				encoded, _ := readListed(s, run, room).MarshalJSON()
				if !bytes.ContainsAny(encoded, " \t\r\n") {
					lines.Write(encoded)
				} else if err := json.Compact(&lines, encoded); err != nil {
					return err
				}
			}
			lines.WriteByte('\n')
		}
		return nil
	})
	return lines.Bytes(), err
}

// PageRoom is how many bytes the runs of one page may take.
func (r *Reader) PageRoom() int { return r.maxReply() - envelope - maxListCursor }

// readListed returns a run as a page with this much room shows it.
func readListed(s *runlog.Snapshot, run *runlog.Summary, room int) wire.Run {
	return readRun(s, run, room/3, "params")
}
