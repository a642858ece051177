package recovery

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
)

// Replayed is what Replay did.
type Replayed struct {
	Announcements int `json:"announcements"`
	Announced
}

// Replay announces again the keys that each partition's stream has taken since a time, in their order
// and on their partition.
func Replay(ctx context.Context, config Config) (result Replayed, err error) {
	j, err := newJob(ctx, config)
	if err != nil {
		return result, err
	}
	for partition := range j.partitions {
		n, err := j.replay(ctx, partition)
		if err != nil {
			return result, fmt.Errorf("replay %s: %w", wire.LogStream(partition), err)
		}
		result.Announcements += n
	}
	result.Announced = j.announced
	return result, nil
}

func (j *job) replay(ctx context.Context, partition int) (announcements int, err error) {
	out := j.newAnnouncer(partition, replayPrefix)
	err = j.readStream(ctx, wire.LogStream(partition), func(body []byte) error {
		var announcement wire.Announcement
		// What cannot be decoded was refused the first time; the keys beside it are still taken.
		_ = json.Unmarshal(body, &announcement)
		if len(announcement.Keys) == 0 || strings.HasPrefix(announcement.RequestID, replayPrefix) {
			return nil
		}
		announcements++
		for _, key := range announcement.Keys {
			if _, valid := wire.ParseKey(key); valid || wire.IsPackKey(key) {
				if err := out.add(ctx, key); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return announcements, out.flush(ctx)
}

// readStream gives each message from Since up to the one that is the last now.
func (j *job) readStream(ctx context.Context, name string, each func(body []byte) error) error {
	asking, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	stream, err := j.js.Stream(asking, name)
	if err != nil {
		return err
	}
	reader, err := stream.OrderedConsumer(asking, jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &j.Since})
	if err != nil || reader.CachedInfo().NumPending == 0 {
		return err
	}
	last, total := stream.CachedInfo().State.LastSeq, int(reader.CachedInfo().NumPending)
	messages, err := reader.Messages(bus.PullLimit(reader, 4*int(j.Conn.MaxPayload())))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for done := 1; ; done++ {
		msg, err := messages.Next(jetstream.NextMaxWait(j.Timeout))
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Stream > last {
			return err
		}
		if err := each(msg.Data()); err != nil {
			return err
		}
		j.Progress("Replaying "+name, done, total)
		if meta.Sequence.Stream == last || meta.NumPending == 0 {
			return nil
		}
	}
}
