package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const undoing = "making it equal to its source again"

func TestPostgresUndoesWhatOthersDoToItsDictionary(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	sync := s.follow(s.initFile("items"))
	s.pg.Exec(`update items set name = 'second' where code = 'k1'`)
	s.await("items:en:k1", "name", `"second"`)
	require.NotContains(t, sync.Output(), undoing, "its own changes")

	// Each step waits for the stored record, since Valkey may not yet show what is to be undone.
	undone := func(key, name string) {
		t.Helper()
		s.awaitStoredName(key, name)
		s.await("items:en:"+key, "name", `"`+name+`"`)
		s.awaitCount("items", 100)
	}
	s.MustCLI("dict", "revert", "b/items", "--last", "--yes")
	undone("k1", "second")

	// The editor is the system's user postgres, and a change of the sync's comes on top.
	rig.Send(s.Rig, wire.ChangeRecords, wire.RecordChanges{
		Bundle: "b", Dictionary: "items", Attribution: wire.Attribution{Actor: "postgres"},
		Changes: []wire.Change{{Key: "k2", Data: []byte(`{"code":"k2","name":"by hand"}`)}, {Key: "x", Data: []byte(`{"code":"x","name":"x"}`)}},
	})
	s.pg.Exec(`update items set name = 'third' where code = 'k1'`)
	undone("k2", "item 2")

	rig.Send(s.Rig, wire.DropDictionary, wire.DropRequest{Bundle: "b", Dictionary: "items"})
	undone("k1", "third")
}

func TestPostgresRefillsAWorkerThatWentBackInTime(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	s.follow(s.initFile("items"))
	s.Stop()
	earlier := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.CopyFS(earlier, os.DirFS(s.Data)))
	s.Start()
	s.pg.Exec(`update items set name = 'after the backup' where code = 'k1'`)
	s.await("items:en:k1", "name", `"after the backup"`)
	s.awaitSQL(`select confirmed_flush_lsn >= '` + s.pg.Value(`select pg_current_wal_lsn()`) + `' from pg_replication_slots`)

	s.Stop()
	require.NoError(t, os.RemoveAll(s.Data))
	require.NoError(t, os.Rename(earlier, s.Data))
	s.Start()
	s.awaitStoredName("k1", "after the backup")
	s.await("items:en:k1", "name", `"after the backup"`)
}

func TestPostgresASecondDatabaseWaitsForTheDictionary(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	file := s.initFile("items")
	s.follow(file)
	s.pg.Exec(`create database staging`)
	staging := strings.Replace(s.pg.URL, "/postgres?", "/staging?", 1)
	refused := s.sync(staging, s.DictFile("staging.yaml", `{bundle: b, name: items, source: {query: "select 'k1' as code", key: [code]}}`), "--once")
	require.NotZero(t, refused.Code)
	require.Contains(t, refused.Stderr, syncSlot+" keeps b/items in step")
	s.awaitStoredName("k1", "item 1")
}

func TestPostgresWithTheLeastGrantsABrokenSourceStopsNoOther(t *testing.T) {
	s := startSyncRig(t, itemsTable+`
		create table others (id int primary key, name text);
		create role reader login replication password 'of-reader';
		grant select on items, others to reader;
		create publication `+syncSlot+` for table items, others`)
	s.StartSync(s.pg.URLOf("reader", "of-reader"), s.initFile("items", "others")).AwaitOutput(t, "following PostgreSQL")

	// Row security without a policy hides every row, and deletes none.
	s.pg.Exec(`alter table items enable row level security; update items set name = 'hidden' where code = 'k1'`)
	s.pg.Exec(`insert into others values (1, 'goes on')`)
	s.await("others:en:1", "name", `"goes on"`)
	require.Contains(t, s.awaitSourceProblems("source_failing"), "row-level security")
	s.awaitCount("items", 100)
	s.pg.Exec(`alter role reader bypassrls`)
	s.await("items:en:k1", "name", `"hidden"`)
	s.awaitSourceProblems()

	s.pg.Exec(`alter system set synchronous_standby_names = '*'`)
	s.pg.Exec(`select pg_reload_conf()`)
	s.awaitSQL(`select count(*) = 0 from pg_stat_replication`)
	require.Contains(t, s.awaitSourceProblems("source_failing", "source_failing"), "would wait for rp-dag")
}

func TestPostgresAFunctionThatFailsOnALateRowCostsOnlyItsSource(t *testing.T) {
	s := startSyncRig(t, itemsTable+`create function checked(code text) returns text stable language plpgsql as
		$$ begin if code = 'k99' then raise 'not this one'; end if; return code; end $$`)
	s.follow(s.DictFile("b.yaml", `
- {bundle: b, name: checked, source: {query: "select code, checked(code) from items", key: [code]}}
- {bundle: b, name: items, projection: true, locales: [en], source: {table: items}}`))
	s.awaitCount("items", 100)
	require.Contains(t, s.awaitSourceProblems("source_failing"), "not this one")
}

func TestPostgresForgetsARowWithoutAKeyOnceItIsMended(t *testing.T) {
	s := startSyncRig(t, itemsTable+`update items set note = code where code <> 'k1'`)
	s.follow(s.DictFile("b.yaml", `{bundle: b, name: items, projection: true, locales: [en], source: {table: items, key: [note]}}`))
	s.awaitSourceProblems("source_rows_refused")
	s.pg.Exec(`update items set note = code where code = 'k1'`)
	s.awaitCount("items", 100)
	s.awaitSourceProblems()
}

func TestPostgresRefusesAPublicationThatFiltersRows(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	if s.pg.Value(`current_setting('server_version_num')::int < 150000`) == "true" {
		t.Skip("before PostgreSQL 15, a publication has every row")
	}
	s.pg.Exec(`create publication ` + syncSlot + ` for table items where (code > 'k5')`)
	require.Contains(t, s.sync(s.pg.URL, s.initFile("items")).Stderr, "leaves out some rows")
}

func (s syncRig) awaitStoredName(key, want string) {
	s.T.Helper()
	testenv.Eventually(s.T, func() error {
		record, err := client.Ask(s.Ctx(), s.Client, wire.GetRecord, wire.RecordRequest{Bundle: "b", Dictionary: "items", Key: key})
		if err == nil && gjson.GetBytes(record.Data, "name").Str != want {
			return fmt.Errorf("%s is stored as %s", key, record.Data)
		}
		return err
	})
}

func TestPostgresATableThatLosesItsIdentityInMidSnapshot(t *testing.T) {
	s := startSyncRig(t, itemsTable+`
		create table others (id int primary key);
		insert into others values (1);
		create role reader login replication password 'of-reader';
		grant select on items, others to reader;
		create publication `+syncSlot+` for table items, others`)
	s.StartSync(s.pg.URLOf("reader", "of-reader"), s.DictFile("b.yaml", `
- {bundle: b, name: endless, source: {query: "select id, pg_sleep(3600)::text as slept from others", key: [id]}}
- {bundle: b, name: items, source: {table: items}}`))
	s.awaitSQL(`select count(*) = 1 from pg_stat_activity where wait_event = 'PgSleep'`)

	s.pg.Exec(`alter table items drop constraint items_pkey`)
	causes := s.awaitSourceProblems("source_failing", "source_failing")
	require.Contains(t, causes, "its updates and deletes fail")
	require.Contains(t, causes, "DROP TABLE ONLY public.items")

	s.pg.Exec(`alter publication ` + syncSlot + ` owner to reader`)
	s.awaitSQL(`select count(*) = 1 from pg_publication_rel`)
	s.pg.Exec(`update items set name = 'works again'`)
}
