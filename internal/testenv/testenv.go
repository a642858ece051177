// Package testenv starts real servers for tests, on loopback, and stops them when the test ends.
package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen at once. It is long because
// tests share few cores with each other and with the race detector.
const Patience = 60 * time.Second

// FreeAddr returns an unused loopback address. Its port lies below the range of outgoing connections,
// and is kept from the tests of every process until this one ends, so it stays free while a server restarts.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 1000 {
		addr := "127.0.0.1:" + strconv.Itoa(10_000+rand.IntN(22_000))
		// The UDP port of the same number serves as the lock.
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if tryListening(addr) == nil {
			return addr
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// tryListening lets no child start meanwhile: until its exec, that would keep a copy of the socket open.
func tryListening(addr string) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}

// Eventually polls until check returns nil, and fails the test with its last error after Patience.
// Only the test's own goroutine may call it.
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
