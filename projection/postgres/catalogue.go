package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// A table is any relation that can be read: a view or a partitioned table too.
type table struct {
	OID uint32
	// Name has no schema and no quotes. SQL has both, and is safe in a statement.
	Name, SQL string
	// Kind is pg_class.relkind.
	Kind     string
	Unlogged bool
	// HasIdentity tells that PostgreSQL can replicate its updates and deletes. If a table that lacks
	// it is published, the application's own updates and deletes fail.
	HasIdentity bool
	// IdentityColumns is empty unless an index is the identity.
	IdentityColumns, PrimaryKey []string
	// Shape changes with all that alters a source's rows without a replicated change to each: columns,
	// enum labels, partitions, a view's text, row security, and the rewrites of TRUNCATE and ALTER TYPE.
	Shape string
}

const (
	kindTable       = "r"
	kindPartitioned = "p"
	kindView        = "v"
)

// selectTables needs a condition on c and n. A deferrable primary key is no replica identity.
const selectTables = `
select c.oid, c.relname::text, format('%I.%I', n.nspname, c.relname), c.relkind::text, c.relpersistence <> 'p',
	c.relreplident = 'f' or identity.indkey is not null,
	array(select attname::text from pg_attribute where attrelid = c.oid and attnum = any(identity.indkey) order by attnum),
	array(select a.attname::text from pg_constraint k, unnest(k.conkey) with ordinality as part(attnum, position), pg_attribute a
		where k.conrelid = c.oid and k.contype = 'p' and a.attrelid = c.oid and a.attnum = part.attnum order by part.position),
	md5(concat_ws('|', n.nspname, c.relname, c.relfilenode, c.relreplident, identity.indkey, c.relrowsecurity, c.relforcerowsecurity,
		array(select concat_ws(':', attname, atttypid, atttypmod,
				array(select enumlabel from pg_enum where enumtypid in (atttypid, t.typelem, t.typbasetype) order by enumsortorder))
			from pg_attribute join pg_type t on t.oid = atttypid where attrelid = c.oid and attnum > 0 order by attnum),
		array(select inhrelid from pg_inherits where inhparent = c.oid order by 1),
		array(select concat(polroles, polqual) from pg_policy where polrelid = c.oid order by oid),
		array(select ev_action::text from pg_rewrite where ev_class = c.oid order by oid)))
from pg_class c
join pg_namespace n on n.oid = c.relnamespace
left join pg_index identity on identity.indrelid = c.oid and identity.indisvalid and identity.indimmediate
	and (c.relreplident = 'd' and identity.indisprimary or c.relreplident = 'i' and identity.indisreplident)
where c.relkind in ('r', 'p', 'v', 'm', 'f') and `

func queryTables(ctx context.Context, conn *pgx.Conn, condition string, args ...any) ([]table, error) {
	rows, _ := conn.Query(ctx, selectTables+condition, args...)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[table])
}

// findTable takes a name as SQL has it, or as it is spelt without quotes.
func findTable(ctx context.Context, conn *pgx.Conn, name string) (table, error) {
	found, err := queryTables(ctx, conn, `(
		array[$1::text, lower($1)] && array[n.nspname || '.' || c.relname, format('%I.%I', n.nspname, c.relname)]
		or array[$1::text, lower($1)] && array[c.relname::text, quote_ident(c.relname)] and pg_table_is_visible(c.oid))
		order by $1 in (c.relname::text, n.nspname || '.' || c.relname) desc`, name)
	if err != nil {
		return table{}, err
	}
	if len(found) == 0 {
		return table{}, setupErrorf("the database has no table %q; outside the search path, write schema.table", name)
	}
	return found[0], nil
}

func tablesByOID(ctx context.Context, conn *pgx.Conn, oids []uint32) ([]table, error) {
	return queryTables(ctx, conn, `c.oid = any($1::oid[]) order by c.oid`, oids)
}

// withDescendants returns a table, its partitions and the tables that inherit from it.
func withDescendants(ctx context.Context, conn *pgx.Conn, oid uint32) ([]table, error) {
	return queryTables(ctx, conn, `c.oid in (
		with recursive family(oid) as (select $1::oid union select inhrelid from pg_inherits join family on inhparent = family.oid)
		select oid from family) order by c.oid`, oid)
}

// lockedTables returns what the open transaction has read so far, through views too.
func lockedTables(ctx context.Context, conn *pgx.Conn) ([]table, error) {
	return queryTables(ctx, conn, `n.nspname not in ('pg_catalog', 'information_schema')
		and c.oid in (select relation from pg_locks where pid = pg_backend_pid()) order by c.oid`)
}

// checkFollowable says why a table's changes cannot be had by logical replication.
func (t table) checkFollowable() error {
	switch {
	case t.Kind == kindView || t.Kind == kindPartitioned:
		return nil // The rows lie in other tables.
	case t.Kind != kindTable || t.Unlogged:
		return setupErrorf("%s is unlogged, foreign or a materialized view, which PostgreSQL does not replicate; use --poll 30s", t.SQL)
	case !t.HasIdentity:
		return setupErrorf("%s has no replica identity, and publishing it would make its updates fail; give it a primary key "+
			"that is not deferrable, or run 'ALTER TABLE %[1]s REPLICA IDENTITY FULL', or use --poll 30s", t.SQL)
	}
	return nil
}

// A resultColumn is a column of a query's result.
type resultColumn struct {
	Name string
	// Type is safe in a statement, and has no length or precision that a cast would apply.
	Type string
}

// describe runs a query for no rows, which locks and so reveals the tables that it reads.
func describe(ctx context.Context, conn *pgx.Conn, relation string) ([]resultColumn, error) {
	rows, _ := conn.Query(ctx, "select * from "+relation+" r limit 0")
	var names []string
	var types []uint32
	for _, field := range rows.FieldDescriptions() {
		names, types = append(names, field.Name), append(types, field.DataTypeOID)
	}
	rows.Close()
	if err := rows.Err(); err != nil {
		return nil, err
	}
	rows, _ = conn.Query(ctx, `select name, format_type(type, -1) from unnest($1::text[], $2::oid[]) as c(name, type)`, names, types)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[resultColumn])
}
