package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A source is a definition's Source, looked up in the catalogue.
type source struct {
	// relation is the table or the bracketed query, for a FROM clause.
	relation string
	columns  []resultColumn
	// record is the SQL expression of a record's JSON, over the alias r.
	record string
	// lookups are the sets of columns by which rows are read again. The first is the key.
	lookups [][]resultColumn
	// tables are all that the relation reads, and matches tell which rows a change in one concerns.
	tables  map[uint32]table
	matches map[uint32][]match
}

const byKey = 0

// A match says that a table's columns hold the values of one of the source's lookups.
type match struct {
	columns []string
	lookup  int
}

// inspectSource holds the tables' locks throughout, so their shapes are those of the columns that it saw.
func inspectSource(ctx context.Context, conn *pgx.Conn, schema *dictschema.Schema) (*source, error) {
	s := &source{tables: map[uint32]table{}, matches: map[uint32][]match{}}
	err := pgx.BeginFunc(ctx, conn, func(pgx.Tx) error {
		spec, err := s.findRelation(ctx, conn, *schema.Definition.Source)
		if err != nil {
			return err
		}
		if s.columns, err = describe(ctx, conn, s.relation); err != nil {
			return err
		}
		if _, err := s.addLookup(spec.Key); err != nil {
			return err
		}
		if s.record, err = s.recordExpression(schema, spec.Columns); err != nil {
			return err
		}
		return s.findTables(ctx, conn, spec.Tables)
	})
	return s, err
}

// findRelation returns the spec with what a table implies filled in: its key, and its own match.
func (s *source) findRelation(ctx context.Context, conn *pgx.Conn, spec wire.Source) (wire.Source, error) {
	if spec.Query != "" {
		// The line breaks keep a trailing comment from hiding the bracket.
		s.relation = "(\n" + strings.TrimRight(spec.Query, "; \t\r\n") + "\n)"
		return spec, nil
	}
	t, err := findTable(ctx, conn, spec.Table)
	if err != nil {
		return spec, err
	}
	s.relation = t.SQL
	if len(spec.Key) == 0 {
		spec.Key = t.PrimaryKey
	}
	if len(spec.Key) == 0 {
		return spec, setupErrorf("%s has no primary key; name the columns that tell its rows apart in source.key", t.SQL)
	}
	// Of a deleted row, replication gives only the identity.
	known := t.IdentityColumns
	if len(known) == 0 {
		known = spec.Key
	}
	own := wire.SourceTable{Name: t.SQL, Match: map[string]string{}}
	for _, name := range known {
		own.Match[name] = name
	}
	spec.Tables = append(slices.Clip(spec.Tables), own)
	return spec, nil
}

func (s *source) findTables(ctx context.Context, conn *pgx.Conn, listed []wire.SourceTable) error {
	read, err := lockedTables(ctx, conn)
	if err != nil {
		return err
	}
	for _, t := range read {
		if _, err := s.addFamily(ctx, conn, t); err != nil {
			return err
		}
	}
	for _, spec := range listed {
		if err := s.addListed(ctx, conn, spec); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) addFamily(ctx context.Context, conn *pgx.Conn, t table) ([]table, error) {
	family, err := withDescendants(ctx, conn, t.OID)
	for _, member := range family {
		s.tables[member.OID] = member
	}
	return family, err
}

func (s *source) addListed(ctx context.Context, conn *pgx.Conn, spec wire.SourceTable) error {
	t, err := findTable(ctx, conn, spec.Name)
	if err != nil {
		return err
	}
	family, err := s.addFamily(ctx, conn, t)
	if err != nil || len(spec.Match) == 0 {
		return err
	}
	lookup, err := s.addLookup(slices.Sorted(maps.Values(spec.Match)))
	if err != nil {
		return err
	}
	m := match{lookup: lookup, columns: make([]string, len(s.lookups[lookup]))}
	for _, name := range slices.Sorted(maps.Keys(spec.Match)) {
		if _, err := conn.Exec(ctx, "select r."+quote(name)+" from "+t.SQL+" r limit 0"); err != nil {
			return fmt.Errorf("the match of %s: %w", t.SQL, err)
		}
		m.columns[indexOfColumn(s.lookups[lookup], spec.Match[name])] = name
	}
	for _, member := range family {
		s.matches[member.OID] = append(s.matches[member.OID], m)
	}
	return nil
}

// addLookup returns the number of the lookup by these columns, in whatever order it has them.
func (s *source) addLookup(names []string) (int, error) {
	columns, err := s.pick(names)
	if err != nil {
		return 0, err
	}
	for _, c := range columns {
		if strings.HasSuffix(c.Type, "[]") {
			return 0, setupErrorf("the column %q is an array, which can be no key and no match", c.Name)
		}
	}
	for i, lookup := range s.lookups {
		differs := func(c resultColumn) bool { return !slices.Contains(names, c.Name) }
		if len(lookup) == len(names) && !slices.ContainsFunc(lookup, differs) {
			return i, nil
		}
	}
	s.lookups = append(s.lookups, columns)
	return len(s.lookups) - 1, nil
}

func (s *source) pick(names []string) ([]resultColumn, error) {
	picked := make([]resultColumn, len(names))
	for i, name := range names {
		at := indexOfColumn(s.columns, name)
		if at < 0 {
			return nil, setupErrorf("the source has no column %q; it has %s", name, strings.Join(columnNames(s.columns), ", "))
		}
		if slices.Contains(names[:i], name) {
			return nil, setupErrorf("the source names the column %q twice", name)
		}
		picked[i] = s.columns[at]
	}
	return picked, nil
}

func indexOfColumn(columns []resultColumn, name string) int {
	return slices.IndexFunc(columns, func(c resultColumn) bool { return c.Name == name })
}

func columnNames(columns []resultColumn) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

func (s *source) checkFollowable() error {
	for _, oid := range slices.Sorted(maps.Keys(s.tables)) {
		if err := s.tables[oid].checkFollowable(); err != nil {
			return err
		}
	}
	return nil
}

// digest changes when the rows come from another query or from other tables, even of the same names.
func (s *source) digest() string {
	text := fmt.Sprint(s.relation, columnNames(s.lookups[byKey]), slices.Sorted(maps.Keys(s.tables)))
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
}
