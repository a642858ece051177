package integration

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// noisyEntry is a closed entry that compresses no better than random text does.
func noisyEntry(size int) string {
	frame := paddedEntry(size)
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return frame[:32] + base64.StdEncoding.EncodeToString(noise)[:size-64] + frame[size-32:]
}

func TestLimitsTheLargestMessageFitsTheHeap(t *testing.T) {
	t.Parallel()
	const values, heapLimit = 64, 400e6
	program := rig.UninstrumentedBinary(t)
	for name, fill := range map[string]func(int) string{"compressible": paddedEntry, "incompressible": noisyEntry} {
		t.Run(name, func(t *testing.T) {
			r, value := rig.New(t), fill(wire.MaxEntrySize)
			r.Program = program
			r.Start()
			keys := r.Set(rig.NodeEntry("large", 0, value))
			for seq := 1; seq < values; seq++ {
				keys = append(keys, rig.NodeEntry("large", seq, "").Key)
				require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().Copy().Source(keys[0]).Destination(keys[seq]).Build()).Error())
			}
			valkeyPeak := r.ValkeyInfo("memory", "used_memory_peak")
			stopWatching := rig.WatchMemory(t, r.Worker.PID())
			r.Publish(wire.SubjectLogCommit, rig.SortedJSON(wire.Announcement{Keys: keys}))
			r.Poll(50*time.Millisecond, func() bool { return r.Cached() == 0 })

			// The heap's address space never shrinks, so it bounds every peak.
			resident, heap := stopWatching(), r.Metric("go_memstats_heap_sys_bytes")
			t.Logf("heap at most %.0f MB, resident at most %d MB", heap/1e6, resident/1e6)
			require.Less(t, heap, heapLimit)
			require.Less(t, resident, int64(heapLimit))
			require.Less(t, r.ValkeyInfo("memory", "used_memory_peak")-valkeyPeak, float64(8*wire.MaxEntrySize), "Valkey copied the values")
			require.EqualValues(t, values*wire.MaxEntrySize, r.Metric("rpdag_log_live_bytes"))
			require.True(t, value == storedBytes(r, keys[values-1]), "the last entry differs")
		})
	}
}

func TestLimitsAnOversizedEntryIsRefusedUnread(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	keys := r.Set(rig.NodeEntry("a", 1, paddedEntry(4*wire.MaxEntrySize)), rig.NodeEntry("a", 2, paddedEntry(100)))
	outcome := r.Announce(keys...)
	require.Equal(t, []wire.Failure{{Key: keys[0], Reason: wire.ReasonTooLarge}}, outcome.Failed)
	require.Equal(t, 1, outcome.Committed)
	require.Less(t, r.ValkeyInfo("stats", "total_net_output_bytes"), float64(wire.MaxEntrySize))
}

// A limitCase is a request that holds n of something, of which it may hold limit.
type limitCase struct {
	name, route string
	limit       int
	body        func(n int) string
	// refusal is a part of the answer to one more.
	refusal string
}

func limitCases() []limitCase {
	text := func(format string) func(int) string {
		return func(n int) string { return fmt.Sprintf(format, strings.Repeat("a", n)) }
	}
	number := func(format string) func(int) string { return func(n int) string { return fmt.Sprintf(format, n) } }
	list := func(format, item string) func(int) string {
		return func(n int) string {
			items := make([]string, n)
			for i := range items {
				items[i] = fmt.Sprintf(item, i)
			}
			return fmt.Sprintf(format, strings.Join(items, ","))
		}
	}
	const trigger, records = `"name":"n","script":"s"`, `{"bundle":"b","dictionary":"d","changes":[`
	return []limitCase{
		{"requestId", "deleteTrigger", 128, text(`{"id":"t","requestId":%q}`), "requestId"},
		{"execution id", "commitLog", 512, text(`{"keys":["dag:log:%s:exec"]}`), wire.ReasonBadKey},
		{"seq", "commitLog", 999_999, number(`{"keys":["dag:log:a:n:%d"]}`), wire.ReasonBadKey},
		{"page", "listExecutions", 1000, number(`{"limit":%d}`), "limit"},
		{"search", "listExecutions", 4 << 10, text(`{"search":%q}`), "search"},
		{"filter conditions", "listExecutions", 50, list(`{"filter":{"OR":[%s]}}`, `{"startedAt":{"eq":%d}}`), "50"},
		{"filter depth", "listExecutions", 5, func(n int) string {
			return `{"filter":` + strings.Repeat(`{"NOT":`, n) + `{"id":{"eq":"a"}}` + strings.Repeat("}", n+1)
		}, "5"},
		{"trigger id", "createTrigger", 512, text(`{` + trigger + `,"topic":"t","id":%q}`), "512"},
		{"topic", "createTrigger", 1024, text(`{` + trigger + `,"topic":%q}`), "topic"},
		{"actor", "createTrigger", 1 << 10, text(`{` + trigger + `,"topic":"t","actor":%q}`), "actor"},
		{"reason", "createTrigger", 16 << 10, text(`{` + trigger + `,"topic":"t","reason":%q}`), "reason"},
		{"trigger set, in 256 KiB", "createTrigger", 1, func(n int) string {
			return text(`{` + trigger + `,"topic":"t","params":{"a":%q}}`)(n * 256 << 10)
		}, string(wire.TooLarge)},
		{"dictionary name", "defineDictionary", 128, text(`{"bundle":"b","name":%q}`), "128"},
		{"locales", "defineDictionary", 100, list(`{"bundle":"b","name":"d","locales":[%s]}`, `"en-x-%d"`), "100"},
		{"record key", "changeRecords", 512, text(records + `{"key":%q,"data":{}}]}`), "512"},
		{"record depth", "changeRecords", 64, func(n int) string {
			return records + `{"key":"k","data":` + strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) + "}]}"
		}, "64"},
		{"message, in million bytes", "commitLog", 1, func(n int) string { return text(`{"keys":[],"pad":%q}`)(n * 1e6) }, string(wire.TooLarge)},
		{"HTTP body", "listExecutions", 8 << 20, func(n int) string { return "{}" + strings.Repeat(" ", n-2) }, string(wire.TooLarge)},
	}
}

func TestLimitsHoldExactlyAndRefuseByName(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	// An announced key is missing from Valkey here, which is no refusal of the key.
	refusalOf := func(c limitCase, n int) string {
		reply := r.PostAPI(c.route, c.body(n))
		require.Less(t, reply.Status, http.StatusInternalServerError, reply.Body)
		require.NotEqual(t, http.StatusAccepted, reply.Status, reply.Body)
		return strings.Trim(gjson.Get(reply.Body, `[error,failed.#(reason!="missing").reason]`).Raw, "[]")
	}
	for _, c := range limitCases() {
		require.Empty(t, refusalOf(c, c.limit), c.name)
		require.Contains(t, refusalOf(c, c.limit+1), c.refusal, c.name)
	}
	r.Commit(rig.DoneRun("afterwards"))
}
