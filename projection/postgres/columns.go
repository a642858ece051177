package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/locale"
)

// A tableColumn is what the catalogue says of a column, with domains and arrays seen through.
type tableColumn struct {
	Name, Comment string
	NotNull       bool
	IsArray       bool
	// IsNested tells of an array that was declared with several dimensions.
	IsNested bool
	// Type and Category are pg_type's typname and typcategory: of the elements, for an array.
	Type, Category string
	Enum           []string
	// References is the table of a foreign key that has only this column, or zero.
	References       uint32
	ReferencedColumn string
}

const (
	categoryBoolean   = "B"
	categoryComposite = "C"
	categoryString    = "S"
)

func columnsOf(ctx context.Context, conn *pgx.Conn, t table) ([]tableColumn, error) {
	rows, _ := conn.Query(ctx, `
		with recursive types(attnum, type, is_array, not_null, depth) as (
			select attnum, atttypid, false, attnotnull, 0 from pg_attribute where attrelid = $1::oid and attnum > 0 and not attisdropped
			union all
			select attnum, case when typtype = 'd' then typbasetype else typelem end, is_array or typtype <> 'd',
				not_null or typnotnull and not is_array, depth + 1
			from types join pg_type on oid = type where typtype = 'd' or typcategory = 'A')
		select distinct on (a.attnum) a.attname::text, coalesce(col_description(a.attrelid, a.attnum), ''), not_null, is_array, a.attndims > 1,
			t.typname::text, t.typcategory::text,
			array(select enumlabel::text from pg_enum where enumtypid = t.oid order by enumsortorder),
			coalesce(k.confrelid, 0), coalesce(target.attname::text, '')
		from types
		join pg_attribute a on a.attrelid = $1::oid and a.attnum = types.attnum
		join pg_type t on t.oid = types.type
		left join pg_constraint k on k.conrelid = a.attrelid and k.contype = 'f' and k.conkey = array[a.attnum]
		left join pg_attribute target on target.attrelid = k.confrelid and target.attnum = k.confkey[1]
		order by a.attnum, depth desc, k.oid`, t.OID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[tableColumn])
}

// compositeReferences names the foreign keys of several columns, which one field cannot hold.
func compositeReferences(ctx context.Context, conn *pgx.Conn, t table) ([]string, error) {
	rows, _ := conn.Query(ctx, `select conname::text from pg_constraint
		where conrelid = $1::oid and contype = 'f' and cardinality(conkey) > 1 order by 1`, t.OID)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func (c tableColumn) isText() bool { return c.Category == categoryString && !c.IsArray }

func (c tableColumn) isJSON() bool { return (c.Type == "json" || c.Type == "jsonb") && !c.IsArray }

// jsonType is what PostgreSQL's to_json makes of a value or element, and empty if that may be anything.
func (c tableColumn) jsonType() string {
	switch {
	case slices.Contains([]string{"int2", "int4", "int8"}, c.Type):
		return "integer"
	case slices.Contains([]string{"numeric", "float4", "float8"}, c.Type):
		return "number"
	case c.Category == categoryBoolean:
		return "boolean"
	case c.Category == categoryComposite || c.Type == "hstore":
		return "object"
	case c.Type == "json" || c.Type == "jsonb" || c.Type == "geometry":
		return ""
	}
	return "string"
}

// holdsTranslations looks at some of a JSON column's values. They must all be objects of texts by
// locale, and one of the locales must be wanted: {"id": "7"} is not Indonesian.
func holdsTranslations(ctx context.Context, conn *pgx.Conn, t table, column string, wanted []string) (bool, error) {
	name := quote(column)
	rows, _ := conn.Query(ctx, "select "+name+"::text from "+t.SQL+" where "+name+"::text <> 'null' limit 200")
	samples, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return false, err
	}
	isWanted := false
	for _, sample := range samples {
		object := gjson.Parse(sample)
		if !object.IsObject() {
			return false, nil
		}
		for name, value := range object.ForEach {
			tag, err := locale.Canonical(name.Str)
			if err != nil || value.Type != gjson.String && value.Type != gjson.Null {
				return false, nil
			}
			isWanted = isWanted || slices.Contains(wanted, tag)
		}
	}
	return isWanted, nil
}
