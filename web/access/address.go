package access

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// CheckAddress refuses to serve beyond loopback without a token, and tokens that protect nothing.
func CheckAddress(addr string, tokens Tokens) error {
	if err := tokens.check(); err != nil {
		return err
	}
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return fmt.Errorf("--http must be host:port, such as 127.0.0.1:7450, not %q", addr)
	}
	if !tokens.Required() && !IsLoopback(addr) {
		return fmt.Errorf("--http %s reaches beyond loopback, and whoever can write a trigger can make workflows run; set --token (RPDAG_TOKEN), or listen on 127.0.0.1", addr)
	}
	return nil
}

// IsLoopback reports whether a host, with or without a port, can only mean this machine.
// It resolves no name, since the owner of a name decides what it resolves to.
func IsLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// CheckHost refuses the Host header that a web page sends after pointing its own name at loopback.
func CheckHost(host string) error {
	if IsLoopback(host) {
		return nil
	}
	return wire.Errorf(Forbidden, "the Host header %q is refused: on loopback, use localhost or 127.0.0.1", wire.Clip(host, 100))
}
