package commit

import (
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
	if w.on || client.Mode() == valkey.ClientModeCluster || time.Since(w.failedAt) < watchRetryAfter {
		return w.on
	}
	hello, _ := client.Do(ctx, client.B().Hello().Build()).AsMap()
	server, version := hello["server"], hello["version"]
	name, _ := server.ToString()
	release, _ := version.ToString()
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	w.on, w.failedAt = name == "valkey" && slices.Compare([]int{major, minor}, []int{9, 1}) >= 0, time.Now()
	return w.on
}

// stopWatching follows any failure. It gives up the idle connections, which may be the last that
// Valkey's maxclients allows, and which reading by key cannot use.
func (f *Feed) stopWatching() {
	f.watching.mu.Lock()
	f.watching.on, f.watching.failedAt = false, time.Now()
	f.watching.mu.Unlock()
	f.config.CloseBounded()
}

// readWatched reads what it can with one MGET, and returns the other items: those that hold no
// string, or all of them if the reply is too large or anything fails. The watch ends with ctx at the latest.
func (f *Feed) readWatched(ctx context.Context, items []*item) (unread []*item) {
	if len(items) == 0 {
		return nil
	}
	call, cancel := context.WithTimeout(ctx, valkeyconn.CallTimeout)
	defer cancel()
	client, err := f.config.Valkey()
	if err != nil || !f.watching.ready(call, client) {
		return items
	}
	if client, err = f.config.Bounded(); err != nil {
		f.stopWatching()
		return items
	}
	keys := make([]string, len(items))
	for i, it := range items {
		keys[i] = it.name
	}
	w := newWatch(ctx, client, len(keys))
	conn := w.conn
	// MULTI goes now: sent along with the DEL, its refusal would leave that unconditional.
	replies := conn.DoMulti(call, conn.B().Watch().Key(keys...).Build().Pin(), conn.B().Mget().Key(keys...).Build().Pin(), conn.B().Multi().Build())
	values, _ := replies[1].ToArray()
	if err := firstError(replies); err != nil {
		if !errors.Is(err, valkeyconn.ErrReplyTooLarge) {
			f.stopWatching()
		}
		w.drop()
		return items
	}
	for i, it := range items {
		if raw, err := values[i].ToString(); err == nil {
			it.Raw, it.size, it.watch = raw, 0, w
		} else {
			unread = append(unread, it)
		}
	}
	if len(unread) == len(items) {
		f.deleteWatched(call, w, nil)
	}
	return unread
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
func (f *Feed) deleteWatched(ctx context.Context, w *watch, keys []string) bool {
	if !w.claim() {
		return false
	}
	var commands valkey.Commands
	if len(keys) > 0 {
		commands = append(commands, w.conn.B().Del().Key(keys...).Build().Pin())
	}
	err := firstError(w.conn.DoMulti(ctx, append(commands, w.conn.B().Exec().Build())...))
	if err == nil || valkey.IsValkeyNil(err) {
		w.release()
	} else {
		w.conn.Close()
		f.stopWatching()
	}
	return err == nil
}

func (w *watch) drop() {
	if w != nil && w.claim() {
		w.conn.Close()
	}
}
