package integration

import (
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func mustQueue(r *rig.Rig, name, body string) {
	r.T.Helper()
	reply := r.PostAPI(name, body)
	require.Equal(r.T, http.StatusAccepted, reply.Status, reply.Body)
	require.Equal(r.T, "queued", reply.Field("status"))
	require.NotEmpty(r.T, reply.Field("requestId"))
}

// awaitTriggerNames waits until the history holds exactly these names, oldest first.
func awaitTriggerNames(r *rig.Rig, names ...string) {
	r.T.Helper()
	r.AwaitPage("/api/v1/outbox", `"items":[]`)
	r.AwaitReady()
	r.AwaitDrained()
	var got []string
	for _, change := range rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{}).Items {
		got = append([]string{change.Trigger.Name}, got...)
	}
	require.Equal(r.T, names, got)
}

func TestOutboxKeepsEditsInOrderThroughAnOutageAndACrash(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), rig.New(t)
	r.UseNATS(bus.URL)
	r.Start()
	bus.Stop()
	r.AwaitPage("/readyz", "nats")

	mustQueue(r, "createTrigger", `{`+invoiceTriggerJSON+`}`)
	mustQueue(r, "updateTrigger", `{"requestId":"again","id":"invoice","name":"second"}`)
	mustQueue(r, "updateTrigger", `{"id":"absent","enabled":false}`)
	require.Equal(t, http.StatusBadRequest, r.PostAPI("createTrigger", `{"name":"loop","topic":">","script":"s"}`).Status)
	require.Equal(t, http.StatusServiceUnavailable, r.PostAPI("backfill", `{"bundle":"b","dictionary":"d"}`).Status)

	r.Worker.Kill()
	r.Launch()
	r.AwaitPage("/triggers", "3 edits are queued")
	require.Equal(t, 3.0, r.Metric("rpdag_outbox_edits"))
	mustQueue(r, "updateTrigger", `{"id":"invoice","name":"third"}`)
	mustQueue(r, "updateTrigger", `{"requestId":"again","id":"invoice","name":"second"}`)
	r.Stop()

	r.Launch()
	bus.Restart()
	awaitTriggerNames(r, "Invoice", "second", "third")
	require.Contains(t, getAPI(r, "outbox").Field("refused.0.reason"), "absent")
	r.AwaitPage("/triggers", "1 queued edit was refused")
	require.Equal(t, "second", postUntilAnswered(r, "updateTrigger", `{"requestId":"again","id":"invoice","name":"second"}`).Field("trigger.name"))
}

func TestOutboxOfAnotherPartitionIsShownWhileTheFirstIsSilent(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), rig.New(t, "--partitions", "2", "--partition", "1")
	r.UseNATS(bus.URL)
	r.Start()
	r.AwaitPage("/", "silent</span>")
	bus.Stop()
	r.AwaitPage("/readyz", "nats")
	mustQueue(r, "createTrigger", `{`+invoiceTriggerJSON+`}`)
	requireTexts(t, pageText(r, http.StatusServiceUnavailable, "/triggers"), "1 edit is queued", "The triggers cannot be read")
}

// A busFreezer relays connections to a server. While it is locked they stay open, and nothing passes.
type busFreezer struct {
	addr   string
	frozen sync.RWMutex
}

func startBusFreezer(t *testing.T, server string) *busFreezer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	f := &busFreezer{addr: listener.Addr().String()}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", server); err == nil {
				go f.relay(near, far)
				go f.relay(far, near)
			}
		}
	}()
	return f
}

func (f *busFreezer) relay(from, to net.Conn) {
	defer func() { _ = to.Close() }()
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		f.frozen.RLock()
		_, _ = to.Write(buf[:n])
		f.frozen.RUnlock()
		if err != nil {
			return
		}
	}
}

func TestOutboxTakesAFrozenBusForDown(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), rig.New(t)
	relay := startBusFreezer(t, strings.TrimPrefix(bus.URL, "nats://"))
	r.UseNATS("nats://" + relay.addr)
	r.Start()

	relay.frozen.Lock()
	thaw := sync.OnceFunc(relay.frozen.Unlock)
	defer thaw()
	mustQueue(r, "createTrigger", `{`+invoiceTriggerJSON+`}`)
	mustQueue(r, "updateTrigger", `{"id":"invoice","name":"second"}`)
	thaw()
	postUntilAnswered(r, "updateTrigger", `{"requestId":"after","id":"invoice","name":"third"}`)
	awaitTriggerNames(r, "Invoice", "second", "third")
}

func TestConsoleEditsDuringAnOutageUndoOnlyWhatWasRetyped(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), rig.New(t)
	r.UseNATS(bus.URL)
	r.Start()
	postUntilAnswered(r, "createTrigger", `{"requestId":"c",`+invoiceTriggerJSON+`}`)
	bus.Stop()
	r.AwaitPage("/readyz", "nats")

	require.Equal(t, "/triggers?done=queued", postForm(r, "/trigger/switch", "id=invoice&to=off").Header.Get("Location"))
	r.AwaitPage("/triggers", `aria-checked="false"`)
	early := readForm(r, "/trigger?id=invoice")
	early.save("name", "Renamed")
	early.save("topic", "order.sent")
	early.save("script", "wrong.js", "params", `{"n":1}`)
	second := early.save("name", "Other")
	require.Equal(t, http.StatusConflict, second.Status, "the second to change a field is told at once")
	requireTexts(t, second.Body, "<del>Renamed</del>", "<ins>Other</ins>")

	// A form that is opened now shows the queued edits, and can take one back.
	requireTexts(t, pageText(r, 200, "/triggers"), "script wrong.js", `params {"n":1}`)
	late := readForm(r, "/trigger?id=invoice")
	require.Equal(t, "wrong.js", late.fields.Get("script"))
	late.save("script", "wf-invoice.js", "params", "")

	bus.Restart()
	awaitTriggerNames(r, "Invoice", "Invoice", "Renamed", "Renamed", "Renamed", "Renamed")
	stored := rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{}).Items[0]
	require.Equal(t, "order.sent", stored.Topic)
	require.Equal(t, "wf-invoice.js", stored.Script)
	require.Nil(t, stored.Params)
	require.False(t, stored.Enabled)
}
