package source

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

// readWatched reads what it can with one MGET, and returns the other values: those that hold no
// string, or all of them if the reply is too large or anything fails.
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
	conn := w.conn
	// MULTI is sent now. If it went with the DEL and Valkey refused it, the DEL would run unguarded.
	replies := conn.DoMulti(call,
		conn.B().Watch().Key(keys...).Build().Pin(),
		conn.B().Mget().Key(keys...).Build().Pin(),
		conn.B().Multi().Build())
	raws, _ := replies[1].ToArray()
	if err := valkeyconn.FirstError(replies); err != nil {
		if !errors.Is(err, valkeyconn.ErrReplyTooLarge) {
			s.stopWatching()
		}
		w.drop()
		return values
	}
	for i, v := range values {
		if raw, err := raws[i].ToString(); err == nil {
			v.Raw, v.size, v.watch = raw, 0, w
		} else {
			unread = append(unread, v)
		}
	}
	if len(unread) == len(values) {
		s.deleteWatched(call, w, nil)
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
