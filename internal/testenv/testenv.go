// Package testenv starts real servers for tests, on loopback, and stops them when the test ends.
package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen at once. It is long because
// tests share few cores with each other and with the race detector.
const Patience = 60 * time.Second

var givenPorts sync.Map

// FreeAddr returns an unused loopback address. Its port lies below the range of outgoing
// connections, so it stays free while a server restarts.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 1000 {
		addr := "127.0.0.1:" + strconv.Itoa(10_000+rand.IntN(22_000))
		if _, given := givenPorts.LoadOrStore(addr, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", addr); err == nil && listener.Close() == nil {
			return addr
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// Eventually polls until check returns nil, and fails the test with its last error after Patience.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}
