package integration

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// violationLog collects what a NATS server denies.
type violationLog struct {
	server.Logger
	mu    sync.Mutex
	lines []string
}

func (*violationLog) Noticef(string, ...any) {}
func (*violationLog) Warnf(string, ...any)   {}

func (l *violationLog) Errorf(format string, v ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line := fmt.Sprintf(format, v...); strings.Contains(line, "Violation") {
		l.lines = append(l.lines, line)
	}
}

func (l *violationLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "\n")
}

// newLeastRig is a rig on servers that have the manual's users. Its own connections are the operator's
// on NATS and an administrator's on Valkey.
func newLeastRig(t *testing.T) (*rig, *violationLog) {
	r, denied := newRig(t), &violationLog{}
	passwords := "RUNTIME_PASSWORD: runtime\nOPERATOR_PASSWORD: operator\nWORKER_PASSWORD: worker\n"
	users := surely(server.ProcessConfigFile(r.dictFile("nats.conf", passwords+string(fileBytes(t, "../docs/examples/nats-users.conf"))))).Users
	broker := testenv.StartNATS(t, func(o *server.Options) { o.Users = users })
	broker.Server.SetLogger(denied, false, false)
	r.useNATS(broker.URL, nats.UserInfo("operator", "operator"))

	acl := r.dictFile("users.acl", string(fileBytes(t, "../docs/examples/valkey-users.acl"))+"user admin on >admin ~* +@all\n")
	r.valkey = testenv.StartValkey(t, "--aclfile", acl)
	r.kv = surely(valkey.NewClient(valkey.ClientOption{InitAddress: []string{r.valkey.Addr}, Username: "admin", Password: "admin", DisableCache: true}))
	t.Cleanup(r.kv.Close)
	// As the manual advises for Valkey 9. An older server refuses the rule, and never logs the command.
	if err := r.kv.Do(r.ctx(), r.kv.B().Arbitrary("ACL", "SETUSER", "worker", "+delifeq").Build()).Error(); err != nil {
		require.ErrorContains(t, err, "Unknown command")
	}
	r.valkeyURL = r.valkey.URL
	r.env = []string{"RPDAG_NATS_USER=operator", "RPDAG_NATS_PASSWORD=operator", "RPDAG_VALKEY_USER=operator", "RPDAG_VALKEY_PASSWORD=operator-password"}
	r.flags = []string{"--nats-user", "worker", "--nats-password", "worker", "--valkey-user", "worker", "--valkey-password", "worker-password"}
	return r, denied
}

func (r *rig) valkeyUserURL(user string) string {
	return fmt.Sprintf("valkey://%s:%[1]s-password@%s", user, r.valkey.Addr)
}

func TestConnectionsNeedOnlyTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	r, denied := newLeastRig(t)
	second := r.rival()
	r.launch(partitionFlags(0, 2)...)
	second.launch(partitionFlags(1, 2)...)
	r.awaitReadyz()
	second.awaitReadyz()

	runtime := *r
	runtime.valkeyURL = r.valkeyUserURL("runtime")
	runtime.connect(nats.UserInfo("runtime", "runtime"))
	r.addTrigger("t", "order.paid")
	cache, _ := runtime.runTriggerCache(runtime.nc, client.TriggerCacheConfig{Handler: func(client.Firing) {}})
	require.Len(t, cache.Set().Items, 1)
	ask(&runtime, wire.ListAvailableWorkflows, wire.Empty{})
	recorder := runtime.startRecorder(client.RecorderConfig{Partitions: 2})
	for i := range 10 {
		run := recorder.Start("w.js", client.RunOptions{ID: fmt.Sprint("run", i)})
		run.Open("long", strings.Repeat("x", 20_000)).Close(nil, nil)
		run.Close(nil)
	}
	require.NoError(t, recorder.Flush(r.ctx()))

	r.loadSpace()
	space := projRig{r}
	require.Equal(t, 200, r.postAPI(wire.DefineDictionary.Name, `{"bundle":"space",`+projCraft+`}`).status)
	for _, changes := range []string{projPut("ISS", `{"country":"RU"}`) + "," + projPut("MIR", `{"country":"RU"}`), projDelete("MIR")} {
		require.Equal(t, 200, r.postAPI(wire.ChangeRecords.Name, `{"bundle":"space",`+projChanges("craft", changes)+`}`).status)
		space.settle()
	}
	space.requireClean("craft", 1)
	reader := surely(valkey.NewClient(valkey.MustParseURL(r.valkeyUserURL("reader") + "?client_cache=0")))
	t.Cleanup(reader.Close)
	require.NoError(t, reader.Do(r.ctx(), reader.B().Get().Key("dict:space:craft:en:ISS").Build()).Error())
	send(r, wire.Backfill, wire.BackfillRequest{Bundle: "space", Dictionary: "craft"})
	space.settle()

	r.set(doneRun("unannounced"))
	require.Equal(t, 1, r.announce("dag:log:gone:exec").FailedCount)
	require.Positive(t, r.runRecover().Committed)
	require.Positive(t, r.runReplay("--since", "1h").Committed)
	require.Len(t, strings.Fields(r.mustCLI("runs", "list", "--quiet")), 11)
	r.mustCLI("runs", "show", "run1", "--follow")
	r.mustCLI("status")
	require.Equal(t, 200, second.postAPI(wire.UpdateTrigger.Name, `{"id":"t","enabled":false}`).status)
	r.stop()
	r.launch(partitionFlags(0, 2)...)
	r.awaitReadyz()
	require.Empty(t, denied.String())
	require.Empty(t, surely(r.kv.Do(r.ctx(), r.kv.B().Arbitrary("ACL", "LOG").Build()).ToAny()))

	// The lists do bind: a runtime can neither edit triggers nor read entries.
	require.NoError(t, runtime.nc.Publish("dag.triggers.delete", []byte(`{"id":"t"}`)))
	require.NoError(t, runtime.nc.Flush())
	require.ErrorIs(t, runtime.nc.LastError(), nats.ErrPermissionViolation)
	require.ErrorContains(t, reader.Do(r.ctx(), reader.B().Get().Key("dag:log:run1:exec").Build()).Error(), "NOPERM")
}

func TestConnectionsNameAMissingPermission(t *testing.T) {
	t.Parallel()
	r, _ := newLeastRig(t)
	r.launch("--nats-user", "operator", "--nats-password", "operator")
	r.awaitUnready("Permissions Violation")
}
