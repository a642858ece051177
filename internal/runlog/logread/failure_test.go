package logread

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func failedRun(id, message string) written {
	return entryOf(id, wire.RunSeq, `{"status":"failed","endedAt":50,"error":%q}`, message)
}

func endedNode(id string, seq int, name, state string, endedAt int, message string) written {
	return entryOf(id, seq, `{"node":%q,"state":%q,"endedAt":%d,"error":%q}`, name, state, endedAt, message)
}

func TestTheFailureIsTheNodeThatExplainsIt(t *testing.T) {
	long := strings.Repeat("at frame\n", 1000)
	for name, c := range map[string]struct {
		entries []written
		want    string
	}{
		"not the clean-up after it": {[]written{
			failedRun("a", "charge: card declined"),
			endedNode("a", 1, "charge", wire.Failed, 20, "card declined"), endedNode("a", 2, "undo", wire.Failed, 10, "no lock"),
		}, `{"executionId":"a","seq":1,"node":"charge","error":"card declined"}`},
		"an error that holds the run's": {[]written{
			failedRun("a", "declined"),
			endedNode("a", 1, "probe", wire.Failed, 1, ""), endedNode("a", 2, "charge", wire.Failed, 2, "card declined, code 5"),
		}, `{"executionId":"a","seq":2,"node":"charge","error":"card declined, code 5"}`},
		"the last of the attempts that match": {[]written{
			failedRun("a", "timeout"),
			endedNode("a", 1, "call", wire.Failed, 1, "timeout"), endedNode("a", 2, "call", wire.Failed, 2, "timeout"),
		}, `{"executionId":"a","seq":2,"node":"call","error":"timeout"}`},
		"of parallel nodes the first to end": {[]written{
			failedRun("a", "the group failed"), endedNode("a", 1, "w", wire.Cancelled, 1, "the group failed"),
			endedNode("a", 2, "x", wire.Failed, 9, "context canceled"), endedNode("a", 3, "y", wire.Failed, 5, "disk full"),
			endedNode("a", 4, "z", wire.Failed, 9, "context canceled"),
		}, `{"executionId":"a","seq":3,"node":"y","error":"disk full"}`},
		"not an attempt that was made good": {[]written{
			failedRun("a", "timeout"), endedNode("a", 1, "call", wire.Failed, 1, "timeout"), endedNode("a", 2, "call", wire.Done, 2, ""),
		}, `{"executionId":"a","error":"timeout"}`},
		"one that failed after its namesake was done": {[]written{
			failedRun("a", ""), endedNode("a", 0, "call", wire.Done, 1, ""), endedNode("a", 1, "call", wire.Failed, 2, ""),
		}, `{"executionId":"a","seq":1,"node":"call","error":""}`},
		"the node that was still open": {[]written{
			failedRun("a", "killed"), endedNode("a", 1, "x", wire.Done, 1, ""), entryOf("a", 2, `{"node":"y","state":"running"}`),
		}, `{"executionId":"a","seq":2,"node":"y","error":"killed","open":true}`},
		"below a node that never closed": {[]written{
			failedRun("a", "ship: no van"), entryOf("a", 1, `{"node":"ship","kind":"sub","state":"running"}`),
			endedNode("a", 2, "undo", wire.Failed, 1, "no lock"),
			entryOf("b", wire.RunSeq, `{"status":"failed","error":"no van","parentExecutionId":"a","parentSeq":1}`),
			endedNode("b", 1, "book", wire.Failed, 2, "no van"), endedNode("b", 2, "undo", wire.Failed, 1, "no lock"),
		}, `{"executionId":"b","seq":1,"node":"book","error":"no van"}`},
		"a child without an error has that of its node": {[]written{
			failedRun("a", "x"), entryOf("a", 1, `{"state":"failed","error":"ship: no van","childExecutionId":"b"}`), failedRun("b", ""),
			endedNode("b", 1, "quote", wire.Failed, 1, "slow"), endedNode("b", 2, "book", wire.Failed, 2, "no van"),
		}, `{"executionId":"b","seq":2,"node":"book","error":"no van"}`},
		"a child without nodes": {[]written{
			failedRun("a", "x"), entryOf("a", 1, `{"node":"ship","state":"failed","childExecutionId":"b"}`), failedRun("b", "no van"),
		}, `{"executionId":"a","seq":1,"node":"ship","error":"no van"}`},
		"a match beyond what a reply shows": {[]written{
			failedRun("a", long+"caused by: no van"),
			endedNode("a", 1, "quote", wire.Failed, 1, "slow"), endedNode("a", 2, "book", wire.Failed, 2, "no van"),
		}, `{"executionId":"a","seq":2,"node":"book","error":"no van"}`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.put(c.entries...)
			failure := f.tree(wire.TreeRequest{ID: "a", Limit: 1}).Failure
			encoded, err := wire.Encode(failure)
			require.NoError(t, err)
			require.Equal(t, c.want, string(encoded))
			var decoded wire.TreeFailure
			require.NoError(t, json.Unmarshal(encoded, &decoded))
			require.Equal(t, *failure, decoded)
		})
	}
}
