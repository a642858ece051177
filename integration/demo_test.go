package integration

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// newDemoRig has no servers: the demo brings its own, and keeps its data under r.data.
func newDemoRig(t *testing.T) *rig.Rig {
	r := &rig.Rig{T: t, Data: t.TempDir(), HTTPAddr: testenv.FreeAddr(t), NATSURL: "nats://" + testenv.FreeAddr(t)}
	r.Env = []string{"TMPDIR=" + r.Data}
	r.Flags = []string{"demo", "--http", r.HTTPAddr, "--nats-listen", strings.TrimPrefix(r.NATSURL, "nats://")}
	return r
}

func requireDemoLeftNothing(r *rig.Rig) {
	r.T.Helper()
	left, err := os.ReadDir(r.Data)
	require.NoError(r.T, err)
	require.Empty(r.T, left)
}

func TestDemoDoesWhatItsGuideSays(t *testing.T) {
	t.Parallel()
	r, outside := newDemoRig(t), testenv.StartNATS(t)
	cmd := r.Command(r.Flags...)
	cmd.Env = append(cmd.Env, "RPDAG_NATS="+outside.URL)
	r.Worker = testenv.Start(t, cmd)
	r.Worker.AwaitOutput(t, "Ctrl-C stops")
	r.Connect()
	guide := r.Worker.Output()
	require.Contains(t, guide, "export RPDAG_NATS="+r.NATSURL)

	steps := regexp.MustCompile(regexp.QuoteMeta(rig.Binary(t))+` (.*?) +#`).FindAllStringSubmatch(guide, -1)
	require.GreaterOrEqual(t, len(steps), 9)
	var shown strings.Builder
	for _, step := range steps {
		shown.WriteString(r.MustCLI(strings.Fields(strings.Replace(step[1], " -f ", " ", 1))...))
	}
	for _, want := range []string{"order=42 trigger=order-paid", "Failed at node 2 request-label", "● running", "Fulfil paid orders", "_resolved"} {
		require.Contains(t, shown.String(), want)
	}
	busyDays := gjson.Get(r.MustCLI("stats", "--json"), "daily.#(total>0)#").Array()
	require.GreaterOrEqual(t, len(busyDays), 28)

	// The guide's last step has disabled the trigger. Orders go on, and start no run until it is enabled.
	orders, err := r.NC.SubscribeSync("order.paid.>")
	require.NoError(t, err)
	nextOrder := func() string {
		msg, err := orders.NextMsg(testenv.Patience)
		require.NoError(t, err)
		return gjson.GetBytes(msg.Data, "order").Raw
	}
	runsOf := func(order string) string {
		return r.MustCLI("runs", "list", "-q", "--label", "trigger=order-paid", "--label", "order="+order)
	}
	nextOrder()
	ignored := nextOrder()
	r.MustCLI("triggers", "enable", "order-paid")
	testenv.Eventually(t, func() error {
		if gjson.Get(r.MustCLI("runs", "list", "--json", "-n", "1", "--label", "trigger=order-paid"), "items.0.labels.order").Int() <= gjson.Parse(ignored).Int() {
			return fmt.Errorf("no run after order %s yet", ignored)
		}
		return nil
	})
	require.Empty(t, runsOf(ignored))

	r.Worker.Signal(syscall.SIGINT)
	require.Zero(t, r.Worker.Wait(t), r.Worker.Output())
	require.NotContains(t, r.Worker.Output(), "DATA RACE")
	requireDemoLeftNothing(r)
	traffic, err := outside.Server.Varz(nil)
	require.NoError(t, err)
	require.Zero(t, traffic.TotalConnections)
}

func TestDemoThatCannotStartSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newDemoRig(t)
	outside := r.CLI(append(r.Flags, "--nats", r.NATSURL)...)
	require.Equal(t, 2, outside.Code)
	require.Contains(t, outside.Stderr, "never uses an outside NATS")

	taken, err := net.Listen("tcp", strings.TrimPrefix(r.NATSURL, "nats://"))
	require.NoError(t, err)
	defer func() { _ = taken.Close() }()
	blocked := r.CLI(r.Flags...)
	require.Equal(t, 1, blocked.Code)
	require.Regexp(t, `^rp-dag: .*--nats-listen.*\n$`, blocked.Stderr)
	requireDemoLeftNothing(r)
}
