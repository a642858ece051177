package checkpoint

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var rowsBucket = []byte("rows")

// A site is a stream, a store that has applied all of it, and their Keeper.
type site struct {
	*Keeper
	t       *testing.T
	bus     *bus.Bus
	db      *store.DB
	unsound atomic.Bool
}

func newSite(t *testing.T, changes ...func(*server.Options)) *site {
	t.Parallel()
	b, err := bus.Open(bus.Config{URL: testenv.StartNATS(t, changes...).URL, Replicas: 1}, zerolog.Nop())
	require.NoError(t, err)
	t.Cleanup(b.Close)
	testenv.Eventually(t, b.Err)
	return siteOn(t, b)
}

// siteOn has an empty store.
func siteOn(t *testing.T, b *bus.Bus) *site {
	s := &site{t: t, bus: b}
	format := store.Format{Name: "test", Version: 2, Buckets: [][]byte{rowsBucket}, Check: func(*bolt.Tx) error {
		if s.unsound.Load() {
			return errors.New("the rows disagree")
		}
		return nil
	}}
	var err error
	s.db, err = store.Open(t.TempDir(), format)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.db.Close()) })
	s.Keeper = New(Config{
		Bus: b, Source: bus.DictStream(), Store: s.db, Log: zerolog.Nop(),
		DataBytes: func(*bolt.Tx) int64 { return 0 }, InStep: func() bool { return true },
	})
	return s
}

func (s *site) stream(declared jetstream.StreamConfig) (stream jetstream.Stream) {
	testenv.Eventually(s.t, func() (err error) {
		stream, err = s.bus.EnsureStream(s.t.Context(), declared)
		return err
	})
	return stream
}

func (s *site) source() jetstream.StreamState { return s.stream(bus.DictStream()).CachedInfo().State }

func (s *site) position() store.Position {
	p, err := s.db.Position()
	require.NoError(s.t, err)
	return p
}

// apply publishes messages, and stores for each a row of about 100 KB that hardly compresses.
func (s *site) apply(count int) {
	for range count {
		s.source()
		_, err := s.bus.JetStream.Publish(s.t.Context(), "dag.dict.records", []byte("{}"))
		require.NoError(s.t, err)
		info, p := s.stream(bus.DictStream()).CachedInfo(), s.position()
		p.StreamCreated, p.Sequence, p.Time = info.Created.UnixNano(), info.State.LastSeq, info.State.LastTime.UnixNano()
		p.Applied++
		value := make([]byte, 100_000)
		_, _ = rand.Read(value)
		require.NoError(s.t, s.db.Update(func(tx *bolt.Tx) error {
			rows := store.BucketOf(tx, rowsBucket)
			n, _ := rows.NextSequence()
			return errors.Join(rows.Put(store.Uint64Key(n), value), store.WritePosition(tx, p))
		}))
	}
}

func (s *site) contents() (all string) {
	require.NoError(s.t, s.db.View(func(tx *bolt.Tx) error {
		rows := store.BucketOf(tx, rowsBucket)
		all = fmt.Sprint(rows.Sequence(), s.position())
		return rows.ForEach(func(key, value []byte) error {
			all += fmt.Sprintf(" %x=%x", key, sha256.Sum256(value))
			return nil
		})
	}))
	return all
}

func (s *site) checkpoint() error {
	taken, err := s.save(s.t.Context())
	if err != nil {
		return err
	}
	return s.trim(s.t.Context(), taken.position)
}

func (s *site) rebuilt() string {
	empty := siteOn(s.t, s.bus)
	id := empty.db.ID()
	require.NoError(s.t, empty.Restore(s.t.Context()))
	require.Equal(s.t, id, empty.db.ID())
	return empty.contents()
}

func TestAStoreThatIsBehindLoadsTheCheckpointAndOneThatIsAheadDoesNot(t *testing.T) {
	s := newSite(t, func(o *server.Options) { o.MaxPayload = 64 << 10 })
	s.apply(3)
	require.NoError(t, s.checkpoint())
	older := siteOn(t, s.bus)
	require.NoError(t, older.Restore(t.Context()))
	s.apply(3)
	require.NoError(t, s.checkpoint())
	require.EqualValues(t, 6, s.source().FirstSeq)
	require.Equal(t, s.contents(), s.rebuilt())
	require.NoError(t, older.Restore(t.Context()))
	require.Equal(t, s.contents(), older.contents())

	s.apply(1)
	ahead := s.contents()
	require.NoError(t, s.Restore(t.Context()))
	require.Equal(t, ahead, s.contents())

	objects, err := s.bus.JetStream.ObjectStore(t.Context(), bucket)
	require.NoError(t, err)
	dump, err := objects.GetBytes(t.Context(), objectName)
	require.NoError(t, err, "the client library reads it as any other object")
	require.Less(t, s.stream(Stream).CachedInfo().State.Bytes, uint64(len(dump)*11/10), "the first one is gone")
}

func TestACheckpointThatFailsLeavesTheLastAndTheStream(t *testing.T) {
	for cause, arrange := range map[string]func(*site){
		"the rows disagree": func(s *site) { s.unsound.Store(true) },
		"maximum bytes exceeded": func(s *site) {
			small := s.stream(Stream).CachedInfo().Config
			small.MaxBytes = 800_000
			_, err := s.bus.JetStream.UpdateStream(s.t.Context(), small)
			require.NoError(s.t, err)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			s := newSite(t)
			s.apply(3)
			require.NoError(t, s.checkpoint())
			want, size := s.contents(), s.stream(Stream).CachedInfo().State.Bytes
			s.apply(3)
			arrange(s)
			require.ErrorContains(t, s.checkpoint(), cause)
			require.EqualValues(t, 3, s.source().FirstSeq)
			require.Equal(t, size, s.stream(Stream).CachedInfo().State.Bytes)
			require.Equal(t, want, s.rebuilt())
		})
	}
}

func TestAnUploadThatWasOvertakenCannotBeCommitted(t *testing.T) {
	s := newSite(t)
	s.apply(1)
	last, err := clearLeftovers(t.Context(), s.bus.JetStream, s.stream(Stream))
	require.NoError(t, err)
	frozen := newUpload(t.Context(), s.bus.JetStream, last)
	_, err = frozen.Write([]byte("a former owner's"))
	require.NoError(t, err)
	_, err = clearLeftovers(t.Context(), s.bus.JetStream, s.stream(Stream))
	require.NoError(t, err)
	_, err = frozen.commit(s.position())
	require.ErrorContains(t, err, "wrong last sequence")
}

func TestAStreamThatWasMadeAnewIsNotTrimmedByAnOldCheckpoint(t *testing.T) {
	s := newSite(t)
	s.apply(3)
	taken, err := s.save(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.bus.JetStream.DeleteStream(t.Context(), bus.DictStream().Name))
	_, err = s.bus.JetStream.CreateStream(t.Context(), bus.DictStream())
	require.NoError(t, err)
	_, err = s.bus.JetStream.Publish(t.Context(), "dag.dict.records", nil)
	require.NoError(t, err)
	require.ErrorIs(t, s.trim(t.Context(), taken.position), errMoved)
	require.EqualValues(t, 1, s.source().Msgs)
	reach, err := s.Position(t.Context())
	require.NoError(t, err)
	require.Zero(t, reach)
}

func (s *site) loseAChunk(ctx context.Context) error {
	bucket := s.stream(Stream)
	return bucket.DeleteMsg(ctx, bucket.CachedInfo().State.FirstSeq)
}

func TestADamagedCheckpointChangesNothingAndSaysWhatToDo(t *testing.T) {
	s := newSite(t)
	s.apply(6)
	require.NoError(t, s.checkpoint())
	require.NoError(t, s.loseAChunk(t.Context()))
	empty := siteOn(t, s.bus)
	before := empty.contents()
	require.ErrorContains(t, empty.Restore(t.Context()), "restore a later backup")
	require.Equal(t, before, empty.contents())
}

func TestAnAuditReplacesWhatNATSHasLost(t *testing.T) {
	for name, lose := range map[string]func(*site, context.Context) error{
		"a chunk":    (*site).loseAChunk,
		"the bucket": func(s *site, ctx context.Context) error { return s.stream(Stream).Purge(ctx) },
		"commands":   func(s *site, ctx context.Context) error { return s.stream(bus.DictStream()).Purge(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			audit := func() { require.NoError(t, s.pass(t.Context(), s.position(), true)) }
			s.apply(3)
			audit()
			require.Nil(t, s.Status(), "the stream alone is enough")
			require.NoError(t, s.checkpoint())
			s.apply(2)
			audit()
			require.EqualValues(t, 3, s.Status().Sequence)
			require.NoError(t, lose(s, t.Context()))
			audit()
			require.Equal(t, s.contents(), s.rebuilt())
		})
	}
}

func TestACheckpointIsDueWhenTheAppliedPartOutweighsTheData(t *testing.T) {
	s := newSite(t)
	const mib = 1 << 20
	for _, c := range []struct {
		stream, applied, data, bound int64
		due                          bool
	}{
		{stream: 15, applied: 15, data: 1},
		{stream: 17, applied: 17, data: 1, due: true},
		{stream: 100, applied: 10, data: 1},
		{stream: 160, applied: 160, data: 150},
		{stream: 200, applied: 200, data: 150, due: true},
		{stream: 3, applied: 3, data: 150, bound: 4, due: true},
	} {
		s.trimAt = 0
		s.config.DataBytes = func(*bolt.Tx) int64 { return c.data * mib }
		info := &jetstream.StreamInfo{Config: jetstream.StreamConfig{MaxBytes: c.bound * mib}}
		info.State = jetstream.StreamState{Msgs: uint64(c.stream), Bytes: uint64(c.stream * mib), FirstSeq: 1, LastSeq: uint64(c.stream)}
		due, err := s.overgrown(info, store.Position{Sequence: uint64(c.applied)})
		require.NoError(t, err)
		require.Equal(t, c.due, due, "%+v", c)
	}
}
