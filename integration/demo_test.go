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

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// newDemoRig has no servers: the demo brings its own, and keeps its data under r.data.
func newDemoRig(t *testing.T) *rig {
	r := &rig{t: t, data: t.TempDir(), httpAddr: testenv.FreeAddr(t), natsURL: "nats://" + testenv.FreeAddr(t)}
	r.env = []string{"TMPDIR=" + r.data}
	r.flags = []string{"demo", "--http", r.httpAddr, "--nats-listen", strings.TrimPrefix(r.natsURL, "nats://")}
	return r
}

func (r *rig) requireDemoLeftNothing() {
	r.t.Helper()
	left, err := os.ReadDir(r.data)
	require.NoError(r.t, err)
	require.Empty(r.t, left)
}

func TestDemoDoesWhatItsGuideSays(t *testing.T) {
	t.Parallel()
	r, outside := newDemoRig(t), testenv.StartNATS(t)
	cmd := r.command(r.flags...)
	cmd.Env = append(cmd.Env, "RPDAG_NATS="+outside.URL)
	r.worker = testenv.Start(t, cmd)
	r.worker.AwaitOutput(t, "Ctrl-C stops")
	r.connect()
	guide := r.worker.Output()
	require.Contains(t, guide, "export RPDAG_NATS="+r.natsURL)

	steps := regexp.MustCompile(regexp.QuoteMeta(binary)+` (.*?) +#`).FindAllStringSubmatch(guide, -1)
	require.GreaterOrEqual(t, len(steps), 9)
	var shown strings.Builder
	for _, step := range steps {
		shown.WriteString(r.mustCLI(strings.Fields(strings.Replace(step[1], " -f ", " ", 1))...))
	}
	for _, want := range []string{"order=42 trigger=order-paid", "Failed at node 2 request-label", "● running", "Fulfil paid orders", "_resolved"} {
		require.Contains(t, shown.String(), want)
	}
	busyDays := gjson.Get(r.mustCLI("stats", "--json"), "daily.#(total>0)#").Array()
	require.GreaterOrEqual(t, len(busyDays), 28)

	// The guide's last step has disabled the trigger. Orders go on, and start no run until it is enabled.
	orders, err := r.nc.SubscribeSync("order.paid.>")
	require.NoError(t, err)
	nextOrder := func() string {
		msg, err := orders.NextMsg(testenv.Patience)
		require.NoError(t, err)
		return gjson.GetBytes(msg.Data, "order").Raw
	}
	runsOf := func(order string) string {
		return r.mustCLI("runs", "list", "-q", "--label", "trigger=order-paid", "--label", "order="+order)
	}
	nextOrder()
	ignored := nextOrder()
	r.mustCLI("triggers", "enable", "order-paid")
	testenv.Eventually(t, func() error {
		if gjson.Get(r.mustCLI("runs", "list", "--json", "-n", "1", "--label", "trigger=order-paid"), "items.0.labels.order").Int() <= gjson.Parse(ignored).Int() {
			return fmt.Errorf("no run after order %s yet", ignored)
		}
		return nil
	})
	require.Empty(t, runsOf(ignored))

	r.worker.Signal(syscall.SIGINT)
	require.Zero(t, r.worker.Wait(t), r.worker.Output())
	require.NotContains(t, r.worker.Output(), "DATA RACE")
	r.requireDemoLeftNothing()
	traffic, err := outside.Server.Varz(nil)
	require.NoError(t, err)
	require.Zero(t, traffic.TotalConnections)
}

func TestDemoThatCannotStartSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newDemoRig(t)
	outside := r.cli(append(r.flags, "--nats", r.natsURL)...)
	require.Equal(t, 2, outside.code)
	require.Contains(t, outside.stderr, "never uses an outside NATS")

	taken, err := net.Listen("tcp", strings.TrimPrefix(r.natsURL, "nats://"))
	require.NoError(t, err)
	defer func() { _ = taken.Close() }()
	blocked := r.cli(r.flags...)
	require.Equal(t, 1, blocked.code)
	require.Regexp(t, `^rp-dag: .*--nats-listen.*\n$`, blocked.stderr)
	r.requireDemoLeftNothing()
}
