package client

import (
	"context"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"
	"go.uber.org/goleak"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestRecorderDropsTheOldestWhileValkeyIsDown(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]RecorderConfig{"entries": {QueueEntries: 3}, "bytes": {QueueBytes: 35_000}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRecorderRig(t)
			r.valkey.Kill()
			var awaitError func(string)
			config.OnError, awaitError = r.recorderErrors()
			rec := r.recorder(config)
			run := rec.Start("wf.js", RunOptions{ID: "r"})
			for range 100 {
				run.Open("n", strings.Repeat("x", 10_000)).Close(nil, nil)
			}
			stats := rec.Stats()
			require.Equal(t, 3, stats.Queued)
			require.InDelta(t, 31_000, stats.QueuedBytes, 1000)
			require.EqualValues(t, 98, stats.Dropped, "each close took the place of its open")
			awaitError("connect to Valkey")
			err := rec.Flush(endedContext())
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorContains(t, err, "connection refused")

			r.valkey.Restart()
			r.flush(rec)
			require.Equal(t, []string{"dag:log:r:n:000098", "dag:log:r:n:000099", "dag:log:r:n:000100"}, r.announced(0))
			require.Equal(t, wire.Done, gjson.Get(r.value("r", 100), "state").Str)
			require.Equal(t, RecorderStats{Written: 3, Dropped: 98}, rec.Stats())
		})
	}
}

func TestRecorderAnnouncesOnlyWhatValkeyTook(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	maxMemory := func(bytes string) {
		require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().ConfigSet().ParameterValue().ParameterValue("maxmemory", bytes).Build()).Error())
	}
	maxMemory("1")
	onError, awaitError := r.recorderErrors()
	rec := r.recorder(RecorderConfig{OnError: onError})
	run := rec.Start("wf.js", RunOptions{})
	awaitError("OOM")
	run.Close(nil)
	require.Empty(t, r.announced(0))

	maxMemory("0")
	r.flush(rec)
	require.Equal(t, wire.Done, gjson.Get(r.value(run.ID(), wire.RunSeq), "status").Str)
	require.Contains(t, r.announced(0), wire.RunKey(run.ID()).String())
	require.Zero(t, rec.Stats().Dropped)
}

func TestRecorderNeverPutsAnOpenOverAClose(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	rec := r.recorder(RecorderConfig{})
	run := rec.Start("wf.js", RunOptions{})
	run.Close(nil)
	r.flush(rec)
	// As when a SET that timed out reaches the server after its successors.
	_, refused, err := rec.lanes[0].set(r.ctx(), []*entry{run.writes.latest})
	require.NoError(t, err)
	require.Empty(t, refused)
	require.Equal(t, wire.Done, gjson.Get(r.value(run.ID(), wire.RunSeq), "status").Str)
}

func TestRecorderAnnouncesUntilTheStreamConfirms(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	onError, awaitError := r.recorderErrors()
	rec := r.recorder(RecorderConfig{Partitions: 2, OnError: onError})
	for i := range 20 {
		rec.Start("wf.js", RunOptions{ID: strconv.Itoa(i)})
	}
	awaitError("announce on dag.log.commit.1")
	// The missing stream does not hold up the other partition.
	testenv.Receive(t, rec.lanes[0].queue.flushed())
	require.Len(t, r.announced(0), int(rec.Stats().Written))
	r.createStream(1)
	r.flush(rec)
	require.Len(t, append(r.announced(0), r.announced(1)...), 20)
}

func TestRecorderOutlastsRestartsOfBothServers(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	onError, awaitError := r.recorderErrors()
	rec := r.recorder(RecorderConfig{OnError: onError})
	run := rec.Start("wf.js", RunOptions{ID: "r"})
	r.flush(rec)
	r.valkey.Kill()
	r.nats.Stop()
	run.Open("n", nil).Close(nil, nil)
	awaitError("write to Valkey")
	r.valkey.Restart()
	r.nats.Restart()
	r.flush(rec)
	require.Equal(t, wire.Done, gjson.Get(r.value("r", 1), "state").Str)
	require.Contains(t, r.announced(0), "dag:log:r:n:000001")
}

func TestRecorderSplitsAnnouncementsToFitAMessage(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t, func(o *server.Options) { o.MaxPayload = 16 << 10 })
	rec := r.recorder(RecorderConfig{})
	run := rec.Start("wf.js", RunOptions{ID: strings.Repeat("i", wire.MaxIDBytes)})
	for range 500 {
		run.Open("n", nil)
	}
	r.flush(rec)
	require.Len(t, r.announced(0), 501)
}

func TestRecorderWritesToACluster(t *testing.T) {
	t.Parallel()
	r := newRecorderRig(t)
	var nodes []valkey.Client
	var addrs, meet []string
	for _, slots := range [][]string{{"0", "8191"}, {"8192", "16383"}} {
		_, busPort, _ := net.SplitHostPort(testenv.FreeAddr(t))
		v := testenv.StartValkey(t, "--cluster-enabled", "yes", "--cluster-port", busPort)
		node, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{v.Addr}, ForceSingleClient: true, DisableCache: true})
		require.NoError(t, err)
		t.Cleanup(node.Close)
		require.NoError(t, node.Do(r.ctx(), node.B().Arbitrary("CLUSTER", "ADDSLOTSRANGE").Args(slots...).Build()).Error())
		if meet != nil {
			require.NoError(t, node.Do(r.ctx(), node.B().Arbitrary("CLUSTER", "MEET").Args(meet...).Build()).Error())
		}
		host, port, _ := net.SplitHostPort(v.Addr)
		nodes, addrs, meet = append(nodes, node), append(addrs, v.Addr), []string{host, port, busPort}
	}
	// The cluster is still forming, which the Recorder has to sit out.
	rec := r.recorder(RecorderConfig{Valkey: valkey.ClientOption{InitAddress: addrs[:1]}})
	run := rec.Start("wf.js", RunOptions{})
	for range 200 {
		run.Open("n", nil).Close(nil, nil)
	}
	r.flush(rec)
	var total int64
	for _, node := range nodes {
		keys, err := node.Do(r.ctx(), node.B().Dbsize().Build()).AsInt64()
		require.NoError(t, err)
		require.Positive(t, keys)
		total += keys
	}
	require.EqualValues(t, 201, total)
}

// Not parallel, so that the only new goroutines are the Recorder's.
func TestRecorderLeavesNoGoroutine(t *testing.T) {
	for name, disturb := range map[string]func(*recorderRig){
		"all up":        nil,
		"Valkey gone":   func(r *recorderRig) { r.valkey.Kill() },
		"Valkey frozen": func(r *recorderRig) { r.valkey.Signal(syscall.SIGSTOP) },
		"NATS gone":     func(r *recorderRig) { r.client.nc.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRecorderRig(t)
			// The rig's own client would start goroutines to ping a frozen server.
			r.kv.Close()
			before := goleak.IgnoreCurrent()
			// The Valkey client's own goroutines leave a frozen server after this timeout.
			rec := r.recorder(RecorderConfig{Valkey: valkey.ClientOption{ConnWriteTimeout: time.Second}})
			run := rec.Start("wf.js", RunOptions{})
			r.flush(rec)
			if disturb == nil {
				run.Close(nil)
				require.NoError(t, rec.Close(r.ctx()))
				require.Equal(t, RecorderStats{Written: 2}, rec.Stats())
			} else {
				disturb(r)
				for range 3000 {
					run.Open("n", nil)
				}
				require.Error(t, rec.Close(endedContext()))
				require.Equal(t, RecorderStats{Written: 1, Dropped: 3000}, rec.Stats())
			}
			inServer := goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server.(*Server).startGoRoutine.func1")
			testenv.Eventually(t, func() error { return goleak.Find(before, inServer) })
		})
	}
}
