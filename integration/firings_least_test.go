package integration

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestDurableTriggersNeedOnlyTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	users := string(fileBytes(t, exampleUsers))
	withShop := t.TempDir() + "/users.conf"
	require.NoError(t, os.WriteFile(withShop, []byte(strings.Replace(users, "users = [", "users = [{user: shop, password: shop}\n", 1)), 0o600))
	r, denied := newLeastRig(t, withShop)
	r.Launch("--firing-pause", "5ms")
	r.AwaitReadyz()
	shop := *r
	shop.Connect(nats.UserInfo("shop", "shop"))
	rig.Surely(shop.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "KEPT", Subjects: []string{"kept.>"}, Retention: jetstream.InterestPolicy}))
	r.MustCLI("triggers", "create", "--id", "kept", "--name", "n", "--topic", "kept.a", "--script", "s", "--durable")
	r.AddDurable("own", "own", wire.Durability{})
	_, stop := r.RunTriggerCache(testenv.Connect(t, r.NATSURL, nats.UserInfo("runtime", "runtime")), client.TriggerCacheConfig{
		Handle: func(_ context.Context, f client.Firing) error {
			if f.Trigger.ID == "own" {
				return errors.New("no")
			}
			return nil
		},
	})
	emit(&shop, "kept.a", "1")
	emit(&shop, "own", "2")
	r.AwaitFirings("kept", wire.FiringDone, 1)
	r.AwaitFirings("own", wire.FiringFailed, 1)
	stop()
	r.MustCLI("firings", "retry", "--trigger", "own")
	r.MustCLI("triggers", "fire", "own")
	r.MustCLI("triggers", "disable", "kept")
	r.MustCLI("triggers", "delete", "kept", "own")
	testenv.Eventually(t, func() error {
		for _, name := range []string{"KEPT", wire.StreamEvents, wire.StreamFirings} {
			state := rig.Surely(shop.JS.Stream(r.Ctx(), name)).CachedInfo().State
			if state.Msgs > 0 || state.Consumers > 0 && name != wire.StreamEvents {
				return errors.New(name + " is not cleared yet; denied: " + denied.String())
			}
		}
		return nil
	})
	require.Empty(t, denied.String())
}
