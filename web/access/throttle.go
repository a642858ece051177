package access

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

const (
	// An address may present freeGuesses wrong tokens at once, and then one in each guessInterval.
	freeGuesses   = 5
	guessInterval = 250 * time.Millisecond
	// A request that would wait longer than longestWait is refused.
	longestWait = 3 * time.Second
	// Past maxAddresses, the further ones share one allowance.
	maxAddresses = 10_000
)

// A throttle spaces out the checks of the tokens from one address. Only wrong ones use its allowance up.
type throttle struct {
	mu sync.Mutex
	// clearAt is when each address will have its whole allowance again.
	clearAt  map[netip.Prefix]time.Time
	prunedAt time.Time
}

// delay says how long to hold the answer back, or false if none may be given. Neither depends on whether the
// token is wrong, or a guesser would not need to wait for the answer.
func (t *throttle) delay(remoteAddr string, wrong bool, now time.Time) (wait time.Duration, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.prunedAt) > longestWait {
		maps.DeleteFunc(t.clearAt, func(_ netip.Prefix, at time.Time) bool { return at.Before(now) })
		t.prunedAt = now
	}
	from := networkOf(remoteAddr)
	if _, known := t.clearAt[from]; !known && len(t.clearAt) >= maxAddresses {
		from = netip.Prefix{}
	}
	owed := max(t.clearAt[from].Sub(now), 0)
	wait = max(owed-(freeGuesses-1)*guessInterval, 0)
	if wait > longestWait {
		return 0, false
	}
	if wrong {
		t.clearAt[from] = now.Add(owed + guessInterval)
	}
	return wait, true
}

// networkOf takes an IPv6 address for its /64, all of which one machine may use.
func networkOf(remoteAddr string) netip.Prefix {
	peer, _ := netip.ParseAddrPort(remoteAddr)
	addr := peer.Addr().Unmap()
	network, _ := addr.Prefix(min(addr.BitLen(), 64))
	return network
}
