package client

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	roleCheckEvery = time.Second
	// hangUps is how many tries it takes to be all but sure of meeting each of a client's four connections.
	hangUps = 32
)

// A failoverGuard gets a caller's client off a demoted primary that no longer follows the new one. Such a
// server keeps its connections and answers reads with old records, so no error would ever show it.
type failoverGuard struct {
	kv      valkey.Client
	started time.Time
	// checked is the time of the latest check, counted from started.
	checked atomic.Int64
}

// check costs one round trip a second. key is any that the reader may read.
func (g *failoverGuard) check(ctx context.Context, key string) {
	last, now := g.checked.Load(), int64(time.Since(g.started))
	if now-last < int64(roleCheckEvery) || !g.checked.CompareAndSwap(last, now) {
		return
	}
	// Clusters and Sentinels tell their clients of a failover.
	if g.kv.Mode() != valkey.ClientModeStandalone {
		return
	}
	// A command with a slot takes any of the client's connections, and one without always the first.
	role, link := roleOf(g.kv.Do(ctx, g.kv.B().Role().Build().SetSlot(key)))
	if role != "slave" || link == "connected" || !g.addressLeadsToPrimary(ctx) {
		return
	}
	for range hangUps {
		// The PING fails, which makes the client dial again before the connection's next use.
		g.kv.DoMulti(ctx, g.kv.B().Quit().Build().SetSlot(key), g.kv.B().Ping().Build())
	}
}

// addressLeadsToPrimary asks on a connection of its own, which spares a client that is meant for a replica.
func (g *failoverGuard) addressLeadsToPrimary(ctx context.Context) bool {
	conn, _ := g.kv.Dedicate()
	defer conn.Close()
	role, _ := roleOf(conn.Do(ctx, conn.B().Role().Build()))
	return role == "master"
}

// roleOf reads the reply to ROLE. Only a replica has a link to its primary.
func roleOf(reply valkey.ValkeyResult) (role, link string) {
	fields, _ := reply.ToArray()
	if len(fields) > 0 {
		role, _ = fields[0].ToString()
	}
	if len(fields) > 3 {
		link, _ = fields[3].ToString()
	}
	return role, link
}
