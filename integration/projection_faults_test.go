package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/projection"
)

func TestProjectionSurvivesAKillInMidCascade(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.New(t)}
	p.Env = []string{"RPDAG_FAILPOINT=projection/mid-cascade@2"}
	p.Start()
	p.Define(projCountries)
	p.Define(projCraft)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Fill(5000, "RU")

	// The worker, and the NATS inside it, may be dead before any answer leaves.
	require.NoError(t, p.NC.Publish(wire.ChangeRecords.Subject, []byte(`{"bundle":"space",`+rig.DictChanges("countries", rig.DictPut("RU", `{"name":"Renamed"}`))+`}`)))
	require.Equal(t, -1, p.Worker.Wait(t))
	require.Contains(t, p.Read("craft:en:c000000"), "Renamed")
	require.Contains(t, p.Read("craft:en:c004999"), "Russia")

	p.Env = nil
	p.Start()
	p.Settle()
	require.Contains(t, p.Read("craft:en:c004999"), "Renamed")
	require.EqualValues(t, 5000-2048, p.Metric(`rpdag_projection_cascade_invalidation_total{trigger_dict="countries"}`), "it goes on from its cursor")
	require.Zero(t, p.Metric("rpdag_projection_self_repairs_total"))
	p.RequireClean("craft", 5000)

	p.Stop()
	db, err := store.Open(p.Data, projection.Format)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	require.NoError(t, db.View(projection.Check))
}

func TestProjectionAppliesAHeavyMessageOnceAcrossAKill(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Stop()
	p.Env = []string{"RPDAG_FAILPOINT=DAG_DICT/after-fsync@1"}
	p.Start()
	changes := make([]string, 10_000)
	for i := range changes {
		changes[i] = fmt.Sprintf(`{"key":"k%d","version":1,"data":{"country":"RU"}}`, i%9000)
	}
	heavy := wire.RecordChanges{Request: wire.Request{RequestID: "heavy"}, Bundle: "space", Dictionary: "craft"}
	require.NoError(t, json.Unmarshal([]byte("["+strings.Join(changes, ",")+"]"), &heavy.Changes))
	body, err := wire.Encode(heavy)
	require.NoError(t, err)
	require.NoError(t, p.NC.Publish(wire.ChangeRecords.Subject, body))
	require.Equal(t, -1, p.Worker.Wait(t))

	p.Env = nil
	p.Start()
	p.Apply("craft", rig.DictPut("k1", `{}`))
	for i := range heavy.Changes {
		heavy.Changes[i].Version = nil
	}
	outcome := rig.Send(p.Rig, wire.ChangeRecords, heavy)
	require.Equal(t, []int{9000, 1000}, []int{outcome.Applied, outcome.Stale}, "the first outcome")
	p.Settle()
	require.Equal(t, `{"businessKey":"k1"}`, p.Read("craft:en:k1"), "a repeated requestId changes nothing")
	p.RequireClean("craft", 9000)
}

func TestProjectionOutlastsValkey(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Apply("craft", rig.DictPut("ISS", `{"country":"RU"}`))

	p.Do("FLUSHALL", "SYNC")
	p.AwaitLabel("craft:en:ISS", "Russia")

	p.Valkey.Kill()
	require.Equal(t, 1, p.Change("craft", rig.DictPut("MIR", `{"country":"RU"}`)).Applied)
	testenv.Eventually(t, func() error {
		if status := p.Status(); status.Dirty == 0 || status.LagMs == 0 || status.Error == "" {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	p.Valkey.Restart()
	p.Settle()
	p.RequireClean("craft", 2)

	p.Valkey.Signal(syscall.SIGSTOP)
	for i := range 5 {
		p.Change("countries", rig.DictPut("RU", fmt.Sprintf(`{"name":"Name %d"}`, i)))
	}
	p.Valkey.Signal(syscall.SIGCONT)
	p.Settle()
	p.RequireClean("craft", 2)

	p.Valkey.Command("CONFIG", "SET", "maxmemory", "1")
	p.Change("craft", rig.DictPut("Salyut", `{}`))
	testenv.Eventually(t, func() error {
		if status := p.Status(); !strings.Contains(status.Error, "OOM") {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	p.Valkey.Command("CONFIG", "SET", "maxmemory", "0")
	p.Settle()
	p.RequireClean("craft", 3)
}

func TestProjectionMendsAValkeyThatWentBackInTime(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Define(`"name":"old","projection":true,"locales":["en"]`)
	p.Apply("old", rig.DictPut("1", `{}`))
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Apply("craft", rig.DictPut("ISS", `{"country":"RU"}`), rig.DictPut("MIR", `{"country":"SU"}`))
	p.Valkey.Command("SAVE")
	p.Apply("countries", rig.DictPut("RU", `{"name":"Renamed"}`))
	p.Submit("drop", `"dictionary":"old"`)
	p.Apply("craft", projDelete("MIR"))

	p.Valkey.Restart()
	p.KV = p.Valkey.Connect()
	p.Settle()
	require.Contains(t, p.Read("craft:en:ISS"), "Renamed")
	require.Equal(t, []string{
		"dict:space:craft:en:ISS", "dict:space:craft:ru:ISS", "dictidx:space:craft", "fk:space:countries:RU",
	}, p.List("KEYS", "[df]*"))
	p.RequireClean("craft", 1)
}

func TestProjectionNoticesOneLostShard(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.New(t)}
	shards := testenv.StartValkeyCluster(t, 3)
	p.ValkeyURL, p.KV = shards[0].URL, shards[0].Connect()
	p.Start()
	p.Define(projCountries)
	p.Define(projCraft)
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Fill(200, "RU")
	for i, shard := range shards {
		// The strays come first, since the repair may be over as soon as the flush is. Every shard gets some.
		for n := range 20 {
			p.Do("SET", fmt.Sprint("dict:space:craft:en:stray", n), "{}")
		}
		shard.Command("FLUSHALL")
		p.Settle()
		p.RequireClean("craft", 200)
		require.EqualValues(t, i+1, p.Metric("rpdag_projection_self_repairs_total"))
	}
}

func TestProjectionNeverShowsAnOldLabelDuringARebuild(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Apply("countries", rig.DictPut("RU", `{"name":"Outdated"}`))
	p.Fill(3000, "RU")
	for range 300 {
		p.Publish("dag.dict.records", `{"bundle":"space",`+rig.DictChanges("countries", rig.DictPut("RU", `{"name":"Outdated"}`))+`}`)
	}
	p.Apply("countries", rig.DictPut("RU", projRussia))
	p.Stop()
	require.NoError(t, os.Remove(filepath.Join(p.Data, "dict.db")))
	p.Do("SET", "dict:space:craft:en:stray", "{}")

	monitor, err := net.Dial("tcp", p.Valkey.Addr)
	require.NoError(t, err)
	defer func() { _ = monitor.Close() }()
	require.NoError(t, monitor.SetDeadline(time.Now().Add(3*testenv.Patience)))
	_, err = fmt.Fprint(monitor, "MONITOR\r\n")
	require.NoError(t, err)
	commands := bufio.NewReader(monitor)
	_, err = commands.ReadString('\n')
	require.NoError(t, err)

	p.Start("--adopt")
	p.AwaitDrained()
	p.Settle()
	p.Do("GET", "end-of-rebuild")
	written := 0
	for line := ""; !strings.Contains(line, "end-of-rebuild"); written += strings.Count(line, "Russia") {
		line, err = commands.ReadString('\n')
		require.NoError(t, err)
		require.False(t, strings.Contains(line, "Outdated"))
	}
	require.GreaterOrEqual(t, written, 3000)
	p.RequireClean("craft", 3000)
}

func TestProjectionParksASetOfAnotherTypeAndGoesOn(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.Do("SET", "fk:space:countries:RU", "someone else's")
	p.Change("craft", rig.DictPut("ISS", `{"country":"RU"}`), rig.DictPut("Hubble", `{"country":"US"}`))
	testenv.Eventually(t, func() error {
		if status := p.Status(); status.ParkedCount != 1 || status.Dirty != 1 {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	parked := p.Status().Parked[0]
	require.Contains(t, parked.Reason, "WRONGTYPE")
	require.Equal(t, wire.ParkedKey{Bundle: "space", Dictionary: "craft", Key: "ISS", ValkeyKey: "fk:space:countries:RU", Reason: parked.Reason}, parked)
	require.Equal(t, []string{"craft:Hubble"}, p.List("SMEMBERS", "fk:space:countries:US"))
	p.Change("countries", rig.DictPut("RU", projRussia))
	p.AwaitLabel("craft:en:ISS", "Russia")

	value, _ := p.Do("GETDEL", "fk:space:countries:RU").ToString()
	require.Equal(t, "someone else's", value)
	p.Settle()
	p.RequireClean("craft", 2)
}
