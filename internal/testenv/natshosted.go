package testenv

import (
	"fmt"
	"net/netip"
	"net/url"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

// StartLeaf starts a hub whose JetStream has a domain, and a leaf node without JetStream that is linked to it.
func StartLeaf(t testing.TB, domain string) (hub, leaf *NATS) {
	t.Helper()
	addr := netip.MustParseAddrPort(FreeAddr(t))
	hub = StartNATS(t, func(o *server.Options) {
		o.ServerName, o.JetStreamDomain = "hub", domain
		o.LeafNode.Host, o.LeafNode.Port = addr.Addr().String(), int(addr.Port())
	})
	leaf = StartNATS(t, func(o *server.Options) {
		o.ServerName, o.JetStream = "leaf", false
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: addr.String()}}}}
	})
	Eventually(t, func() error {
		if !leaf.Server.GlobalAccount().SubscriptionInterest("$JS." + domain + ".API.INFO") {
			return fmt.Errorf("the leaf does not reach the domain %s yet", domain)
		}
		return nil
	})
	return hub, leaf
}

// LeafLink identifies a hub's one link to a leaf. A link that was cut and made again gives another number.
func LeafLink(t testing.TB, hub *NATS) (id uint64) {
	t.Helper()
	Eventually(t, func() error {
		links, err := hub.Server.Leafz(nil)
		if err != nil || len(links.Leafs) != 1 {
			return fmt.Errorf("the hub's leaf links: %+v, %w", links, err)
		}
		id = links.Leafs[0].ID
		return nil
	})
	return id
}

// LimitAccount gives the clients of a server an account with limits on JetStream.
func LimitAccount(t testing.TB, limits string) func(*server.Options) {
	t.Helper()
	return func(o *server.Options) {
		config := `accounts { HOSTED { users = [{user: hosted}], jetstream { ` + limits + ` } } }, no_auth_user: hosted`
		require.NoError(t, o.ProcessConfigString(config))
	}
}

// HostedMaxPending is the max_ack_pending that Hosted sets.
const HostedMaxPending = 100

// Hosted gives a server all the limits that hosted accounts usually have.
func Hosted(t testing.TB) func(*server.Options) {
	return func(o *server.Options) {
		const storage = "max_file: 1100MB, max_bytes_required: true, disk_max_stream_bytes: 500MB"
		LimitAccount(t, fmt.Sprint(storage, ", max_ack_pending: ", HostedMaxPending))(o)
		o.JetStreamLimits.MaxRequestBatch = 1000
	}
}
