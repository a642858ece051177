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
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/projection"
)

// awaitLabel watches Valkey alone, as a reader would.
func (p projRig) awaitLabel(key, label string) {
	p.t.Helper()
	testenv.Eventually(p.t, func() error {
		if value := p.read(key); !strings.Contains(value, label) {
			return fmt.Errorf("%s holds %q", key, value)
		}
		return nil
	})
}

func TestProjectionSurvivesAKillInMidCascade(t *testing.T) {
	t.Parallel()
	p := projRig{newRig(t)}
	p.env = []string{"RPDAG_FAILPOINT=projection/mid-cascade@2"}
	p.start()
	p.define(projCountries)
	p.define(projCraft)
	p.apply("countries", projPut("RU", projRussia))
	p.fill(5000, "RU")

	// The worker, and the NATS inside it, may be dead before any answer leaves.
	require.NoError(t, p.nc.Publish(wire.ChangeRecords.Subject, []byte(`{"bundle":"space",`+projChanges("countries", projPut("RU", `{"name":"Renamed"}`))+`}`)))
	require.Equal(t, -1, p.worker.Wait(t))
	require.Contains(t, p.read("craft:en:c000000"), "Renamed")
	require.Contains(t, p.read("craft:en:c004999"), "Russia")

	p.env = nil
	p.start()
	p.settle()
	require.Contains(t, p.read("craft:en:c004999"), "Renamed")
	require.EqualValues(t, 5000-2048, p.metric(`rpdag_projection_cascade_invalidation_total{trigger_dict="countries"}`), "it goes on from its cursor")
	require.Zero(t, p.metric("rpdag_projection_self_repairs_total"))
	p.requireClean("craft", 5000)

	p.stop()
	db, err := store.Open(p.data, projection.Format)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	require.NoError(t, db.View(projection.Check))
}

func TestProjectionAppliesAHeavyMessageOnceAcrossAKill(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.stop()
	p.env = []string{"RPDAG_FAILPOINT=DAG_DICT/after-fsync@1"}
	p.start()
	changes := make([]string, 10_000)
	for i := range changes {
		changes[i] = fmt.Sprintf(`{"key":"k%d","version":1,"data":{"country":"RU"}}`, i%9000)
	}
	heavy := wire.RecordChanges{Request: wire.Request{RequestID: "heavy"}, Bundle: "space", Dictionary: "craft"}
	require.NoError(t, json.Unmarshal([]byte("["+strings.Join(changes, ",")+"]"), &heavy.Changes))
	body, err := wire.Encode(heavy)
	require.NoError(t, err)
	require.NoError(t, p.nc.Publish(wire.ChangeRecords.Subject, body))
	require.Equal(t, -1, p.worker.Wait(t))

	p.env = nil
	p.start()
	p.apply("craft", projPut("k1", `{}`))
	for i := range heavy.Changes {
		heavy.Changes[i].Version = nil
	}
	outcome := send(p.rig, wire.ChangeRecords, heavy)
	require.Equal(t, []int{9000, 1000}, []int{outcome.Applied, outcome.Stale}, "the first outcome")
	p.settle()
	require.Equal(t, `{"businessKey":"k1"}`, p.read("craft:en:k1"), "a repeated requestId changes nothing")
	p.requireClean("craft", 9000)
}

func TestProjectionOutlastsValkey(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.apply("countries", projPut("RU", projRussia))
	p.apply("craft", projPut("ISS", `{"country":"RU"}`))

	p.do("FLUSHALL", "SYNC")
	p.awaitLabel("craft:en:ISS", "Russia")

	p.valkey.Kill()
	require.Equal(t, 1, p.change("craft", projPut("MIR", `{"country":"RU"}`)).Applied)
	testenv.Eventually(t, func() error {
		if status := p.status(); status.Dirty == 0 || status.LagMs == 0 || status.Error == "" {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	p.valkey.Restart()
	p.settle()
	p.requireClean("craft", 2)

	p.valkey.Signal(syscall.SIGSTOP)
	for i := range 5 {
		p.change("countries", projPut("RU", fmt.Sprintf(`{"name":"Name %d"}`, i)))
	}
	p.valkey.Signal(syscall.SIGCONT)
	p.settle()
	p.requireClean("craft", 2)

	p.valkey.Command("CONFIG", "SET", "maxmemory", "1")
	p.change("craft", projPut("Salyut", `{}`))
	testenv.Eventually(t, func() error {
		if status := p.status(); !strings.Contains(status.Error, "OOM") {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	p.valkey.Command("CONFIG", "SET", "maxmemory", "0")
	p.settle()
	p.requireClean("craft", 3)
}

func TestProjectionMendsAValkeyThatWentBackInTime(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.define(`"name":"old","projection":true,"locales":["en"]`)
	p.apply("old", projPut("1", `{}`))
	p.apply("countries", projPut("RU", projRussia))
	p.apply("craft", projPut("ISS", `{"country":"RU"}`), projPut("MIR", `{"country":"SU"}`))
	p.valkey.Command("SAVE")
	p.apply("countries", projPut("RU", `{"name":"Renamed"}`))
	p.submit("drop", `"dictionary":"old"`)
	p.apply("craft", projDelete("MIR"))

	p.valkey.Restart()
	p.kv = p.valkey.Connect()
	p.settle()
	require.Contains(t, p.read("craft:en:ISS"), "Renamed")
	require.Equal(t, []string{
		"dict:space:craft:en:ISS", "dict:space:craft:ru:ISS", "dictidx:space:craft", "fk:space:countries:RU", "rpdag:projection:writes",
	}, p.list("KEYS", "*"))
	p.requireClean("craft", 1)
}

func TestProjectionNoticesOneLostShard(t *testing.T) {
	t.Parallel()
	p := projRig{newRig(t)}
	shards := testenv.StartValkeyCluster(t, 3)
	p.valkeyURL, p.kv = shards[0].URL, shards[0].Connect()
	p.start()
	p.define(projCountries)
	p.define(projCraft)
	p.apply("countries", projPut("RU", projRussia))
	p.fill(200, "RU")
	for i, shard := range shards {
		// The strays come first, since the repair may be over as soon as the flush is. Every shard gets some.
		for n := range 20 {
			p.do("SET", fmt.Sprint("dict:space:craft:en:stray", n), "{}")
		}
		shard.Command("FLUSHALL")
		p.settle()
		p.requireClean("craft", 200)
		require.EqualValues(t, i+1, p.metric("rpdag_projection_self_repairs_total"))
	}
}

func TestProjectionNeverShowsAnOldLabelDuringARebuild(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.apply("countries", projPut("RU", `{"name":"Outdated"}`))
	p.fill(3000, "RU")
	for range 300 {
		p.publish("dag.dict.records", `{"bundle":"space",`+projChanges("countries", projPut("RU", `{"name":"Outdated"}`))+`}`)
	}
	p.apply("countries", projPut("RU", projRussia))
	p.stop()
	require.NoError(t, os.Remove(filepath.Join(p.data, "dict.db")))
	p.do("SET", "dict:space:craft:en:stray", "{}")

	monitor, err := net.Dial("tcp", p.valkey.Addr)
	require.NoError(t, err)
	defer func() { _ = monitor.Close() }()
	require.NoError(t, monitor.SetDeadline(time.Now().Add(3*testenv.Patience)))
	_, err = fmt.Fprint(monitor, "MONITOR\r\n")
	require.NoError(t, err)
	commands := bufio.NewReader(monitor)
	_, err = commands.ReadString('\n')
	require.NoError(t, err)

	p.start("--adopt")
	p.awaitDrained()
	p.settle()
	p.do("GET", "end-of-rebuild")
	written := 0
	for line := ""; !strings.Contains(line, "end-of-rebuild"); written += strings.Count(line, "Russia") {
		line, err = commands.ReadString('\n')
		require.NoError(t, err)
		require.False(t, strings.Contains(line, "Outdated"))
	}
	require.GreaterOrEqual(t, written, 3000)
	p.requireClean("craft", 3000)
}

func TestProjectionParksASetOfAnotherTypeAndGoesOn(t *testing.T) {
	t.Parallel()
	p := startSpace(t)
	p.do("SET", "fk:space:countries:RU", "someone else's")
	p.change("craft", projPut("ISS", `{"country":"RU"}`), projPut("Hubble", `{"country":"US"}`))
	testenv.Eventually(t, func() error {
		if status := p.status(); status.ParkedCount != 1 || status.Dirty != 1 {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	parked := p.status().Parked[0]
	require.Contains(t, parked.Reason, "WRONGTYPE")
	require.Equal(t, wire.ParkedKey{Bundle: "space", Dictionary: "craft", Key: "ISS", ValkeyKey: "fk:space:countries:RU", Reason: parked.Reason}, parked)
	require.Equal(t, []string{"craft:Hubble"}, p.list("SMEMBERS", "fk:space:countries:US"))
	p.change("countries", projPut("RU", projRussia))
	p.awaitLabel("craft:en:ISS", "Russia")

	value, _ := p.do("GETDEL", "fk:space:countries:RU").ToString()
	require.Equal(t, "someone else's", value)
	p.settle()
	p.requireClean("craft", 2)
}
