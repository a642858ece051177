// Package recovery announces log entries once more: those that a stream announced before, and those
// that lie in Valkey unannounced.
package recovery

import (
	"context"
	"encoding/json"
	"hash/crc32"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

func inventorySubject(partition int) string { return "dag.owner.inventory." + strconv.Itoa(partition) }

// An inventoryRequest asks one partition what it has.
type inventoryRequest struct {
	Entries []fingerprint `json:"entries,omitempty"`
	Runs    []string      `json:"runs,omitempty"`
}

// An inventory answers with positions in the request's lists.
type inventory struct {
	// Stored are the entries that a commit would not change, and those that retention has removed.
	Stored []int `json:"stored"`
	// Held are the runs of which the partition has an entry or a child.
	Held  []int  `json:"held"`
	Error string `json:"error,omitempty"`
}

// A fingerprint stands for the value of a key in Valkey. For a pack the key alone does.
type fingerprint struct {
	Key      string `json:"key"`
	Size     int    `json:"size"`
	Checksum uint32 `json:"checksum"`
	Open     bool   `json:"open,omitempty"`
}

// ServeInventory tells Recover what a partition's store has, until ctx ends.
func ServeInventory(ctx context.Context, nc *nats.Conn, partition int, log *runlog.Log) error {
	sub, err := nc.Subscribe(inventorySubject(partition), func(msg *nats.Msg) {
		var request inventoryRequest
		var reply inventory
		err := json.Unmarshal(msg.Data, &request)
		if err == nil {
			err = log.View(func(s *runlog.Snapshot) error {
				reply = takeInventory(s, request)
				return nil
			})
		}
		if err != nil {
			reply.Error = err.Error()
		}
		body, _ := wire.Encode(reply)
		// If this is lost, the asker's wait ends with an error.
		_ = msg.Respond(body)
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	_ = sub.Unsubscribe()
	return nil
}

func takeInventory(s *runlog.Snapshot, request inventoryRequest) (reply inventory) {
	var buffer []byte
	for i, cached := range request.Entries {
		if wasStored(s, cached, &buffer) {
			reply.Stored = append(reply.Stored, i)
		}
	}
	for i, id := range request.Runs {
		if holds(s, []byte(id)) {
			reply.Held = append(reply.Held, i)
		}
	}
	return reply
}

func wasStored(s *runlog.Snapshot, cached fingerprint, buffer *[]byte) bool {
	if wire.IsPackKey(cached.Key) {
		return s.IsKeptPack(cached.Key)
	}
	key, _ := wire.ParseKey(cached.Key)
	var stored runlog.Entry
	var found bool
	if run := s.Run([]byte(key.ExecutionID)); run != nil {
		stored, found = s.Entry(run, key.Seq)
	}
	switch {
	case !found:
		return s.LeftByRemovedRun(key, cached.Open)
	case !stored.Intact():
		return false
	case cached.Open && stored.Flags&runlog.Closed != 0:
		return true
	}
	return stored.Size == cached.Size && crc32.ChecksumIEEE(stored.Using(buffer).Bytes(0, stored.Size)) == cached.Checksum
}

func holds(s *runlog.Snapshot, id []byte) bool {
	for range s.Children(id) {
		return true
	}
	return s.Run(id) != nil
}
