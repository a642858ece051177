// Package lease makes sure that a partition's streams have one owner.
//
// A stream in NATS holds one Record a partition, which names the owner's stores. The owner rewrites it
// every second by compare-and-swap, and may write for Term after each success. No clocks are compared:
// a successor waits until it has itself seen the record stand still for that long.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
)

const (
	// StreamName is the stream that holds the records.
	StreamName   = bus.LeaseStream
	recordPrefix = "dag.owner.lease."
	pingPrefix   = "dag.owner.ping."
)

// Stream declares the stream of the records. Direct reads stay off, because a lagging replica
// could answer one with an old record.
var Stream = jetstream.StreamConfig{
	Name:              StreamName,
	Description:       "rp-dag: the worker and the stores that own each partition",
	Subjects:          []string{recordPrefix + "*"},
	MaxMsgsPerSubject: 1,
	MaxBytes:          1 << 20,
}

// A Record names the owner of one partition.
type Record struct {
	Partition  int `json:"partition"`
	Partitions int `json:"partitions"`
	// Instance names one run of a process, and Epoch counts the runs that have owned the partition.
	Instance string `json:"instance"`
	Epoch    uint64 `json:"epoch"`
	Host     string `json:"host"`
	Folder   string `json:"folder"`
	// Stores is keyed by stream.
	Stores map[string]StoreState `json:"stores"`
	// Deployment is set on the first partition, but not by the first release.
	Deployment *deployment `json:"deployment,omitempty"`
	// Released says that the owner stopped cleanly. Its stores still own the streams.
	Released bool `json:"released,omitempty"`

	// RenewedAt is on the NATS server's clock.
	RenewedAt time.Time `json:"-"`
	revision  uint64
}

// A StoreState is the id of a store, which tells it from any other, and the count of messages that
// it has applied, which tells it from older copies of itself.
type StoreState struct {
	ID      string `json:"id"`
	Applied uint64 `json:"applied"`
	// Sequence is the last of those messages. The first release did not record it.
	Sequence *uint64 `json:"sequence,omitempty"`
}

func (r Record) location() string { return r.Host + ":" + r.Folder }

// RecordSubject is where a partition's record is kept.
func RecordSubject(partition int) string { return recordPrefix + strconv.Itoa(partition) }

// All returns the record of each partition that has ever had an owner, by partition.
func All(ctx context.Context, js jetstream.JetStream) (map[int]Record, error) {
	stream, err := js.Stream(ctx, StreamName)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", StreamName, err)
	}
	records := map[int]Record{}
	for next := uint64(1); ; {
		record, err := decode(stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(recordPrefix+"*")))
		if err != nil || record.revision == 0 {
			return records, err
		}
		records[record.Partition], next = record, record.revision+1
	}
}

// decode returns the zero Record where there is none.
func decode(msg *jetstream.RawStreamMsg, err error) (record Record, _ error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return record, nil
	}
	if err == nil {
		record.revision, record.RenewedAt = msg.Sequence, msg.Time
		err = json.Unmarshal(msg.Data, &record)
	}
	if err != nil {
		return record, fmt.Errorf("read the owner from %s: %w", StreamName, err)
	}
	return record, nil
}
