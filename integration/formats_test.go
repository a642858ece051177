package integration

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// The fixtures in testdata/formats have version 1 and are never written again: every later build must
// open them. A release with a new version adds a folder of its own.
var newFixtures = flag.String("formats.write", "", "write fixtures of the present formats into this new `folder`")

var fixtureFormats = []store.Format{runlog.Format, triggers.Format, projection.Format, outbox.Format}

// fixtureEntries has an open tree, whose entries lie loose, a packed run and an entry in chunks.
var fixtureEntries = []rig.Entry{
	rig.RunEntry("parent", `{"workflow":"p.js","status":"running","startedAt":1788000000000,"labels":{"order":"42"}}`),
	rig.NodeEntry("parent", 1, `KVJ0{"node":"load","kind":"node","state":"done","result":{"id":9007199254740993}}`),
	rig.NodeEntry("parent", 2, `{"node":"call","kind":"sub","state":"running"}`),
	rig.RunEntry("child", `{"workflow":"c.js","status":"failed","error":"нет","startedAt":1788000000005,"endedAt":1788000000009,"parentExecutionId":"parent","parentSeq":2}`),
	rig.NodeEntry("child", 1, paddedEntry(300<<10)),
	rig.NodeEntry("child", 2, `{"node":"pay","kind":"node","state":"failed","error":"declined"}`),
}

const (
	fixtureTrigger = `{"requestId":"remembered","id":"kept","name":"first","topic":"order.>","script":"s","params":{"a":1},"actor":"ops"}`
	fixtureEdit    = `{"id":"kept","name":"from the outbox"}`
)

// makeFixtures stops a worker that has work of every kind outstanding, and keeps its files.
func makeFixtures(t *testing.T, dir string) {
	require.NoError(t, os.Mkdir(dir, 0o755))
	bus, r := testenv.StartNATS(t), rig.New(t, "--max-runs", "1")
	r.UseNATS(bus.URL)
	r.Start()
	r.Commit(rig.DoneRun("evicted"), rig.DoneRun("evicted too"))
	awaitRunCount(r, 1)
	r.Stop()
	r.Start("--max-runs", "0")
	r.Commit(fixtureEntries...)
	r.Announce("session:1")

	r.Publish(wire.CreateTrigger.Subject, fixtureTrigger)
	switchTrigger(r, "kept", false)
	r.AddTrigger("deleted", "a.b")
	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "deleted"})

	r.Valkey.Command("SET", "fk:fleet:countries:C2", "no set")
	put := func(messages ...rig.ChaosMessage) {
		for _, m := range messages {
			r.Publish(m.Subject, m.Body)
		}
		r.AwaitDrained()
	}
	country := func(name string) rig.ChaosMessage {
		return rig.FleetChanges("countries", []string{`{"key":"C1","data":{"name":{"en":"` + name + `"}}}`}, 0, 0)
	}
	backfill := rig.ChaosMessage{Subject: wire.Backfill.Subject, Body: `{"bundle":"fleet","dictionary":"ships"}`}
	put(rig.NewFleetModel().Due...)
	put(country("Before"), rig.FleetChanges("ships", []string{
		rig.FleetChange("S1", new(int64(1)), rig.FleetShip{Country: "C1", Tonnage: 10}), rig.FleetChange("S2", new(int64(2)), rig.FleetShip{Country: "C2", Tonnage: 20}), rig.FleetChange("S3", new(int64(3)), nil),
	}, 0, 0), backfill)
	r.AwaitPage("/api/v1/projectionStatus", `"state":"done"`)
	r.AwaitPage("/api/v1/projectionStatus", `"parkedCount":1`)
	r.Valkey.Kill()
	r.AwaitPage("/api/v1/projectionStatus", `"error"`)
	put(country("After"), backfill)

	bus.Stop()
	r.AwaitUnready("nats")
	mustQueue(r, "updateTrigger", fixtureEdit)
	r.Stop()
	for _, format := range fixtureFormats {
		file, err := os.ReadFile(format.Path(r.Data))
		require.NoError(t, err)
		var packed bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		_, err = packer.Write(file)
		require.NoError(t, errors.Join(err, packer.Close()))
		require.NoError(t, os.WriteFile(format.Path(dir)+".gz", packed.Bytes(), 0o644))
	}
	r.MustCLI("backup", filepath.Join(dir, "backup.tar.zst"), "--data", r.Data)
}

// unpackFixture puts a file of version 1 in dir.
func unpackFixture(t *testing.T, format store.Format, dir string) {
	packed, err := os.ReadFile(format.Path("testdata/formats") + ".gz")
	require.NoError(t, err)
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	file, err := io.ReadAll(unpacker)
	require.NoError(t, errors.Join(err, os.WriteFile(format.Path(dir), file, 0o600)))
	db, err := store.OpenReadOnly(dir, store.Format{Name: format.Name, Version: 1})
	require.NoError(t, err)
	require.NoError(t, db.Close())
}

func TestFormatsOfStoredFilesAreStillRead(t *testing.T) {
	t.Parallel()
	if *newFixtures != "" {
		makeFixtures(t, *newFixtures)
	}
	r := rig.New(t)
	for _, format := range fixtureFormats {
		unpackFixture(t, format, r.Data)
	}
	r.MustCLI("check", "--data", r.Data)
	log := &rig.LogModel{Entries: map[string]string{}}
	for _, e := range append([]rig.Entry{rig.DoneRun("evicted too")}, fixtureEntries...) {
		if log.Keys, log.Entries[e.Key] = append(log.Keys, e.Key), e.Value; rig.IsOpenEntry(e.Value) {
			r.Set(e)
		}
	}
	r.Start()
	require.NoError(t, log.Judge(r))
	require.Equal(t, "child", r.TreeOf("parent").Rows[2].ExecutionID)
	require.Equal(t, "session:1", rig.Ask(r, wire.ListRejects, wire.Paging{}).Items[0].Keys[0].Key)
	require.EqualValues(t, 1, rig.Ask(r, wire.GetStatus, wire.Empty{}).FailedKeys[wire.ReasonBadKey])

	r.AwaitPage("/api/v1/listTriggers", "from the outbox")
	require.Equal(t, "first", r.PostAPI("createTrigger", fixtureTrigger).Field("trigger.name"))
	require.JSONEq(t, `{"a":1}`, string(r.StoredTriggers().Items[0].Params))
	require.NoError(t, (&rig.TriggerModel{
		Triggers: map[string]rig.ModelTrigger{"kept": {Name: "from the outbox", Enabled: false, Revision: 3}}, Changes: map[string]int{"kept": 3, "deleted": 2}, Revision: 5,
	}).Judge(r))

	fleet := rig.NewFleetModel()
	fleet.Countries["C1"] = map[string]string{"en": "After"}
	fleet.Ships, fleet.Versions = map[string]rig.FleetShip{"S1": {Country: "C1", Tonnage: 10}, "S2": {Country: "C2", Tonnage: 20}}, map[string]int{"S1": 1, "S2": 2}
	revived := wire.Change{Key: "S3", Version: new(int64(3)), Data: []byte("{}")}
	require.Equal(t, 1, rig.Send(r, wire.ChangeRecords, wire.RecordChanges{Bundle: "fleet", Dictionary: "ships", Changes: []wire.Change{revived}}).Stale)
	testenv.Eventually(t, func() error { return fleet.Judge(r) })
	misses := rig.Ask(r, wire.ListMisses, wire.ListMissesRequest{Bundle: "fleet", Dictionary: "ships"}).Items
	require.Equal(t, []wire.Miss{{Key: "S2", Field: "country", Value: "C2", Reason: wire.MissAbsent}}, misses)
	r.Stop()
	r.MustCLI("check", "--data", r.Data)
}
