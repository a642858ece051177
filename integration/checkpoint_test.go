package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const (
	noteCount = 50
	// smallBound makes a checkpoint due at every sixth edition of the notes.
	smallBound = 600_000
)

// notes is a dictionary of 50 KB whose records all change with each edition.
type notes struct {
	rig.DictRig
	edition, padding int
}

func defineNotes(r *rig.Rig) *notes {
	n := &notes{DictRig: rig.DictRig{Rig: r}, padding: 1000}
	n.Define(`"name":"notes","projection":true,"locales":["en"]`)
	return n
}

func (n *notes) publishEdition() {
	n.edition++
	changes := make([]string, noteCount)
	for i := range changes {
		changes[i] = rig.DictPut(fmt.Sprint(i), fmt.Sprintf(`{"edition":%d,"text":%q}`, n.edition, strings.Repeat("n", n.padding)))
	}
	n.Publish(wire.ChangeRecords.Subject, `{"bundle":"space",`+rig.DictChanges("notes", changes...)+`}`)
}

func (n *notes) stream() wire.StreamStatus {
	for _, s := range rig.Ask(n.Rig, wire.GetStatus, wire.Empty{}).Streams {
		if s.Name == wire.StreamDict {
			return s
		}
	}
	return wire.StreamStatus{}
}

func (n *notes) await(wanted func(wire.StreamStatus) bool) {
	n.T.Helper()
	testenv.Eventually(n.T, func() error {
		if s := n.stream(); s.Backlog > 0 || !wanted(s) {
			return fmt.Errorf("%+v, %+v", s, s.Checkpoint)
		}
		return nil
	})
}

func (n *notes) awaitTrimmed() {
	n.await(func(s wire.StreamStatus) bool { return s.Checkpoint != nil && s.Messages < s.Sequence })
}

// requireRebuilt starts a worker with nothing but NATS to go by.
func (n *notes) requireRebuilt() {
	n.T.Helper()
	require.NoError(n.T, os.RemoveAll(n.Data))
	require.NoError(n.T, n.KV.Do(n.Ctx(), n.KV.B().Flushall().Build()).Error())
	n.Launch("--adopt")
	n.AwaitReadyz()
	n.AwaitDrained()
	n.Settle()
	n.RequireClean("notes", noteCount)
	require.Contains(n.T, n.Read("notes:en:7"), fmt.Sprintf(`"edition":%d,`, n.edition))
	require.Zero(n.T, n.stream().Trimmed)
}

func boundDictStream(r *rig.Rig) {
	small := bus.DictStream()
	small.MaxBytes = smallBound
	rig.Surely(r.JS.CreateStream(r.Ctx(), small))
}

func TestCheckpointKeepsTheStreamSmallWithTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	r, denied := newLeastRig(t, exampleUsers)
	r.Launch()
	r.AwaitReadyz()
	n := defineNotes(r)
	n.padding = 18_000
	for range 20 {
		n.publishEdition()
	}
	n.awaitTrimmed()
	require.Less(t, n.stream().Bytes, uint64(16<<20))
	require.Regexp(t, `DAG_DICT .* [KM]iB *\n +checkpoint +\d+ +[\d.]+ [KM]iB`, r.MustCLI("status"))
	r.Stop()
	n.requireRebuilt()
	require.Empty(t, denied.String())
}

func TestCheckpointIsDoneWithoutUnderTheFirstReleasesPermissions(t *testing.T) {
	t.Parallel()
	r, _ := newLeastRig(t, "testdata/nats-users-first-release.conf")
	admin := *r
	admin.Connect(nats.UserInfo("worker", "worker"), nats.CustomInboxPrefix("_INBOX.rp-dag"))
	boundDictStream(&admin)
	r.Launch()
	r.AwaitReadyz()
	n := defineNotes(r)
	for range 7 {
		n.publishEdition()
	}
	n.await(func(s wire.StreamStatus) bool { return s.Checkpoint != nil })
	require.Contains(t, r.MustCLI("status"), "Permissions Violation")
	n.publishEdition()
	n.publishEdition()
	require.Contains(t, r.CLI("status").Stdout, "DAG_DICT holds")
	r.Stop()
	n.requireRebuilt()
}

func TestCheckpointLeavesEnoughWhereverTheWorkerIsKilled(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t, testenv.Hosted(t)).URL)
	boundDictStream(r)
	r.Start()
	n := defineNotes(r)
	for _, step := range []string{"after-chunk", "before-commit", "after-commit", "before-trim"} {
		r.Stop()
		for range 6 {
			n.publishEdition()
		}
		r.Env = []string{"RPDAG_FAILPOINT=checkpoint/" + step + "@1"}
		r.Launch()
		require.Equal(t, -1, r.Worker.Wait(t), step)
		r.Env = nil
		n.requireRebuilt()
		n.await(func(s wire.StreamStatus) bool { return s.Bytes < smallBound/2 })
	}

	r.Stop()
	require.NoError(t, os.RemoveAll(r.Data))
	r.Env = []string{"RPDAG_FAILPOINT=checkpoint/before-swap@1"}
	r.Launch("--adopt")
	require.Equal(t, -1, r.Worker.Wait(t))
	r.Env = nil
	r.Start("--adopt")
	r.AwaitDrained()
	n.Settle()
	n.RequireClean("notes", noteCount)
}
