package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var journalBucket = []byte("journal")

// A journal is a feed that appends each message to a list, so that a loss, a repeat or a swap shows.
type journal struct {
	t        *testing.T
	server   *testenv.NATS
	nc       *nats.Conn
	js       jetstream.JetStream
	db       *store.DB
	consumer *consumer.Consumer
	stop     func()

	domain, dir string

	failPrepare, failApply, failAfter atomic.Bool
	transactions, repeats             atomic.Int64
	// holdReset stops the consumer once it has compared its position with the stream, and held says so.
	holdReset, held atomic.Bool
	// refusePulls gives the JetStream consumer a limit that every pull exceeds.
	refusePulls atomic.Bool
	// unlucky makes the stream behave as in a cluster that gives each new consumer to a server that it has lost.
	unlucky atomic.Bool
}

type watchedStream struct {
	jetstream.Stream
	journal *journal
}

func (s watchedStream) DeleteConsumer(ctx context.Context, name string) error {
	for s.journal.holdReset.Load() && retry.Pause(ctx, time.Millisecond) == nil {
		s.journal.held.Store(true)
	}
	err := s.Stream.DeleteConsumer(ctx, name)
	if err == nil && s.journal.unlucky.Load() {
		return context.DeadlineExceeded
	}
	return err
}

var streamConfig = jetstream.StreamConfig{Name: "DAG_TEST", Subjects: []string{"test"}}

func newJournal(t *testing.T, changes ...func(*server.Options)) *journal {
	t.Parallel()
	broker := testenv.StartNATS(t, changes...)
	j := newJournalOn(t, broker.URL, "")
	j.server = broker
	return j
}

func newJournalOn(t *testing.T, url, domain string) *journal {
	j := &journal{t: t, nc: testenv.Connect(t, url), domain: domain, dir: t.TempDir()}
	var err error
	j.js, err = bus.NewJetStream(j.nc, domain)
	require.NoError(t, err)
	_, err = j.js.CreateStream(t.Context(), streamConfig)
	require.NoError(t, err)
	j.db, err = store.Open(j.dir, store.Format{Name: "test", Version: 1, Buckets: [][]byte{journalBucket}})
	require.NoError(t, err)
	t.Cleanup(func() {
		j.stop()
		require.NoError(t, j.db.Close())
	})
	return j
}

func (j *journal) start() {
	j.consumer = consumer.New(consumer.Config{
		Stream: streamConfig.Name, Conn: j.nc, Store: j.db, GroupBytes: 64 << 10, RememberOutcomes: true, RepeatUnsettled: true,
		Domain: j.domain, Dir: j.dir,
		EnsureStream: func(ctx context.Context) (jetstream.Stream, error) {
			stream, err := j.js.Stream(ctx, streamConfig.Name)
			return watchedStream{stream, j}, err
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error { return j.consumer.Run(ctx, j) })
	j.stop = func() {
		cancel()
		require.NoError(j.t, running.Wait())
	}
}

func faultIf(flag *atomic.Bool, name string) error {
	if flag.Load() {
		return errors.New(name + " is broken")
	}
	return nil
}

func panicAt(step string, messages ...*consumer.Message) {
	for _, m := range messages {
		if string(m.Data) == "panic in "+step {
			panic(step + " is broken")
		}
	}
}

func (j *journal) Prepare(_ context.Context, group []*consumer.Message, emit func(consumer.Batch) error) error {
	if err := faultIf(&j.failPrepare, "prepare"); err != nil {
		return err
	}
	panicAt("prepare", group...)
	return emit(consumer.Batch{
		Completes: len(group),
		Apply:     j.apply,
		After: func(context.Context) error {
			panicAt("after", group...)
			return faultIf(&j.failAfter, "after")
		},
	})
}

func (j *journal) apply(tx *consumer.Tx) error {
	j.transactions.Add(1)
	bucket := tx.Bucket(journalBucket)
	return errors.Join(tx.Each(func(_ int, m *consumer.Message) (any, error) {
		panicAt("apply", m)
		switch {
		case m.Repeat:
			j.repeats.Add(1)
			assert.True(j.t, j.consumer.Repeating() || j.consumer.Err() != nil)
			return nil, nil
		case len(m.Data) == 0, strings.Contains(string(m.Data), "poison"):
			return nil, wire.Errorf(wire.BadRequest, "poison")
		}
		n, _ := bucket.NextSequence()
		return n, bucket.Put(store.Uint64Key(n), m.Data)
	}), faultIf(&j.failApply, "apply"))
}

func (j *journal) publish(bodies ...string) {
	for _, body := range bodies {
		testenv.Eventually(j.t, func() error {
			_, err := j.js.Publish(j.t.Context(), "test", []byte(body))
			return err
		})
	}
}

// holds waits until nothing is left to do, and compares the list.
func (j *journal) holds(want ...string) wire.StreamStatus {
	j.t.Helper()
	var status wire.StreamStatus
	testenv.Eventually(j.t, func() error {
		var got []string
		err := j.db.View(func(tx *bolt.Tx) error {
			return tx.Bucket(journalBucket).ForEach(func(_, body []byte) error {
				got = append(got, string(body))
				return nil
			})
		})
		if status = j.consumer.Status(j.t.Context()); status.Backlog > 0 || status.Error != "" || !slices.Equal(got, want) {
			return fmt.Errorf("holds %q, %+v", got, status)
		}
		return err
	})
	return status
}

func (j *journal) stream() jetstream.Stream {
	stream, err := j.js.Stream(j.t.Context(), streamConfig.Name)
	require.NoError(j.t, err)
	return stream
}

func (j *journal) recreateStream() {
	require.NoError(j.t, j.js.DeleteStream(j.t.Context(), streamConfig.Name))
	_, err := j.js.CreateStream(j.t.Context(), streamConfig)
	require.NoError(j.t, err)
}

func (j *journal) awaitFault(name string) {
	testenv.Eventually(j.t, func() error {
		if err := j.consumer.Err(); err == nil || !strings.Contains(err.Error(), name+" is broken") {
			return fmt.Errorf("the fault is %w", err)
		}
		return nil
	})
}

func TestABacklogIsAppliedInOrderAndInGroups(t *testing.T) {
	j := newJournal(t)
	var want []string
	for i := range 3000 {
		want = append(want, fmt.Sprint(i))
	}
	j.publish(want...)
	j.start()
	testenv.Receive(t, j.consumer.CaughtUp())
	position, err := j.db.Position()
	require.NoError(t, err)
	require.EqualValues(t, 3000, position.Sequence)
	j.holds(want...)
	require.Less(t, j.transactions.Load(), int64(1000))
}

func TestARefusalIsListedAndARepeatedRequestGetsItsFirstOutcome(t *testing.T) {
	j := newJournal(t)
	results, err := j.nc.SubscribeSync(wire.ResultPrefix + ">")
	require.NoError(t, err)
	j.publish(`{"requestId":"a"}`, `{"requestId":"b","poison":1}`, `{"requestId":"a","again":1}`, `{"requestId":"x.y"}`, `{"requestId":"c"}`)
	j.start()
	for _, want := range []string{`a 1`, `b {"ok":false,"error":{"code":"bad_request","message":"poison"}}`, `a 1`, `c 2`} {
		msg, err := results.NextMsg(testenv.Patience)
		require.NoError(t, err)
		require.Equal(t, wire.ResultPrefix+want, msg.Subject+" "+string(msg.Data))
	}
	require.EqualValues(t, 2, j.holds(`{"requestId":"a"}`, `{"requestId":"c"}`).Rejected)
	rejects, _, err := j.db.Rejects(10)
	require.NoError(t, err)
	require.Equal(t, []uint64{4, 2}, []uint64{rejects[0].Sequence, rejects[1].Sequence})
	require.Contains(t, rejects[0].Reason, "requestId")
}

func TestAPassingFaultIsRetriedAndNeverAcknowledged(t *testing.T) {
	j := newJournal(t)
	j.start()
	var want []string
	for name, fault := range map[string]*atomic.Bool{"prepare": &j.failPrepare, "apply": &j.failApply, "after": &j.failAfter} {
		fault.Store(true)
		j.publish(name+"1", name+"2")
		j.awaitFault(name)
		if pull, err := j.stream().Consumer(t.Context(), consumer.Name); err == nil {
			require.LessOrEqual(t, pull.CachedInfo().AckFloor.Stream, uint64(len(want)))
		}
		require.EqualValues(t, 2, j.consumer.Status(t.Context()).Backlog)
		fault.Store(false)
		want = append(want, name+"1", name+"2")
		j.holds(want...)
	}
}

func TestOnlyAnUnfinishedAfterCommitStepIsRepeated(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("settled")
	j.holds("settled")
	j.failAfter.Store(true)
	j.publish("unsettled")
	j.awaitFault("after")
	j.stop()
	j.failAfter.Store(false)
	for range 2 {
		j.start()
		j.holds("settled", "unsettled")
		require.False(t, j.consumer.Repeating())
		j.stop()
	}
	require.EqualValues(t, 1, j.repeats.Load())
	j.start()
}

func TestADeletedConsumerIsMadeAgain(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("a")
	j.holds("a")
	require.NoError(t, j.stream().DeleteConsumer(t.Context(), consumer.Name))
	j.publish("b")
	j.holds("a", "b")
}

func TestATrimmedStreamIsCounted(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("a")
	j.holds("a")
	j.stop()
	j.publish("b", "c", "d", "e", "f")
	require.NoError(t, j.stream().Purge(t.Context(), jetstream.WithPurgeSequence(4)))
	require.NoError(t, j.stream().DeleteMsg(t.Context(), 5))
	j.start()
	status := j.holds("a", "d", "f")
	require.Equal(t, [3]uint64{3, 0, 0}, [3]uint64{status.Trimmed, status.Rewound, status.Recreated})
}

func TestARecreatedStreamIsReadFromItsStart(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("a", "b")
	j.holds("a", "b")
	j.recreateStream()
	j.publish("c", "d", "e")
	status := j.holds("a", "b", "c", "d", "e")
	require.Equal(t, [3]uint64{0, 0, 1}, [3]uint64{status.Trimmed, status.Rewound, status.Recreated})
}

func TestAStreamThatIsRecreatedWhileItsConsumerIsMadeIsReadFromItsStart(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("a", "b")
	j.holds("a", "b")
	j.stop()
	j.holdReset.Store(true)
	j.start()
	require.Eventually(t, j.held.Load, testenv.Patience, time.Millisecond)
	j.recreateStream()
	j.publish("c", "d", "e")
	j.holdReset.Store(false)
	j.holds("a", "b", "c", "d", "e")
}

func TestAMessageThatLooksLikeTheServersOwnCostsOnlyItself(t *testing.T) {
	j := newJournal(t)
	j.start()
	var want []string
	for _, statuses := range [][]string{{"done"}, {"100", "404", "409"}, {"408"}} {
		for _, status := range statuses {
			_, err := j.js.PublishMsg(t.Context(), &nats.Msg{Subject: "test", Header: nats.Header{"Status": {status}}})
			require.NoError(t, err)
		}
		j.publish(statuses[0])
		want = append(want, statuses[0])
	}
	_, err := j.js.PublishMsg(t.Context(), &nats.Msg{Subject: "test", Header: nats.Header{"Status": {"100"}}})
	require.NoError(t, err)
	status := j.holds(want...)
	require.Equal(t, [2]uint64{6, 0}, [2]uint64{status.Rejected, status.Trimmed})
}

func TestAMalformedHeaderDoesNotStopTheNextStart(t *testing.T) {
	j := newJournal(t)
	j.nc.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	j.start()
	// Go's client would mend the line break in this value, as not every client does.
	const header = "NATS/1.0\r\nTrace: one\r\ntwo\r\n\r\n"
	conn, err := net.Dial("tcp", strings.TrimPrefix(j.server.URL, "nats://"))
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nHPUB test %d %d\r\n%sa\r\n", len(header), len(header)+1, header)
	require.NoError(t, err)
	j.holds("a")
	j.stop()
	j.publish("b")
	j.start()
	j.holds("a", "b")
}

func TestARewoundStreamSkipsNothingAndRepeatsNothing(t *testing.T) {
	for _, after := range [][]string{{"x"}, {"x", "y", "z"}} {
		t.Run(fmt.Sprint(len(after), " new"), func(t *testing.T) {
			j := newJournal(t)
			j.publish("a", "b")
			j.server.Stop()
			before := filepath.Join(t.TempDir(), "before")
			require.NoError(t, os.CopyFS(before, os.DirFS(j.server.Dir)))
			j.server.Restart()
			j.start()
			j.publish("c", "d")
			j.holds("a", "b", "c", "d")
			j.stop()

			j.server.Stop()
			require.NoError(t, errors.Join(os.RemoveAll(j.server.Dir), os.Rename(before, j.server.Dir)))
			j.server.Restart()
			j.publish(after...)
			j.start()
			status := j.holds(append([]string{"a", "b", "c", "d"}, after...)...)
			require.Equal(t, [3]uint64{0, 1, 0}, [3]uint64{status.Trimmed, status.Rewound, status.Recreated})
		})
	}
}

func TestARestartOfNATSIsOutlasted(t *testing.T) {
	j := newJournal(t)
	j.start()
	j.publish("a")
	j.holds("a")
	j.server.Restart()
	j.publish("b")
	status := j.holds("a", "b")
	require.Zero(t, status.Rewound+status.Recreated)
}
