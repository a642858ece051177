// Package postgres keeps dictionaries in step with PostgreSQL, as one more writer on the dictionary
// stream, and writes definitions from a database's catalogue.
//
// Logical replication only tells which rows have changed. Their values are always read with the
// source's own query, so a record never goes back to an older state and reading twice does no harm.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rp-dag/rp-dag/client/wire"
)

const connectTimeout = 10 * time.Second

var errUnreachable = wire.Errorf(wire.Unavailable, "cannot connect to PostgreSQL")

// A Database is a PostgreSQL database that can be connected to.
type Database struct{ config *pgx.ConnConfig }

// ParseURL takes a URL or keyword string, and from the PG* variables what that leaves out. Its error
// never quotes the address, which may hold a password.
func ParseURL(address string) (Database, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || spillsPassword(address) {
		return Database{}, wire.Errorf(wire.BadRequest, "--postgres must be a URL such as postgres://user:password@host:5432/db, "+
			"with the password percent-encoded, and the files and settings that it or the PG* variables name must be valid")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "rp-dag"
	}
	// Rows that a policy hides would pass for deleted. With this, reading such a table is an error.
	if config.RuntimeParams["row_security"] == "" {
		config.RuntimeParams["row_security"] = "off"
	}
	// Values must read the same on every connection, whatever the role's defaults are. GMT needs no zone files.
	maps.Copy(config.RuntimeParams, map[string]string{
		"client_encoding": "UTF8", "TimeZone": "GMT", "DateStyle": "ISO", "IntervalStyle": "iso_8601",
		"extra_float_digits": "3", "bytea_output": "hex",
	})
	// No statement is cached, so each is planned for its own values and for the columns as they now are.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	return Database{config}, nil
}

// name is the role's where no database was named, as PostgreSQL has it.
func (db Database) name() string { return cmp.Or(db.config.Database, db.config.User) }

// origin tells one sync from all others in reports to the worker.
func (db Database) origin(slot string) string {
	return fmt.Sprintf("%s:%d/%s %s", db.config.Host, db.config.Port, db.name(), slot)
}

// spillsPassword finds a bare "/", "?" or "#" in a password, with which its parts would pass for a
// port and a database, and be shown as such.
func spillsPassword(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@")
}

// connect opens a connection that writes nothing unless a transaction asks to.
func (db Database) connect(ctx context.Context) (*pgx.Conn, error) {
	config := db.config.Copy()
	config.RuntimeParams["default_transaction_read_only"] = "on"
	// Giving up before PostgreSQL looks for deadlocks, after a second, makes us the loser of each.
	config.RuntimeParams["lock_timeout"] = "500ms"
	// A sync that freezes, or whose machine vanishes, must not keep its locks.
	maps.Copy(config.RuntimeParams, map[string]string{
		"idle_in_transaction_session_timeout": "30s",
		"tcp_keepalives_idle":                 "15", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3",
	})
	// Every row of a cursor is read. Planned so, its first row takes the whole query and meets any error in it.
	config.RuntimeParams["cursor_tuple_fraction"] = "1"
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", errUnreachable, strings.Join(strings.Fields(err.Error()), " "))
	}
	return conn, nil
}

func (db Database) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := db.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	return pgconn.ConnectConfig(ctx, config)
}

// hangUp closes a connection, also after the context that it was used with has ended.
func hangUp(conn interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
}

// PostgreSQL's error codes, or the classes that they start with.
const (
	classUnsupported   = "0A"
	classCardinality   = "21"
	classData          = "22"
	classSyntaxOrRight = "42"
	classRaised        = "P0"
	codeReadOnly       = "25006"
	codeNoRight        = "42501"
	codeNoSlotLeft     = "53400"
	codeTooManyClients = "53300"
)

func hasCode(err error, codes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	for _, code := range codes {
		if strings.HasPrefix(failure.Code, code) {
			return true
		}
	}
	return false
}

// isSourceFault tells an error of one dictionary's source from an outage, which concerns them all.
func isSourceFault(err error) bool {
	return wire.HasCode(err, wire.BadRequest) ||
		hasCode(err, classUnsupported, classCardinality, classData, classSyntaxOrRight, classRaised, codeReadOnly)
}

// setupErrorf is an error that only a person can mend.
func setupErrorf(format string, args ...any) error {
	return wire.Errorf(wire.BadRequest, format, args...)
}

func quote(identifier string) string { return pgx.Identifier{identifier}.Sanitize() }
