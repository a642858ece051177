package erasure

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// sweptCounter is the SweepsWanted with which the last finished sweep began.
const sweptCounter = "erasure.swept"

// restFactor is how many times longer than a sweep took the next one waits, so that sweeps without end
// take a small share of Valkey's time.
const restFactor = 4

// replaceUnchanged gives a key another value, or deletes it for an empty one, if it still holds what was read.
const replaceUnchanged = `if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL') end
return 1`

// WakeSweep says that a transaction may have called WantSweep.
func (e *Eraser) WakeSweep() { e.sweeps.wake() }

// sweepIfWanted clears the entries of erased runs from Valkey. It scans for them, because the store does not
// know them all: beside open entries there are refused and unannounced ones, and all under --keep-cache.
func (e *Eraser) sweepIfWanted(ctx context.Context) error {
	log := e.config.Log
	var wanted, swept uint64
	err := log.View(func(s *runlog.Snapshot) error {
		wanted = s.SweepsWanted()
		return nil
	})
	err = cmp.Or(err, log.DB.View(func(tx *bolt.Tx) error {
		swept = store.Counter(tx, sweptCounter)
		return nil
	}))
	if err != nil || wanted == swept {
		return err
	}
	client, err := e.config.Valkey()
	if err != nil {
		return err
	}
	start := time.Now()
	err = valkeyconn.Scan(ctx, client, wire.LogKeyPrefix+"*", func(keys []string) error { return e.sweepKeys(ctx, keys) })
	if err == nil {
		err = log.DB.Update(func(tx *bolt.Tx) error { return store.SetCounter(tx, sweptCounter, wanted) })
	}
	if err == nil {
		e.sweeps.health.Report(nil)
		_ = retry.Pause(ctx, restFactor*time.Since(start))
	}
	return err
}

func (e *Eraser) sweepKeys(ctx context.Context, keys []string) error {
	var erased []string
	err := e.config.Log.View(func(s *runlog.Snapshot) error {
		erased = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !isErased(s, key) })
		return nil
	})
	if err != nil {
		return err
	}
	deleted, err := valkeyconn.CallEach(ctx, e.config.Valkey, erased, func(b valkey.Builder, key string) valkey.Completed {
		return b.Del().Key(key).Build()
	})
	err = cmp.Or(err, valkeyconn.FirstError(deleted))
	for _, key := range keys {
		if err == nil && wire.IsPackKey(key) {
			err = e.sweepPack(ctx, key)
		}
	}
	return err
}

func isErased(s *runlog.Snapshot, key string) bool {
	parsed, valid := wire.ParseKey(key)
	return valid && s.IsErased(parsed.ExecutionID)
}

// sweepPack takes the lines of erased runs out of a pack. The other lines may not be stored yet, so they stay.
func (e *Eraser) sweepPack(ctx context.Context, key string) error {
	client, err := e.config.Valkey()
	if err != nil {
		return err
	}
	pack, err := valkeyconn.Call(ctx, client, client.B().Get().Key(key).Build())[0].ToString()
	if valkey.IsValkeyNil(err) || valkeyconn.IsWrongType(err) {
		return nil
	}
	if err != nil {
		return err
	}
	var rest string
	err = e.config.Log.View(func(s *runlog.Snapshot) error {
		rest = withoutErasedLines(s, pack)
		return nil
	})
	if err != nil || len(rest) == len(pack) {
		return err
	}
	if strings.TrimSpace(rest) == "" {
		rest = ""
	}
	// Pinning keeps the pack out of the client's pool of commands, where it would never be freed.
	replace := client.B().Eval().Script(replaceUnchanged).Numkeys(1).Key(key).Arg(pack, rest).Build().Pin()
	return valkeyconn.FirstError(valkeyconn.Call(ctx, client, replace))
}

func withoutErasedLines(s *runlog.Snapshot, pack string) string {
	var kept []string
	changed := false
	for text := range strings.Lines(pack) {
		erased := false
		for line := range wire.PackLines(text) {
			erased = isErased(s, line.Key)
		}
		if erased {
			changed = true
		} else {
			kept = append(kept, text)
		}
	}
	if !changed {
		return pack
	}
	return strings.Join(kept, "")
}
