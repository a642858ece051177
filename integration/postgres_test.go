package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A syncRig is a worker beside a PostgreSQL server. Its dictionaries are of the bundle b.
type syncRig struct {
	*rig.Rig
	pg *testenv.Postgres
}

const syncSlot = "rpdag_postgres_b"

func startSyncRig(t *testing.T, schema string, settings ...string) syncRig {
	t.Parallel()
	s := syncRig{rig.Start(t), testenv.StartPostgres(t, settings...)}
	s.pg.Exec(schema)
	return s
}

func (s syncRig) initFile(tables ...string) string {
	args := []string{"dict", "init", "--postgres", s.pg.URL, "--bundle", "b", "--locales", "en,ru"}
	return s.DictFile("b.yaml", s.MustCLI(append(args, tables...)...))
}

func (s syncRig) follow(file string, flags ...string) *testenv.Process {
	sync := s.StartSync(s.pg.URL, file, flags...)
	sync.AwaitOutput(s.T, "following PostgreSQL")
	return sync
}

func (s syncRig) sync(url, file string, flags ...string) rig.CLIResult {
	return s.CLI(append([]string{"dict", "sync", "--postgres", url, "-f", file}, flags...)...)
}

// await waits until a field of the record under dict:b:<key> has this JSON. An absent one has none.
func (s syncRig) await(key, path, want string) {
	s.T.Helper()
	testenv.Eventually(s.T, func() error {
		record, err := s.KV.Do(s.Ctx(), s.KV.B().Get().Key("dict:b:"+key).Build()).ToString()
		if err != nil && !valkey.IsValkeyNil(err) {
			return err
		}
		if got := gjson.Get(record, path).Raw; got != want {
			return fmt.Errorf("%s of %s is %s, not %s, in %s", path, key, got, want, record)
		}
		return nil
	})
}

func (s syncRig) awaitCount(dictionary string, want int64) {
	s.T.Helper()
	testenv.Eventually(s.T, func() error {
		if got := rig.Surely(s.KV.Do(s.Ctx(), s.KV.B().Scard().Key("dictidx:b:"+dictionary).Build()).AsInt64()); got != want {
			return fmt.Errorf("%s has %d records, not %d", dictionary, got, want)
		}
		return nil
	})
}

func (s syncRig) awaitSQL(condition string) {
	s.T.Helper()
	testenv.Eventually(s.T, func() error {
		if s.pg.Value(condition) != "true" {
			return fmt.Errorf("not yet: %s", condition)
		}
		return nil
	})
}

// awaitSourceProblems waits until the sources have just these problems, and returns their causes.
func (s syncRig) awaitSourceProblems(codes ...string) (causes string) {
	s.T.Helper()
	testenv.Eventually(s.T, func() error {
		var got []string
		causes = ""
		for _, p := range rig.Ask(s.Rig, wire.GetStatus, wire.Empty{}).Problems {
			if strings.HasPrefix(p.Code, "source_") {
				got, causes = append(got, p.Code), causes+p.Cause+"\n"
			}
		}
		if !slices.Equal(got, codes) {
			return fmt.Errorf("the problems are %v, not %v: %s", got, codes, causes)
		}
		return nil
	})
	return causes
}

func TestPostgresInitGivesDefinitionsThatWorkAsTheyAre(t *testing.T) {
	s := startSyncRig(t, `
		create type size as enum ('S', 'yes');
		create domain price as numeric not null;
		create table owners (id int primary key, full_name text, password_hash text);
		create table countries (id int primary key, iso char(3) unique, "Name" text not null, name_ru text, grid int[][] default '{{1},{2}}');
		create schema "My ""Shop""";
		create table "My ""Shop"""."Goods; --" (
			"Maker" text, no numeric, title jsonb, extra jsonb, size size, sizes size[], price price, made timestamptz,
			country char(3) references countries (iso), owner int references owners, parent_id text, primary key ("Maker", no));
		insert into owners values (7, 'Ann', 'hash-of-ann');
		insert into countries values (1, 'FR', 'France', 'Франция'), (2, 'KZ', 'Kazakhstan', null);
		insert into "My ""Shop"""."Goods; --" values
			('a''b', 7.0, '{"en":"Cup","ru":"Чашка"}', '{"id":"7"}', 'yes', '{S,NULL}', 12345678901234567890.123456789012345678900,
				'2027-01-02 03:04:05+02', 'FR', 7, 'p'),
			('z:\', 10, null, null, null, null, 0, null, 'KZ', null, null)`)
	const goods = `"My ""Shop"""."Goods; --"`
	s.follow(s.initFile(goods, "COUNTRIES"))

	key := "Goods__--:ru:a'b:7"
	for path, want := range map[string]string{
		"title": `"Чашка"`, "extra": `{"id":"7"}`, "sizes": `["S",null]`, "price": "12345678901234567890.123456789012345678900",
		"made": `"2027-01-02T01:04:05+00:00"`, "country": `"FR"`, "_resolved": `{"country":"Франция","owner":"Ann"}`,
	} {
		s.await(key, path, want)
	}
	s.await("Goods__--:ru:z\\:\\\\:10", "_resolved", `{"country":"Kazakhstan"}`)
	require.NotContains(t, s.MustCLI("dict", "export", "owners"), "hash-of-ann", "a table that was not named gives only labels")
	schema := gjson.Get(s.MustCLI("dict", "get", "Goods__--", "--json"), "schema.properties|@ugly")
	require.JSONEq(t, `{"type":["string","null"],"enum":["S","yes",null]}`, schema.Get("size").Raw)
	require.JSONEq(t, `{"type":"number"}`, schema.Get("price").Raw)

	s.pg.Exec(`update countries set name_ru = 'Галлия' where id = 1; update ` + goods + ` set no = 8.50 where no = 10`)
	s.await(key, "_resolved.country", `"Галлия"`)
	s.await("Goods__--:en:z\\:\\\\:8.5", "no", "8.50")
	s.awaitCount("Goods__--", 2)
	require.Contains(t, s.MustCLI("dict", "history", "countries", "1"), "postgres")
	require.Regexp(t, `b/countries +following`, s.MustCLI("dict", "status"))

	missing := s.CLI("dict", "init", "--postgres", s.pg.URL, "--bundle", "b", "nowhere")
	require.Equal(t, 2, missing.Code)
	require.Contains(t, missing.Stderr, `no table "nowhere"`)
}

const itemsTable = `
	create table items (code text primary key, name text not null, note text);
	insert into items select 'k' || i, 'item ' || i from generate_series(1, 100) i;`

func TestPostgresFollowsChangesToTheCatalogue(t *testing.T) {
	s := startSyncRig(t, itemsTable+`create table others (id int primary key, name text)`)
	s.follow(s.initFile("items", "others"))

	s.pg.Exec(`alter table items add stock int not null default 5`)
	s.await("items:en:k1", "stock", "5")
	s.pg.Exec(`alter table items rename stock to amount; update items set amount = 6 where code = 'k2'`)
	s.await("items:en:k1", "amount", "5")
	s.await("items:en:k2", "amount", "6")
	s.pg.Exec(`alter table items drop amount`)
	s.await("items:en:k1", "amount", "")

	// A long value that an update leaves alone is not replicated, and must stay all the same.
	s.pg.Exec(`update items set note = (select string_agg(md5(i::text), '') from generate_series(1, 999) i) where code = 'k3'`)
	s.pg.Exec(`update items set name = 'renamed' where code = 'k3'`)
	s.await("items:en:k3", "name", `"renamed"`)
	s.await("items:en:k3", "note", `"`+s.pg.Value(`select note from items where code = 'k3'`)+`"`)

	s.pg.Exec(`alter table items drop constraint items_pkey, add primary key (code) deferrable`)
	require.Contains(t, s.awaitSourceProblems("source_failing"), "REPLICA IDENTITY FULL")
	s.pg.Exec(`update items set name = 'unpublished' where code = 'k4'; insert into others values (1, 'goes on')`)
	s.await("others:en:1", "name", `"goes on"`)
	s.pg.Exec(`alter table items replica identity full`)
	s.await("items:en:k4", "name", `"unpublished"`)
	s.awaitSourceProblems()

	s.pg.Exec(`update items set code = case code when 'k5' then 'k6' else 'k5' end where code in ('k5', 'k6')`)
	s.await("items:en:k5", "name", `"item 6"`)
	s.await("items:en:k6", "name", `"item 5"`)

	s.pg.Exec(`truncate items; insert into items values ('new', 'only')`)
	s.await("items:en:new", "name", `"only"`)
	s.awaitCount("items", 1)
}

func TestPostgresGuardsOnlyTheDeletionsThatItDidNotSee(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	file := s.initFile("items")
	sync := s.follow(file)
	sync.Signal(syscall.SIGTERM)
	require.Zero(t, sync.Wait(t))
	require.Contains(t, s.awaitSourceProblems("source_stopped"), syncSlot)
	s.Stop()
	s.Start()
	s.awaitSourceProblems("source_stopped")

	s.pg.Exec(`delete from items where code > 'k5'`)
	sync = s.follow(file)
	s.awaitCount("items", 46)
	sync.Kill()

	s.awaitSQL(`select not active from pg_replication_slots`)
	s.pg.Exec(`select pg_drop_replication_slot('` + syncSlot + `')`)
	s.pg.Exec(`delete from items where code > 'k2'; update items set name = 'after the loss' where code = 'k1'`)
	sync = s.follow(file)
	s.await("items:en:k1", "name", `"after the loss"`)
	s.awaitSourceProblems("source_deletes_withheld")
	s.awaitCount("items", 46)
	require.Contains(t, sync.Output(), "--allow-delete 33")

	// The second copy waits, and the slot is not to be had while one runs.
	second := s.StartSync(s.pg.URL, file, "--allow-delete", "33")
	second.AwaitOutput(t, "waiting for another")
	require.Contains(t, s.sync(s.pg.URL, file, "--remove").Stderr, "stop it first")
	sync.Kill()
	s.awaitCount("items", 13)
	s.awaitSourceProblems()

	// Others' writes must not pile up behind the slot.
	s.pg.Exec(`create table unrelated as select generate_series(1, 10000)`)
	s.awaitSQL(`select confirmed_flush_lsn >= '` + s.pg.Value(`select pg_current_wal_lsn()`) + `' from pg_replication_slots`)
	require.Positive(t, s.Metric(`rpdag_source_wal_bytes{slot="`+syncSlot+`"}`))

	second.Kill()
	s.awaitSQL(`select count(*) = 0 from pg_locks where locktype = 'advisory'`)
	require.Equal(t, syncSlot+": slot dropped, publication dropped\n", s.sync(s.pg.URL, file, "--remove").Stdout)
	require.Equal(t, "0", s.pg.Value(`(select count(*) from pg_replication_slots) + (select count(*) from pg_publication)`))
	require.Empty(t, rig.Ask(s.Rig, wire.GetProjectionStatus, wire.Empty{}).Sources)
	s.awaitCount("items", 13)
}

func TestPostgresARefusedRowOrABrokenQueryCostsOnlyItself(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	s.follow(s.DictFile("b.yaml", `
- {bundle: b, name: short, projection: true, locales: [en], source: {table: items}, schema: {properties: {name: {maxLength: 8}}}}
- bundle: b
  name: shares
  projection: true
  locales: [en]
  source: {query: "select code, 100 / length(name) as share from items -- no table is listed", key: [code]}`))

	s.pg.Exec(`update items set name = 'much too long' where code = 'k1'; update items set name = 'fits' where code = 'k2'`)
	s.await("short:en:k2", "name", `"fits"`)
	s.await("short:en:k1", "name", `"item 1"`)
	s.await("shares:en:k2", "share", "25")
	s.awaitSourceProblems("source_rows_refused")
	require.Regexp(t, `b/short refuses 1 row:\n +k1: .*name`, s.MustCLI("dict", "status"))

	s.pg.Exec(`update items set name = '' where code = 'k1'`)
	s.await("short:en:k1", "name", `""`)
	require.Contains(t, s.awaitSourceProblems("source_failing"), "division by zero")
	s.pg.Exec(`update items set name = 'later' where code = 'k3'`)
	s.await("short:en:k3", "name", `"later"`)
	s.awaitCount("shares", 100)
}

func TestPostgresMissesNoTransactionThatEndsLate(t *testing.T) {
	s := startSyncRig(t, itemsTable+`create table added (id int primary key, name text)`)
	s.follow(s.initFile("items")).Kill()

	// This row is written before its table is published, and committed after the snapshot.
	early := rig.Surely(s.pg.Connect().Begin(s.Ctx()))
	rig.Surely(early.Exec(s.Ctx(), `insert into added values (1, 'early')`))
	s.follow(s.initFile("items", "added"))
	require.NoError(t, early.Commit(s.Ctx()))
	s.await("added:en:1", "name", `"early"`)

	// This one is replicated while it waits for a standby, and so while no query sees it.
	s.pg.Exec(`alter system set synchronous_standby_names = 'absent'`)
	s.pg.Exec(`select pg_reload_conf()`)
	committed := make(chan error, 1)
	testenv.Eventually(t, func() error {
		conn := s.pg.Connect()
		go func() {
			_, err := conn.Exec(t.Context(), `update items set name = 'replicated first' || txid_current() where code = 'k1'`)
			committed <- err
		}()
		for len(committed) == 0 {
			if s.pg.Value(`select count(*) from pg_stat_activity where wait_event = 'SyncRep'`) == "1" {
				return nil
			}
		}
		require.NoError(t, <-committed)
		return errors.New("the setting is not in force yet")
	})
	s.awaitSQL(`select sent_lsn >= '` + s.pg.Value(`select pg_current_wal_flush_lsn()`) + `' from pg_stat_replication`)
	testenv.Eventually(t, func() error {
		if sources := rig.Ask(s.Rig, wire.GetProjectionStatus, wire.Empty{}).Sources; len(sources) < 2 || sources[1].LagMs < 100 {
			return fmt.Errorf("the sync is not waiting for the commit: %+v", sources)
		}
		return nil
	})
	s.pg.Exec(`select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'`)
	require.NoError(t, <-committed)
	s.await("items:en:k1", "name", `"`+s.pg.Value(`select name from items where code = 'k1'`)+`"`)
}

func TestPostgresWorksWithTheLeastGrantsAndNamesEachThatIsMissing(t *testing.T) {
	s := startSyncRig(t, itemsTable+`create table keyless (name text); create role reader login password 'of-reader'`)
	file, reader := s.initFile("items"), s.pg.URLOf("reader", "of-reader")
	refused := func(url, file string, code int, cause string) {
		t.Helper()
		result := s.sync(url, file)
		require.Contains(t, result.Stderr, cause)
		require.Equal(t, code, result.Code)
		require.NotContains(t, result.Stderr, "hidden")
	}
	refused(s.pg.URLOf("reader", "hidden"), file, 4, "password authentication failed")
	refused("postgres://reader:12/hidden@"+s.pg.Addr+"/postgres", file, 2, "percent-encoded")
	refused(reader, file, 2, `ALTER ROLE "reader" REPLICATION`)
	s.pg.Exec(`alter role reader replication`)
	refused(reader, file, 2, "permission denied")
	s.pg.Exec(`grant select on items to reader`)
	refused(reader, file, 2, `ALTER PUBLICATION "`+syncSlot+`" ADD TABLE ONLY public.items`)
	keyless := s.DictFile("keyless.yaml", `{bundle: b, name: keyless, source: {table: keyless, key: [name]}}`)
	refused(s.pg.URL, keyless, 2, "ALTER TABLE public.keyless REPLICA IDENTITY FULL")
	require.Equal(t, "0", s.pg.Value(`(select count(*) from pg_replication_slots) + (select count(*) from pg_publication)`))

	s.pg.Exec(`create publication ` + syncSlot + ` for table items`)
	s.StartSync(reader, file).AwaitOutput(t, "following PostgreSQL")
	s.pg.Exec(`delete from items where code = 'k1'`)
	s.awaitCount("items", 99)
}

func TestPostgresWithoutReplicationIsPolled(t *testing.T) {
	s := startSyncRig(t, itemsTable, "wal_level=replica")
	file := s.initFile("items")
	require.Regexp(t, `ALTER SYSTEM SET wal_level = logical.*--poll 30s`, s.sync(s.pg.URL, file).Stderr)

	host, port, _ := strings.Cut(s.pg.Addr, ":")
	s.Env = []string{"PGHOST=" + host, "PGPORT=" + port, "PGUSER=admin", "PGPASSWORD=" + testenv.PostgresPassword, "PGDATABASE=postgres"}
	require.Equal(t, "b/items  100 rows: 100 changed, 0 deleted\n", s.MustCLI("dict", "sync", "-f", file, "--once"))
	s.pg.Exec(`update items set name = 'second' where code = 'k1'; delete from items where code = 'k2'`)
	require.Equal(t, "b/items  99 rows: 1 changed, 1 deleted\n", s.MustCLI("dict", "sync", "-f", file, "--once"))
	s.awaitSourceProblems()

	s.pg.Exec(`delete from items where code > 'k5'`)
	guarded := s.CLI("dict", "sync", "-f", file, "--once")
	require.Equal(t, 1, guarded.Code)
	require.Contains(t, guarded.Stderr, "--allow-delete 54")
	s.awaitCount("items", 99)

	s.StartSync(s.pg.URL, file, "--poll", "100ms", "--allow-delete", "54")
	s.awaitCount("items", 45)
	s.pg.Exec(`update items set name = 'polled' where code = 'k1'`)
	s.await("items:en:k1", "name", `"polled"`)
}

func TestPostgresIsFollowedOverVerifiedTLS(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	cert, key := loopbackCertificate(s.Rig)
	otherCA, _ := loopbackCertificate(s.Rig)
	s.pg.ServeTLS(cert, key)
	file, url := s.initFile("items"), strings.Replace(s.pg.URL, "disable", "verify-full&sslrootcert=", 1)
	require.Contains(t, s.sync(url+otherCA, file).Stderr, "certificate signed by unknown authority")

	s.StartSync(url+cert, file).AwaitOutput(t, "following PostgreSQL")
	s.pg.Exec(`update items set name = 'encrypted' where code = 'k1'`)
	s.await("items:en:k1", "name", `"encrypted"`)
	require.Equal(t, "true", s.pg.Value(`select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'rp-dag'`))
}

func TestPostgresTakesANewSnapshotWhenItsSlotHasLostTheWAL(t *testing.T) {
	s := startSyncRig(t, itemsTable)
	if s.pg.Value(`current_setting('server_version_num')::int < 130000`) == "true" {
		t.Skip("before PostgreSQL 13, a slot keeps its WAL whatever that costs")
	}
	file := s.initFile("items")
	s.follow(file).Kill()
	s.pg.Exec(`alter system set max_slot_wal_keep_size = 0`)
	s.pg.Exec(`select pg_reload_conf(); update items set name = 'in the lost WAL' where code = 'k1'`)
	testenv.Eventually(t, func() error {
		s.pg.Exec(`update items set note = 'x' where code = 'k2'; select pg_switch_wal(); checkpoint`)
		if status := s.pg.Value(`select wal_status from pg_replication_slots`); status != "lost" {
			return fmt.Errorf("the slot's WAL is %s", status)
		}
		return nil
	})
	require.Contains(t, s.follow(file).Output(), "lost its WAL")
	s.await("items:en:k1", "name", `"in the lost WAL"`)
	s.pg.Exec(`delete from items where code = 'k1'`)
	s.awaitCount("items", 99)
}
