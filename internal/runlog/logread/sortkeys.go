package logread

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A Place is where a run stands in the list: its start time and its id. The greater one comes first.
type Place string

const placeTimeBytes = 8

func appendPlace(dst []byte, run *runlog.Summary) []byte {
	return append(binary.BigEndian.AppendUint64(dst, uint64(run.StartedAt)^1<<63), run.ID...)
}

// Places travel as one packed string, which is many times quicker to read than an array.
type Places []Place

// MarshalText packs the places.
func (p Places) MarshalText() ([]byte, error) {
	var packed []byte
	for _, place := range p {
		packed = append(binary.AppendUvarint(packed, uint64(len(place))), place...)
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

// UnmarshalText unpacks the places.
func (p *Places) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	all := Place(packed)
	for at := 0; err == nil && at < len(packed); {
		size, n := binary.Uvarint(packed[at:])
		if at += n; n <= 0 || size < placeTimeBytes || size > uint64(len(packed)-at) {
			return errors.New("a list of places is damaged")
		}
		*p, at = append(*p, all[at:at+int(size)]), at+int(size)
	}
	return err
}

// A PlacesRequest asks where the runs that match stand, so that several logs' lists can be merged.
type PlacesRequest struct {
	Filter json.RawMessage `json:"filter,omitempty"`
	Search string          `json:"search,omitempty"`
	// After leaves out the runs up to and including this place.
	After []byte `json:"after,omitempty"`
	// Of the rest, every Stride-th is wanted, and Count of those.
	Stride int `json:"stride"`
	Count  int `json:"count"`
}

// A PlacesReply counts the runs that match, and places some of them.
type PlacesReply struct {
	Places Places `json:"places"`
	// Before counts the runs that After left out.
	Before  int  `json:"before"`
	Total   int  `json:"total"`
	Partial bool `json:"partial,omitempty"`
}

// Places reads no entry unless it searches.
func (r *Reader) Places(ctx context.Context, req PlacesRequest) (reply PlacesReply, err error) {
	var place []byte
	passed := 0
	reply.Total, reply.Partial, err = r.match(ctx, req.Filter, req.Search, func(_ *runlog.Snapshot, run *runlog.Summary) bool {
		if passed == 0 && len(req.After) > 0 {
			if place = appendPlace(place[:0], run); string(place) >= string(req.After) {
				reply.Before++
				return true
			}
		}
		if passed++; passed%max(1, req.Stride) == 0 && len(reply.Places) < req.Count {
			place = appendPlace(place[:0], run)
			reply.Places = append(reply.Places, Place(place))
		}
		return len(reply.Places) < req.Count
	})
	return reply, err
}

// A RunsRequest asks for the runs at some places.
type RunsRequest struct {
	Places Places          `json:"places"`
	Filter json.RawMessage `json:"filter,omitempty"`
}

// RunsAt returns the runs as List shows them, a line of JSON each, so that merging them needs no decoder.
// The line is empty for a run that has since left its place or the filter. It ends early once it has
// filled a page.
func (r *Reader) RunsAt(req RunsRequest) ([]byte, error) {
	passes, err := runFields.Compile(req.Filter)
	if err != nil {
		return nil, err
	}
	var lines bytes.Buffer
	room := r.PageRoom()
	err = r.log.View(func(s *runlog.Snapshot) error {
		for i := 0; i < len(req.Places) && lines.Len() <= room; i++ {
			place := req.Places[i]
			run := s.Run([]byte(place[placeTimeBytes:]))
			if run != nil && Place(appendPlace(nil, run)) == place && passes(candidate{run, s}) {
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
func (r *Reader) PageRoom() int { return r.maxReply() - envelope }

// readListed returns a run as a page with this much room shows it.
func readListed(s *runlog.Snapshot, run *runlog.Summary, room int) wire.Run {
	return readRun(s, run, room/3, "params")
}
