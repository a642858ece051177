package integration

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func (r *rig) mustQueue(name, body string) {
	r.t.Helper()
	reply := r.postAPI(name, body)
	require.Equal(r.t, http.StatusAccepted, reply.status, reply.body)
	require.Equal(r.t, "queued", reply.field("status"))
	require.NotEmpty(r.t, reply.field("requestId"))
}

// awaitPage waits until a path's body holds a text.
func (r *rig) awaitPage(path, text string) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if _, body := r.get(path); !strings.Contains(body, text) {
			return fmt.Errorf("%s lacks %q:\n%s", path, text, body)
		}
		return nil
	})
}

// awaitTriggerNames waits until the history holds exactly these names, oldest first.
func (r *rig) awaitTriggerNames(names ...string) {
	r.t.Helper()
	r.awaitPage("/api/v1/outbox", `"items":[]`)
	r.awaitReady()
	r.awaitDrained()
	var got []string
	for _, change := range ask(r, wire.TriggerHistory, wire.HistoryRequest{}).Items {
		got = append([]string{change.Trigger.Name}, got...)
	}
	require.Equal(r.t, names, got)
}

func TestOutboxKeepsEditsInOrderThroughAnOutageAndACrash(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), newRig(t)
	r.useNATS(bus.URL)
	r.start()
	bus.Stop()
	r.awaitPage("/readyz", "nats")

	r.mustQueue("createTrigger", `{`+invoiceTriggerJSON+`}`)
	r.mustQueue("updateTrigger", `{"requestId":"again","id":"invoice","name":"second"}`)
	r.mustQueue("updateTrigger", `{"id":"absent","enabled":false}`)
	require.Equal(t, http.StatusBadRequest, r.postAPI("createTrigger", `{"name":"loop","topic":">","script":"s"}`).status)
	require.Equal(t, http.StatusServiceUnavailable, r.postAPI("backfill", `{"bundle":"b","dictionary":"d"}`).status)

	r.worker.Kill()
	r.launch()
	r.awaitPage("/triggers", "3 edits are queued")
	require.Equal(t, 3.0, r.metric("rpdag_outbox_edits"))
	r.mustQueue("updateTrigger", `{"id":"invoice","name":"third"}`)
	r.mustQueue("updateTrigger", `{"requestId":"again","id":"invoice","name":"second"}`)
	r.stop()

	r.launch()
	bus.Restart()
	r.awaitTriggerNames("Invoice", "second", "third")
	require.Contains(t, r.getAPI("outbox").field("refused.0.reason"), "absent")
	r.awaitPage("/triggers", "1 queued edit was refused")
	require.Equal(t, "second", r.postUntilAnswered("updateTrigger", `{"requestId":"again","id":"invoice","name":"second"}`).field("trigger.name"))
}

func TestOutboxOfAnotherPartitionIsShownWhileTheFirstIsSilent(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), newRig(t, "--partitions", "2", "--partition", "1")
	r.useNATS(bus.URL)
	r.start()
	r.awaitPage("/", "silent</span>")
	bus.Stop()
	r.awaitPage("/readyz", "nats")
	r.mustQueue("createTrigger", `{`+invoiceTriggerJSON+`}`)
	requireTexts(t, r.pageText(http.StatusServiceUnavailable, "/triggers"), "1 edit is queued", "The triggers cannot be read")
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
	bus, r := testenv.StartNATS(t), newRig(t)
	relay := startBusFreezer(t, strings.TrimPrefix(bus.URL, "nats://"))
	r.useNATS("nats://" + relay.addr)
	r.start()

	relay.frozen.Lock()
	thaw := sync.OnceFunc(relay.frozen.Unlock)
	defer thaw()
	r.mustQueue("createTrigger", `{`+invoiceTriggerJSON+`}`)
	r.mustQueue("updateTrigger", `{"id":"invoice","name":"second"}`)
	thaw()
	r.postUntilAnswered("updateTrigger", `{"requestId":"after","id":"invoice","name":"third"}`)
	r.awaitTriggerNames("Invoice", "second", "third")
}

func TestConsoleEditsDuringAnOutageUndoOnlyWhatWasRetyped(t *testing.T) {
	t.Parallel()
	bus, r := testenv.StartNATS(t), newRig(t)
	r.useNATS(bus.URL)
	r.start()
	r.postUntilAnswered("createTrigger", `{"requestId":"c",`+invoiceTriggerJSON+`}`)
	bus.Stop()
	r.awaitPage("/readyz", "nats")

	require.Equal(t, "/triggers?done=queued", r.postForm("/trigger/switch", "id=invoice&to=off").header.Get("Location"))
	r.awaitPage("/triggers", `aria-checked="false"`)
	r.postForm("/trigger", "id=invoice&revision=1&name=Renamed&topic=order.paid.>&script=wf-invoice.js")
	r.postForm("/trigger", "id=invoice&revision=1&name=Invoice&topic=order.sent&script=wf-invoice.js")

	// A form that is opened now shows the queued edits, and can take one back.
	r.postForm("/trigger", `id=invoice&revision=1&name=Invoice&topic=order.paid.>&script=wrong.js&params={"n":1}`)
	_, form := r.get("/trigger?id=invoice")
	requireTexts(t, form, `value="Renamed"`, `value="order.sent"`, `value="wrong.js"`, "&#34;n&#34;: 1", `name="queued" value="4"`)
	r.postForm("/trigger", "id=invoice&revision=1&queued=4&name=Renamed&topic=order.sent&script=wf-invoice.js")

	bus.Restart()
	r.awaitTriggerNames("Invoice", "Invoice", "Renamed", "Renamed", "Renamed", "Renamed")
	stored := ask(r, wire.ListTriggers, wire.TriggerListRequest{}).Items[0]
	require.Equal(t, "order.sent", stored.Topic)
	require.Equal(t, "wf-invoice.js", stored.Script)
	require.Nil(t, stored.Params)
	require.False(t, stored.Enabled)
}
