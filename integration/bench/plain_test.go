package bench

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// plainWorkerArg makes the test binary the plain worker, so that it has a process as rp-dag does.
const plainWorkerArg = "plain-worker"

// launchPlain starts the baseline in place of the worker, on the same embedded NATS.
func launchPlain(r *rig.Rig) {
	self, err := os.Executable()
	require.NoError(r.T, err)
	r.Worker = testenv.Start(r.T, exec.Command(self, plainWorkerArg, r.Data, strings.TrimPrefix(r.NATSURL, "nats://"), r.Valkey.Addr))
}

// runPlainWorker is the baseline: for each message one MGET, one transaction with bbolt's default
// options and the keys as given, one DEL and one ack. It checks nothing and keeps no summaries.
func runPlainWorker(data, natsAddr, valkeyAddr string) error {
	ctx := context.Background()
	b, err := bus.Open(bus.Config{Listen: natsAddr, Dir: filepath.Join(data, "nats"), Replicas: 1}, zerolog.Nop())
	if err != nil {
		return err
	}
	stream, streamErr := b.EnsureStream(ctx, bus.LogStream(0))
	kv, valkeyErr := valkey.NewClient(valkey.ClientOption{InitAddress: []string{valkeyAddr}, DisableCache: true})
	db, boltErr := bolt.Open(filepath.Join(data, "log.db"), 0o600, nil)
	if err := errors.Join(streamErr, valkeyErr, boltErr); err != nil {
		return err
	}
	pull, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "plain"})
	if err != nil {
		return err
	}
	failed := make(chan error)
	_, err = pull.Consume(func(msg jetstream.Msg) {
		if err := commitPlainly(ctx, b, kv, db, msg); err != nil {
			failed <- err
		}
	})
	if err != nil {
		return err
	}
	return <-failed
}

func commitPlainly(ctx context.Context, b *bus.Bus, kv valkey.Client, db *bolt.DB, msg jetstream.Msg) error {
	var a wire.Announcement
	if err := json.Unmarshal(msg.Data(), &a); err != nil {
		return err
	}
	values, err := kv.Do(ctx, kv.B().Mget().Key(a.Keys...).Build()).ToArray()
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte("log"))
		for i := 0; i < len(values) && err == nil; i++ {
			if value, absent := values[i].AsBytes(); absent == nil {
				err = bucket.Put([]byte(a.Keys[i]), value)
			}
		}
		return err
	})
	if err == nil && a.RequestID != "" {
		err = b.Announce(wire.ResultPrefix+a.RequestID, wire.Accepted)
	}
	if err != nil {
		return err
	}
	return errors.Join(kv.Do(ctx, kv.B().Del().Key(a.Keys...).Build()).Error(), msg.Ack())
}
