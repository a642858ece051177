package testenv

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

// A ValkeyPair is a primary and a replica behind one address, as a managed service offers them.
type ValkeyPair struct {
	Primary, Replica *Valkey
	Addr, URL        string

	t    testing.TB
	link *Link
}

// StartValkeyPair gives a primary a replica and an address.
func StartValkeyPair(t testing.TB, primary *Valkey) *ValkeyPair {
	t.Helper()
	link := StartLink(t, primary.Addr)
	p := &ValkeyPair{Primary: primary, Replica: StartValkey(t), Addr: link.Addr, URL: "valkey://" + link.Addr, t: t, link: link}
	for _, v := range []*Valkey{p.Primary, p.Replica} {
		v.Command("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	}
	p.Replica.follow(p.Primary.Addr)
	return p
}

func (v *Valkey) follow(addr string) {
	host, port, _ := net.SplitHostPort(addr)
	v.Command("REPLICAOF", host, port)
}

func (v *Valkey) awaitReplication(text string) {
	v.t.Helper()
	Eventually(v.t, func() error {
		if info := v.Command("INFO", "replication"); !strings.Contains(info, text) {
			return fmt.Errorf("no %s in %s", text, info)
		}
		return nil
	})
}

// FailOver swaps the two without losing a write, and leads new connections to the new primary. The old
// one keeps the connections that it has.
func (p *ValkeyPair) FailOver() {
	p.t.Helper()
	p.Primary.awaitReplication("state=online")
	p.Replica.awaitReplication("master_link_status:up")
	p.Primary.Command("FAILOVER")
	p.Replica.awaitReplication("role:master")
	p.Primary.awaitReplication("master_failover_state:no-failover")
	p.Primary, p.Replica = p.Replica, p.Primary
	p.link.LeadTo(p.Primary.Addr)
}

// FailOverApart is FailOver, after which the old primary follows nobody and so grows stale.
func (p *ValkeyPair) FailOverApart() {
	p.t.Helper()
	p.FailOver()
	p.Replica.follow(FreeAddr(p.t))
}
