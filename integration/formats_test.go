package integration

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

var writeFixtures = flag.Bool("formats.write", false, "write the store fixtures anew; a released format needs a migration instead")

var fixtureFormats = []store.Format{runlog.Format, triggers.Format, projection.Format, outbox.Format}

// fixtureEntries has an open tree, whose entries lie loose, a packed run and an entry in chunks.
var fixtureEntries = []entry{
	runEntry("parent", `{"workflow":"p.js","status":"running","startedAt":1788000000000,"labels":{"order":"42"}}`),
	nodeEntry("parent", 1, `KVJ0{"node":"load","kind":"node","state":"done","result":{"id":9007199254740993}}`),
	nodeEntry("parent", 2, `{"node":"call","kind":"sub","state":"running"}`),
	runEntry("child", `{"workflow":"c.js","status":"failed","error":"нет","startedAt":1788000000005,"endedAt":1788000000009,"parentExecutionId":"parent","parentSeq":2}`),
	nodeEntry("child", 1, paddedEntry(300<<10)),
	nodeEntry("child", 2, `{"node":"pay","kind":"node","state":"failed","error":"declined"}`),
}

const (
	fixtureTrigger = `{"requestId":"remembered","id":"kept","name":"first","topic":"order.>","script":"s","params":{"a":1},"actor":"ops"}`
	fixtureEdit    = `{"id":"kept","name":"from the outbox"}`
)

func fixturePath(format store.Format) string { return format.Path("testdata/formats") + ".gz" }

// makeFixtures stops a worker that has work of every kind outstanding, and keeps its files.
func makeFixtures(t *testing.T) {
	bus, r := testenv.StartNATS(t), newRig(t, "--max-runs", "1")
	r.useNATS(bus.URL)
	r.start()
	r.commit(doneRun("evicted"), doneRun("evicted too"))
	r.awaitRunCount(1)
	r.stop()
	r.start("--max-runs", "0")
	r.commit(fixtureEntries...)
	r.announce("session:1")

	r.publish(wire.CreateTrigger.Subject, fixtureTrigger)
	r.switchTrigger("kept", false)
	r.addTrigger("deleted", "a.b")
	send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "deleted"})

	r.valkey.Command("SET", "fk:fleet:countries:C2", "no set")
	put := func(messages ...chaosMessage) {
		for _, m := range messages {
			r.publish(m.subject, m.body)
		}
		r.awaitDrained()
	}
	country := func(name string) chaosMessage {
		return fleetChanges("countries", []string{`{"key":"C1","data":{"name":{"en":"` + name + `"}}}`}, 0, 0)
	}
	backfill := chaosMessage{subject: wire.Backfill.Subject, body: `{"bundle":"fleet","dictionary":"ships"}`}
	put(newFleetModel().due...)
	put(country("Before"), fleetChanges("ships", []string{
		fleetChange("S1", new(int64(1)), fleetShip{"C1", 10}), fleetChange("S2", new(int64(2)), fleetShip{"C2", 20}), fleetChange("S3", new(int64(3)), nil),
	}, 0, 0), backfill)
	r.awaitPage("/api/v1/projectionStatus", `"state":"done"`)
	r.awaitPage("/api/v1/projectionStatus", `"parkedCount":1`)
	r.valkey.Kill()
	r.awaitPage("/api/v1/projectionStatus", `"error"`)
	put(country("After"), backfill)

	bus.Stop()
	r.awaitUnready("nats")
	r.mustQueue("updateTrigger", fixtureEdit)
	r.stop()
	for _, format := range fixtureFormats {
		file, err := os.ReadFile(format.Path(r.data))
		require.NoError(t, err)
		var packed bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		_, err = packer.Write(file)
		require.NoError(t, errors.Join(err, packer.Close(), os.MkdirAll(filepath.Dir(fixturePath(format)), 0o755)))
		require.NoError(t, os.WriteFile(fixturePath(format), packed.Bytes(), 0o644))
	}
}

// unpackFixture also makes sure that the fixture leaves none of the format's buckets untried.
func unpackFixture(t *testing.T, format store.Format, dir string) {
	packed, err := os.ReadFile(fixturePath(format))
	require.NoError(t, err)
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	file, err := io.ReadAll(unpacker)
	require.NoError(t, errors.Join(err, os.WriteFile(format.Path(dir), file, 0o600)))
	db, err := store.Open(dir, format)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.View(func(tx *bolt.Tx) (err error) {
		for _, name := range format.Buckets {
			if key, _ := tx.Bucket(name).Cursor().First(); key == nil {
				err = errors.Join(err, fmt.Errorf("%s has nothing in the bucket %s", fixturePath(format), name))
			}
		}
		return err
	}))
}

func TestFormatsOfStoredFilesAreStillRead(t *testing.T) {
	t.Parallel()
	if *writeFixtures {
		makeFixtures(t)
	}
	r := newRig(t)
	for _, format := range fixtureFormats {
		unpackFixture(t, format, r.data)
	}
	r.mustCLI("check", "--data", r.data)
	log := &logModel{entries: map[string]string{}}
	for _, e := range append([]entry{doneRun("evicted too")}, fixtureEntries...) {
		if log.keys, log.entries[e.key] = append(log.keys, e.key), e.value; isOpenEntry(e.value) {
			r.set(e)
		}
	}
	r.start()
	require.NoError(t, log.judge(r))
	require.Equal(t, "child", r.treeOf("parent").Rows[2].ExecutionID)
	require.Equal(t, "session:1", ask(r, wire.ListRejects, wire.Paging{}).Items[0].Keys[0].Key)
	require.EqualValues(t, 1, ask(r, wire.GetStatus, wire.Empty{}).FailedKeys[wire.ReasonBadKey])

	r.awaitPage("/api/v1/listTriggers", "from the outbox")
	require.Equal(t, "first", r.postAPI("createTrigger", fixtureTrigger).field("trigger.name"))
	require.JSONEq(t, `{"a":1}`, string(r.storedTriggers().Items[0].Params))
	require.NoError(t, (&triggerModel{
		triggers: map[string]modelTrigger{"kept": {"from the outbox", false, 3}}, changes: map[string]int{"kept": 3, "deleted": 2}, revision: 5,
	}).judge(r))

	fleet := newFleetModel()
	fleet.countries["C1"] = map[string]string{"en": "After"}
	fleet.ships, fleet.versions = map[string]fleetShip{"S1": {"C1", 10}, "S2": {"C2", 20}}, map[string]int{"S1": 1, "S2": 2}
	revived := wire.Change{Key: "S3", Version: new(int64(3)), Data: []byte("{}")}
	require.Equal(t, 1, send(r, wire.ChangeRecords, wire.RecordChanges{Bundle: "fleet", Dictionary: "ships", Changes: []wire.Change{revived}}).Stale)
	testenv.Eventually(t, func() error { return fleet.judge(r) })
	misses := ask(r, wire.ListMisses, wire.ListMissesRequest{Bundle: "fleet", Dictionary: "ships"}).Items
	require.Equal(t, []wire.Miss{{Key: "S2", Field: "country", Value: "C2", Reason: wire.MissAbsent}}, misses)
	r.stop()
	r.mustCLI("check", "--data", r.data)
}
