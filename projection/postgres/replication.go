package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const orPoll = "; or do without replication: --poll 30s"

// checkServer names the settings that keep the server from replicating to us without harm.
func checkServer(ctx context.Context, conn *pgx.Conn) error {
	var level, synchronous string
	var standby bool
	err := conn.QueryRow(ctx, `select current_setting('wal_level'), current_setting('synchronous_standby_names'), pg_is_in_recovery()`).
		Scan(&level, &synchronous, &standby)
	switch {
	case err != nil:
		return err
	case standby:
		return setupErrorf("this PostgreSQL server is a standby; connect to the primary" + orPoll)
	case level != "logical":
		return setupErrorf("PostgreSQL has wal_level = %s; run 'ALTER SYSTEM SET wal_level = logical' and restart it"+orPoll, level)
	case strings.Contains(synchronous, "*"):
		return setupErrorf("synchronous_standby_names has a *, so the application's commits would wait for rp-dag; " +
			"name the standbys there" + orPoll)
	}
	return nil
}

// explainReplication turns a refusal into the statement that would lift it.
func (db Database) explainReplication(err error) error {
	switch {
	case hasCode(err, codeNoRight):
		return setupErrorf("the role may not replicate; run 'ALTER ROLE %s REPLICATION', or grant it your provider's "+
			"replication role"+orPoll, quote(db.config.User))
	case hasCode(err, codeNoSlotLeft):
		return setupErrorf("PostgreSQL has no free replication slot; raise max_replication_slots and restart it" + orPoll)
	case hasCode(err, codeTooManyClients):
		return fmt.Errorf("%w; raise max_wal_senders if that lasts"+orPoll, err)
	}
	return err
}

// publishedTables returns nil if there is no such publication.
func publishedTables(ctx context.Context, conn *pgx.Conn, name string) (map[uint32]table, error) {
	var oids []uint32
	var whole bool
	err := conn.QueryRow(ctx, `select array(select prrelid from pg_publication_rel where prpubid = p.oid),
		pubinsert and pubupdate and pubdelete and not puballtables
			and not exists (select from pg_publication_rel r where prpubid = p.oid and to_jsonb(r) ->> 'prqual' is not null)
		from pg_publication p where pubname = $1`, name).Scan(&oids, &whole)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if !whole {
		return nil, setupErrorf("the publication %s is for all tables, or leaves out some rows or kinds of change; "+
			"choose another name with --slot", name)
	}
	tables, err := tablesByOID(ctx, conn, oids)
	published := map[uint32]table{}
	for _, t := range tables {
		published[t.OID] = t
	}
	return published, err
}

// publish makes the publication hold just these tables. One that does already is left alone, so an
// owner may make it for a role that could not.
func publish(ctx context.Context, conn *pgx.Conn, name string, published, wanted map[uint32]table) error {
	var statements []string
	if published == nil {
		statements = append(statements, "CREATE PUBLICATION "+quote(name))
	}
	if gone := tableList(published, wanted); gone != "" {
		statements = append(statements, "ALTER PUBLICATION "+quote(name)+" DROP TABLE "+gone)
	}
	if added := tableList(wanted, published); added != "" {
		statements = append(statements, "ALTER PUBLICATION "+quote(name)+" ADD TABLE "+added)
	}
	return alter(ctx, conn, statements...)
}

var errUpdatesFail = errors.New("a published table has lost its replica identity, so its updates and deletes fail")

// unpublishUnidentified takes the tables that have lost their replica identity out of a publication, since
// PostgreSQL refuses the application's updates and deletes while they are in it.
func unpublishUnidentified(ctx context.Context, conn *pgx.Conn, name string) error {
	published, err := publishedTables(ctx, conn, name)
	if err != nil || published == nil {
		return err
	}
	if err := publish(ctx, conn, name, published, withIdentity(published)); err != nil {
		return fmt.Errorf("%w: %w", errUpdatesFail, err)
	}
	return nil
}

func withIdentity(tables map[uint32]table) map[uint32]table {
	identified := map[uint32]table{}
	for oid, t := range tables {
		if t.HasIdentity {
			identified[oid] = t
		}
	}
	return identified
}

// tableList names the tables that are not among the exceptions.
func tableList(tables, except map[uint32]table) string {
	var names []string
	for _, oid := range slices.Sorted(maps.Keys(tables)) {
		if _, excepted := except[oid]; !excepted {
			names = append(names, "ONLY "+tables[oid].SQL)
		}
	}
	return strings.Join(names, ", ")
}

// alter runs statements in one transaction, or says what the owner would have to run.
func alter(ctx context.Context, conn *pgx.Conn, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{AccessMode: pgx.ReadWrite}, func(tx pgx.Tx) error {
		for _, statement := range statements {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
	if hasCode(err, codeNoRight) {
		return setupErrorf("%v; have the tables' owner run '%s'"+orPoll, err, strings.Join(statements, "; "))
	}
	return err
}

// A slotState describes a replication slot. The zero value stands for none.
type slotState struct {
	exists bool
	// usable is false when PostgreSQL has removed WAL that the slot needs.
	usable bool
	// foreign tells that the name is taken by a slot of another database or kind.
	foreign  bool
	walBytes int64
}

func readSlot(ctx context.Context, conn *pgx.Conn, name string) (s slotState, _ error) {
	// Older servers lack the columns that are read through to_jsonb.
	err := conn.QueryRow(ctx, `
		select true,
			restart_lsn is not null and to_jsonb(s) ->> 'wal_status' is distinct from 'lost' and to_jsonb(s) ->> 'invalidation_reason' is null,
			plugin is distinct from 'pgoutput' or database <> current_database(),
			coalesce(case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_lsn() end - restart_lsn, 0)::bigint
		from pg_replication_slots s where slot_name = $1`, name).Scan(&s.exists, &s.usable, &s.foreign, &s.walBytes)
	if errors.Is(err, pgx.ErrNoRows) {
		return s, nil
	}
	if s.foreign {
		return slotState{}, setupErrorf("the replication slot %s serves something else; choose another name with --slot", name)
	}
	return s, err
}

// dropSlot waits for the server to notice that the slot's last reader has gone.
func dropSlot(ctx context.Context, replication *pgconn.PgConn, name string) error {
	return pglogrepl.DropReplicationSlot(ctx, replication, quote(name), pglogrepl.DropReplicationSlotOptions{Wait: true})
}

// createSlot returns when the transactions that are open have ended. It holds up none of them.
func createSlot(ctx context.Context, replication *pgconn.PgConn, name string) error {
	_, err := pglogrepl.CreateReplicationSlot(ctx, replication, quote(name), "pgoutput", pglogrepl.CreateReplicationSlotOptions{
		Mode: pglogrepl.LogicalReplication, SnapshotAction: "NOEXPORT_SNAPSHOT",
	})
	return err
}

// startReplication goes on from the position that was last confirmed.
func startReplication(ctx context.Context, replication *pgconn.PgConn, name string) error {
	return pglogrepl.StartReplication(ctx, replication, quote(name), 0, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + name + "'"},
	})
}

// tryLock takes the lock that lets one sync of a name run at a time. It ends with the connection.
func tryLock(ctx context.Context, conn *pgx.Conn, name string) (won bool, err error) {
	err = conn.QueryRow(ctx, `select pg_try_advisory_lock(('x' || left(md5('rp-dag dict sync ' || $1), 16))::bit(64)::bigint)`, name).Scan(&won)
	return won, err
}

// openWriters names the transactions that have written to a table and not ended. If the table was
// published after such a write, the write is in no snapshot taken now and will not be replicated.
func openWriters(ctx context.Context, conn *pgx.Conn, tables []uint32) ([]string, error) {
	rows, _ := conn.Query(ctx, `select distinct virtualtransaction from pg_locks
		where mode = 'RowExclusiveLock' and relation = any($1::oid[])
			and database = (select oid from pg_database where datname = current_database())`, tables)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
