package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// onOwnNATS is a rig without a worker, whose NATS runs inside the test.
func onOwnNATS(t testing.TB, flags ...string) *rig.Rig {
	r := rig.New(t, flags...)
	r.UseNATS(testenv.StartNATS(t).URL)
	return r
}

// awaitAnswer waits until the worker's reply has this status and text.
func awaitAnswer(r *rig.Rig, name, body string, wantStatus int, want string) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if status, reply := r.Answer(name, body); status != wantStatus || !strings.Contains(reply, want) {
			return fmt.Errorf("%s: %d %s", name, status, wire.Clip(reply, 2000))
		}
		return nil
	})
}

// forestTree returns the writes of the i-th of a seeded series of trees, and the partition that it goes to.
// Many runs start in the same millisecond; some are open, have a child, or lack their own entry.
func forestTree(i, partitions int) (partition int, writes []rig.Entry) {
	random := rand.New(rand.NewPCG(uint64(i), 7))
	id, status := rig.ForestRoot(i), rig.PickOne(random, []string{wire.Done, wire.Done, wire.Failed, wire.Running})
	start := rig.ForestEpoch.Add(-time.Duration(random.IntN(200)) * time.Hour).UnixMilli()
	times := fmt.Sprintf(`"startedAt":%d,"endedAt":%d`, start, start+random.Int64N(5000))
	fields := fmt.Sprintf(`"workflow":"wf-%d","labels":{"order":`+"\n"+`"<%d>"},"big":9007199254740993,%s`, random.IntN(7), i, times)
	for seq := range 2 + random.IntN(3) {
		result := fmt.Sprintf(`"result":"step-%d %s",%s`, seq, rig.PickOne(random, rig.WorkloadWords), times)
		writes = append(writes, readsNode(id, seq+1, wire.Running, times), readsNode(id, seq+1, wire.Done, result))
	}
	if child := id + ":child"; random.IntN(3) == 0 {
		link := readsNode(id, 6, status, `"kind":"sub","childExecutionId":"`+child+`"`, times)
		writes = append(writes, link, readsNode(child, 1, status, times),
			readsRun(child, status, fields, fmt.Sprintf(`"parentExecutionId":%q`, id)))
	}
	if random.IntN(20) > 0 {
		writes = append(writes, readsRun(id, status, fields))
	}
	return random.IntN(partitions), writes
}

// plantForest commits the trees from first up to end, each to its partition.
func plantForest(r *rig.Rig, first, end, partitions int) {
	writes := make([][]rig.Entry, partitions)
	for i := first; i < end; i++ {
		partition, tree := forestTree(i, partitions)
		writes[partition] = append(writes[partition], tree...)
	}
	for partition, entries := range writes {
		r.CommitTo(partition, entries...)
	}
}
