package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// A watch is a connection that has read some keys under WATCH and has begun a MULTI. A DEL on it
// takes effect only if none of them has been touched since, which costs Valkey about half as much as
// being sent the values to compare.
type watch struct {
	conn    valkey.DedicatedClient
	release func()
	keys    int
	// claim reports whether the connection is still there to use, and does so once.
	claim func() bool
}

const (
	// mgetKeys are asked for in one round trip. Whatever their values, Valkey then copies no more than
	// valkeyconn.ReplyBytes into the reply.
	mgetKeys = valkeyconn.ReplyBytes / copiedBytes
	// watchRetryAfter is how long keys are read one by one after a failure. It outlasts the pause
	// before a step is retried.
	watchRetryAfter = 3 * time.Second
	// watchLife ends a watch whose batch is held up. The client pings each second, and Valkey would
	// queue those in the MULTI without limit.
	watchLife = 15 * time.Second
)

// watching says whether keys are read under WATCH just now. Before 9.1, Valkey takes quadratic time
// for a WATCH, and may copy all of an MGET's values however large they are.
type watching struct {
	mu       sync.Mutex
	on       bool
	failedAt time.Time
}

func (w *watching) ready(ctx context.Context, client valkey.Client) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.on || valkeyconn.IsCluster(client) || time.Since(w.failedAt) < watchRetryAfter {
		return w.on
	}
	hello, _ := client.Do(ctx, client.B().Hello().Build()).AsMap()
	server, version := hello["server"], hello["version"]
	name, _ := server.ToString()
	release, _ := version.ToString()
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	w.on = name == "valkey" && slices.Compare([]int{major, minor}, []int{9, 1}) >= 0
	w.failedAt = time.Now()
	return w.on
}

// stopWatching follows any failure. It gives up the idle connections, which may be the last that
// Valkey's maxclients allows, and which reading by key cannot use.
func (s *Source) stopWatching() {
	s.watching.mu.Lock()
	s.watching.on, s.watching.failedAt = false, time.Now()
	s.watching.mu.Unlock()
	s.config.CloseBounded()
}

// readWatched reads what it can under a watch, and returns the other values: those that hold no
// string, or all of them if a reply is too large or anything fails.
// The watch ends with ctx at the latest.
func (s *Source) readWatched(ctx context.Context, values []*Value) (unread []*Value) {
	if len(values) == 0 {
		return nil
	}
	call, cancel := context.WithTimeout(ctx, valkeyconn.CallTimeout)
	defer cancel()
	client, err := s.config.Client()
	if err != nil || !s.watching.ready(call, client) {
		return values
	}
	client, err = s.config.Bounded()
	if err != nil {
		s.stopWatching()
		return values
	}
	keys := make([]string, len(values))
	for i, v := range values {
		keys[i] = v.Key
	}
	w := newWatch(ctx, client, len(keys))
	raws, err := w.read(call, keys)
	if err != nil {
		if !errors.Is(err, valkeyconn.ErrReplyTooLarge) {
			s.stopWatching()
		}
		w.drop()
		return values
	}
	for i, v := range values {
		if i < len(raws) && raws[i] != "" {
			v.Raw, v.size, v.watch = raws[i], 0, w
		} else {
			unread = append(unread, v)
		}
	}
	if len(unread) == len(values) {
		s.deleteWatched(call, w, nil)
	}
	return unread
}

// read watches the keys and returns the values of the first of them, or "" where there is no string. It
// stops early if they prove much longer than expected.
func (w *watch) read(ctx context.Context, keys []string) (raws []string, err error) {
	b := w.conn.B()
	raws = make([]string, 0, len(keys))
	commands := valkey.Commands{b.Watch().Key(keys...).Build().Pin()}
	for size := 0; size <= valkeyconn.ReplyBytes/2; commands = nil {
		asked := keys[len(raws):min(len(keys), len(raws)+mgetKeys)]
		last := len(raws)+len(asked) == len(keys)
		mget := len(commands)
		commands = append(commands, b.Mget().Key(asked...).Build().Pin())
		if last {
			commands = append(commands, w.ending()...)
		}
		replies := w.conn.DoMulti(ctx, commands...)
		if err := valkeyconn.FirstError(replies[:mget+1]); err != nil {
			return nil, err
		}
		values, _ := replies[mget].ToArray()
		for _, value := range values {
			raw, _ := value.ToString()
			raws, size = append(raws, raw), size+len(raw)
		}
		if last {
			return raws, checkEnding(replies[mget+1:])
		}
	}
	return raws, checkEnding(w.conn.DoMulti(ctx, w.ending()...))
}

// ending follows the reads. MULTI is sent now: if it went with the DEL and Valkey refused it, the DEL
// would run unguarded.
func (w *watch) ending() valkey.Commands {
	return valkey.Commands{w.conn.B().Role().Build(), w.conn.B().Multi().Build()}
}

func checkEnding(replies []valkey.ValkeyResult) error {
	return cmp.Or(valkeyconn.CheckPrimary(replies[0]), replies[1].Error())
}

func newWatch(ctx context.Context, client valkey.Client, keys int) *watch {
	conn, release := client.Dedicate()
	ctx, cancel := context.WithTimeout(ctx, watchLife)
	keepOpen := context.AfterFunc(ctx, conn.Close)
	return &watch{conn, release, keys, func() bool {
		defer cancel()
		return keepOpen()
	}}
}

// deleteWatched ends the watch, and reports whether the keys are gone.
func (s *Source) deleteWatched(ctx context.Context, w *watch, keys []string) bool {
	if !w.claim() {
		return false
	}
	var commands valkey.Commands
	if len(keys) > 0 {
		commands = append(commands, w.conn.B().Del().Key(keys...).Build().Pin())
	}
	err := valkeyconn.FirstError(valkeyconn.Call(ctx, w.conn, append(commands, w.conn.B().Exec().Build())...))
	if err == nil || valkey.IsValkeyNil(err) {
		w.release()
	} else {
		w.conn.Close()
		s.stopWatching()
	}
	return err == nil
}

func (w *watch) drop() {
	if w != nil && w.claim() {
		w.conn.Close()
	}
}
