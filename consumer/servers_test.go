package consumer_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestABacklogDrainsWithinTheServersLimits(t *testing.T) {
	j := newJournal(t, func(o *server.Options) {
		o.JetStreamLimits = server.JSLimitOpts{MaxRequestBatch: 7, MaxAckPending: 20}
	})
	bodies := numbered(300)
	bodies[100] = strings.Repeat("x", 1_000_000)
	j.publish(bodies...)
	j.start()
	j.holds(bodies...)
}

func TestALargeMessageAtThePositionLeavesALeafsLinkAlone(t *testing.T) {
	t.Parallel()
	hub, leaf := testenv.StartLeaf(t, "hub")
	j := newJournalOn(t, leaf.URL, "hub")
	link := testenv.LeafLink(t, hub)
	large := strings.Repeat("x", 900_000)
	j.start()
	j.publish(large)
	j.holds(large)
	j.stop()
	j.publish(large)
	j.failApply.Store(true)
	j.start()
	j.awaitFault("apply")
	require.EqualValues(t, 1, j.consumer.Status(t.Context()).Backlog)
	j.failApply.Store(false)
	j.holds(large, large)
	require.Equal(t, link, testenv.LeafLink(t, hub))
}

func TestTheBacklogsAgeIsThatOfItsOldestMessage(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("settled")
	j.holds("settled")
	j.failPrepare.Store(true)
	before := time.Now()
	j.publish("old")
	j.awaitFault("prepare")
	const age = 100 * time.Millisecond
	time.Sleep(age)
	j.publish("new")
	got := j.consumer.Status(t.Context()).BacklogAgeMs
	require.GreaterOrEqual(t, got, age.Milliseconds())
	require.LessOrEqual(t, got, time.Since(before).Milliseconds())
}

func TestAnErrorThatEndsEverySessionIsReportedUntilItPasses(t *testing.T) {
	j := newJournal(t)
	j.refusePulls.Store(true)
	j.start()
	const refusal = "exceeded maxrequestexpires"
	require.Eventually(t, func() bool {
		err := j.consumer.Err()
		return err != nil && strings.Contains(strings.ToLower(err.Error()), refusal)
	}, testenv.Patience, time.Millisecond)
	require.Never(t, func() bool { return j.consumer.Err() == nil }, 600*time.Millisecond, time.Millisecond)
	j.refusePulls.Store(false)
	j.publish("a")
	j.holds("a")
}

// unverifiable are the streams that hold no message at the stored position to compare with.
var unverifiable = map[string]func(*journal) (held []string){
	"unused": func(j *journal) []string {
		j.holds()
		return nil
	},
	"purged": func(j *journal) []string {
		j.publish("a")
		j.holds("a")
		require.NoError(j.t, j.stream().Purge(j.t.Context()))
		return []string{"a"}
	},
}

func TestOnlyAStreamThatWasMadeAnewCountsAsRecreated(t *testing.T) {
	for name, prepare := range unverifiable {
		t.Run(name, func(t *testing.T) {
			j := newJournal(t)
			j.start()
			want := append(prepare(j), "b")
			j.stop()
			// To the worker this is the same as a server that has moved the time.
			require.NoError(t, j.db.Update(func(tx *bolt.Tx) error {
				p, _ := store.ReadPosition(tx)
				p.StreamCreated--
				return store.WritePosition(tx, p)
			}))
			j.publish("b")
			j.start()
			require.Zero(t, j.holds(want...).Recreated)
			j.stop()
			j.recreateStream()
			j.start()
			require.EqualValues(t, 1, j.holds(want...).Recreated)
		})
	}
}

// RPDAG_TEST_NATS may name a nats-server to run in place of the built-in one, such as 2.10 or 2.11.
func TestAnEditBetweenRestartsIsNoRecreation(t *testing.T) {
	for name, prepare := range unverifiable {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, restart := startNamedNATS(t)
			j := newJournalOn(t, url, "")
			j.start()
			want := append(prepare(j), "b")
			j.stop()
			restart()
			edited := streamConfig
			edited.MaxAge = time.Hour
			testenv.Eventually(t, func() error {
				_, err := j.js.UpdateStream(t.Context(), edited)
				return err
			})
			restart()
			j.publish("b")
			j.start()
			require.Zero(t, j.holds(want...).Recreated)
		})
	}
}

func startNamedNATS(t *testing.T) (url string, restart func()) {
	program := os.Getenv("RPDAG_TEST_NATS")
	if program == "" {
		broker := testenv.StartNATS(t)
		return broker.URL, broker.Restart
	}
	addr, dir := testenv.FreeAddr(t), t.TempDir()
	host, port, _ := net.SplitHostPort(addr)
	var process *testenv.Process
	start := func() {
		process = testenv.Start(t, exec.Command(program, "--jetstream", "--store_dir", dir, "--addr", host, "--port", port))
		ready := func() bool { return strings.Contains(process.Output(), "Server is ready") }
		require.Eventually(t, ready, testenv.Patience, time.Millisecond)
	}
	start()
	return "nats://" + addr, func() {
		process.Signal(syscall.SIGTERM)
		process.Wait(t)
		start()
	}
}

func (s watchedStream) CreateOrUpdateConsumer(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	if s.journal.refusePulls.Load() {
		config.MaxRequestExpires = time.Second
	}
	created, err := s.Stream.CreateOrUpdateConsumer(ctx, config)
	const longestElection = 10 * time.Second
	if deadline, _ := ctx.Deadline(); s.journal.unlucky.Load() && time.Until(deadline) < longestElection {
		return nil, context.DeadlineExceeded
	}
	return created, err
}

func (s watchedStream) CachedInfo() *jetstream.StreamInfo {
	info := *s.Stream.CachedInfo()
	if s.journal.unlucky.Load() {
		info.Config.Replicas = 3
	}
	return &info
}

func TestASessionOpensThoughEachNewConsumerNeedsAnElection(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("a")
	j.holds("a")
	j.stop()
	j.publish("b")
	j.unlucky.Store(true)
	j.start()
	j.holds("a", "b")
}
