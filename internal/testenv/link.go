package testenv

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Link relays connections to one server, and can be cut while other clients still reach it.
type Link struct {
	Addr string

	mu      sync.Mutex
	server  string
	cut     bool
	refused int
	open    []net.Conn
}

// StartLink listens on loopback until the test ends.
func StartLink(t testing.TB, server string) *Link {
	t.Helper()
	l := &Link{Addr: FreeAddr(t), server: server}
	listener, err := net.Listen("tcp", l.Addr)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = listener.Close()
		l.Cut()
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			l.relay(near)
		}
	}()
	return l
}

func (l *Link) relay(near net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var far net.Conn
	if !l.cut {
		far, _ = net.Dial("tcp", l.server)
	}
	if far == nil {
		l.refused++
		_ = near.Close()
		return
	}
	l.open = append(l.open, near, far)
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1])
			_ = ends[0].Close()
		}()
	}
}

// LeadTo sends new connections to another server, and leaves the open ones as they are.
func (l *Link) LeadTo(server string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.server = server
}

// Cut breaks every connection, and each new one until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.open {
		_ = conn.Close()
	}
	l.cut, l.open = true, nil
}

// Mend lets new connections through again.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = false
}

// Refused counts the connections that could not reach the server.
func (l *Link) Refused() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refused
}
