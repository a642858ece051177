package bus

import (
	"strings"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/rp-dag/rp-dag/client/wire"
)

// LeaseStream holds the owner of each partition.
const LeaseStream = "DAG_OWNERS"

// A syncSwitch makes the embedded server fsync each message before it acknowledges it, except in the
// log's streams and in the lease's, whose record is written anew every second. Those are still written
// before the acknowledgement, so they survive a killed process.
//
// The server has one SyncAlways for all streams. Its own exemption, AsyncPersistMode, also defers the
// write, and kill -9 would lose acknowledged announcements. But a stream keeps the setting that it was
// opened with, so streams are opened one at a time, and the setting is off while it is such a one's turn.
// Were the server to stop telling of its steps, every stream would be synced: slower, and safe.
type syncSwitch struct {
	options *server.Options
	turn    sync.Mutex
	// restoring holds, by stream, the function that ends its turn.
	restoring sync.Map
}

// open waits for a stream's turn, and returns the function that ends it.
func (s *syncSwitch) open(stream string) (done func()) {
	s.turn.Lock()
	if !strings.HasPrefix(stream, wire.StreamLog) && stream != LeaseStream {
		return s.turn.Unlock
	}
	s.options.SyncAlways = false
	return func() {
		s.options.SyncAlways = true
		s.turn.Unlock()
	}
}

// follow is given each line that the server logs, on the goroutine that does the work.
func (s *syncSwitch) follow(format string, args []any) {
	switch {
	case strings.HasPrefix(format, "  Starting restore for stream"):
		stream, _ := args[1].(string)
		s.restoring.Store(stream, s.open(stream))
	case strings.HasPrefix(format, "  Restored %s messages for stream"):
		s.finish(args[2])
	case strings.HasPrefix(format, "  Error recreating stream"):
		s.finish(args[0])
	}
}

func (s *syncSwitch) finish(stream any) {
	if done, ok := s.restoring.LoadAndDelete(stream); ok {
		done.(func())()
	}
}
