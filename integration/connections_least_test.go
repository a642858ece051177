package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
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

const exampleUsers = "../docs/examples/nats-users.conf"

// newLeastRig is a rig on servers that have the manual's users. Its own connections are the operator's
// on NATS and an administrator's on Valkey.
func newLeastRig(t *testing.T, natsUsers string) (*rig.Rig, *violationLog) {
	r, denied := rig.New(t), &violationLog{}
	passwords := "RUNTIME_PASSWORD: runtime\nOPERATOR_PASSWORD: operator\nWORKER_PASSWORD: worker\n"
	users := rig.Surely(server.ProcessConfigFile(r.DictFile("nats.conf", passwords+string(fileBytes(t, natsUsers))))).Users
	broker := testenv.StartNATS(t, func(o *server.Options) { o.Users = users })
	broker.Server.SetLogger(denied, false, false)
	r.UseNATS(broker.URL, nats.UserInfo("operator", "operator"))

	acl := r.DictFile("users.acl", string(fileBytes(t, "../docs/examples/valkey-users.acl"))+"user admin on >admin ~* +@all\n")
	r.Valkey = testenv.StartValkey(t, "--aclfile", acl)
	r.KV = rig.Surely(valkey.NewClient(valkey.ClientOption{InitAddress: []string{r.Valkey.Addr}, Username: "admin", Password: "admin", DisableCache: true}))
	t.Cleanup(r.KV.Close)
	// As the manual advises for Valkey 9. An older server refuses the rule, and never logs the command.
	if err := r.KV.Do(r.Ctx(), r.KV.B().Arbitrary("ACL", "SETUSER", "worker", "+delifeq").Build()).Error(); err != nil {
		require.ErrorContains(t, err, "Unknown command")
	}
	r.ValkeyURL = r.Valkey.URL
	r.Env = []string{"RPDAG_NATS_USER=operator", "RPDAG_NATS_PASSWORD=operator", "RPDAG_VALKEY_USER=operator", "RPDAG_VALKEY_PASSWORD=operator-password"}
	r.Flags = []string{"--nats-user", "worker", "--nats-password", "worker", "--valkey-user", "worker", "--valkey-password", "worker-password"}
	return r, denied
}

func valkeyUserURL(r *rig.Rig, user string) string {
	return fmt.Sprintf("valkey://%s:%[1]s-password@%s", user, r.Valkey.Addr)
}

func TestConnectionsNeedOnlyTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	r, denied := newLeastRig(t, exampleUsers)
	second := r.Rival()
	r.Launch(rig.PartitionFlags(0, 2)...)
	second.Launch(rig.PartitionFlags(1, 2)...)
	r.AwaitReadyz()
	second.AwaitReadyz()

	runtime := *r
	runtime.ValkeyURL = valkeyUserURL(r, "runtime")
	runtime.Connect(nats.UserInfo("runtime", "runtime"))
	r.AddTrigger("t", "order.paid")
	cache, _ := runtime.RunTriggerCache(runtime.NC, client.TriggerCacheConfig{Handler: func(client.Firing) {}})
	require.Len(t, cache.Set().Items, 1)
	rig.Ask(&runtime, wire.ListAvailableWorkflows, wire.Empty{})
	recorder := runtime.StartRecorder(client.RecorderConfig{Partitions: 2})
	runtime.AwaitPacking(recorder)
	r.CommitTo(wire.PartitionOf("run1", 2), rig.NodeEntry("run1", 2, paddedEntry(20_000)))
	for i := range 10 {
		run := recorder.Start("w.js", client.RunOptions{ID: fmt.Sprint("run", i)})
		run.Open("long", strings.Repeat("x", 20_000)).Close(nil, nil)
		run.Close(nil)
	}
	require.NoError(t, recorder.Flush(r.Ctx()))

	loadSpace(r)
	space := rig.DictRig{Rig: r}
	require.Equal(t, 200, r.PostAPI(wire.DefineDictionary.Name, `{"bundle":"space",`+projCraft+`}`).Status)
	for _, changes := range []string{rig.DictPut("ISS", `{"country":"RU"}`) + "," + rig.DictPut("MIR", `{"country":"RU"}`), projDelete("MIR")} {
		require.Equal(t, 200, r.PostAPI(wire.ChangeRecords.Name, `{"bundle":"space",`+rig.DictChanges("craft", changes)+`}`).Status)
		space.Settle()
	}
	space.RequireClean("craft", 1)
	reader := rig.Surely(valkey.NewClient(valkey.MustParseURL(valkeyUserURL(r, "reader") + "?client_cache=0")))
	t.Cleanup(reader.Close)
	require.NoError(t, reader.Do(r.Ctx(), reader.B().Get().Key("dict:space:craft:en:ISS").Build()).Error())
	rig.Send(r, wire.Backfill, wire.BackfillRequest{Bundle: "space", Dictionary: "craft"})
	space.Settle()

	r.Set(rig.DoneRun("unannounced"), rig.Pack(rig.NodeEntry("unannounced", 1, paddedEntry(100))))
	require.Equal(t, 1, r.Announce("dag:log:gone:exec").FailedCount)
	require.Positive(t, runRecover(r).Committed)
	require.Positive(t, runReplay(r, "--since", "1h").Committed)
	require.Len(t, strings.Fields(r.MustCLI("runs", "list", "--quiet")), 11)
	r.MustCLI("runs", "show", "run1", "--follow")
	r.MustCLI("status")

	// The sweep of Valkey and the follow-up need permissions too.
	r.CommitTo(0, slices.Concat(personalRun("ann", "", wire.Running, "Ann"), personalRun("ann-child", "ann", wire.Done, "Ann"))...)
	r.Set(rig.Pack(personalNode("ann", 2, wire.Done, "Ann"), rig.DoneRun("bob")))
	require.Equal(t, "Erased 2 runs.\n", r.MustCLI("runs", "erase", "ann", "--yes"))
	awaitGoneFromValkey(r, "Ann")
	require.Equal(t, 200, second.PostAPI(wire.EraseRuns.Name, `{"ids":["run2"]}`).Status)
	require.Equal(t, 200, second.PostAPI(wire.UpdateTrigger.Name, `{"id":"t","enabled":false}`).Status)
	r.Stop()
	r.Launch(rig.PartitionFlags(0, 2)...)
	r.AwaitReadyz()
	require.Empty(t, denied.String())
	require.Empty(t, rig.Surely(r.KV.Do(r.Ctx(), r.KV.B().Arbitrary("ACL", "LOG").Build()).ToAny()))

	// The lists do bind: a runtime can neither edit triggers, nor erase, nor read entries.
	for _, subject := range []string{wire.DeleteTrigger.Subject, wire.EraseSubject(0), wire.EraseSubject(1), wire.EraseFirings.Subject} {
		require.NoError(t, runtime.NC.Publish(subject, []byte(`{}`)))
		require.NoError(t, runtime.NC.Flush())
		require.ErrorIs(t, runtime.NC.LastError(), nats.ErrPermissionViolation)
		require.ErrorContains(t, runtime.NC.LastError(), `"`+subject+`"`)
	}
	require.ErrorContains(t, reader.Do(r.Ctx(), reader.B().Get().Key("dag:log:run1:exec").Build()).Error(), "NOPERM")
}

func TestConnectionsNameAMissingPermission(t *testing.T) {
	t.Parallel()
	r, _ := newLeastRig(t, exampleUsers)
	r.Launch("--nats-user", "operator", "--nats-password", "operator")
	r.AwaitUnready("Permissions Violation")
}
