package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// heapFloor is how far the heap may grow before a collection, however little of it is live. Each
// collection delays a message or two by milliseconds, and a small heap would have several a second.
const heapFloor = 80 << 20

// collectSeldom applies heapFloor for the life of the process, unless GOGC is set.
func collectSeldom() {
	if os.Getenv("GOGC") == "" {
		afterEachCollection(struct{}{})
	}
}

// afterEachCollection sets the target for the next collection, and has itself called after that one.
func afterEachCollection(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	const smallestHeap = 8 << 20
	debug.SetGCPercent(max(100, int(100*heapFloor/max(live[0].Value.Uint64(), smallestHeap))-100))
	runtime.AddCleanup(new(*int), afterEachCollection, struct{}{})
}
