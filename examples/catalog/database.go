package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

//go:embed schema.sql
var schema string

// A database is SQLite or PostgreSQL. All that differs is in this file, so a
// copy keeps one of the two open functions and deletes the other.
type database struct {
	*sql.DB
	// hasAttribute is the condition that a product has the one attribute in a
	// JSON object. Its %d is that object's parameter number.
	hasAttribute string
}

func openSQLite(ctx context.Context, file string) (*database, error) {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer, and each connection to :memory: is a database of its own
	// json_each gives true the value 1, hence the look at the types.
	return seed(ctx, &database{db, `EXISTS (
		SELECT 1 FROM json_each(attributes) has JOIN json_each($%d) want USING (key, atom)
		WHERE (has.type IN ('true', 'false')) = (want.type IN ('true', 'false')))`}, schema)
}

func openPostgres(ctx context.Context, dsn string) (*database, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, errors.New("-postgres needs a DSN such as postgres://user@127.0.0.1/shop") // err may quote a password
	}
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	// The statements run as one transaction, and the lock lets a fleet's nodes start together.
	return seed(ctx, &database{db, `attributes @> $%d`}, `SELECT pg_advisory_xact_lock(hashtext('catalog'));`+schema+
		`CREATE INDEX IF NOT EXISTS products_attributes ON products USING gin (attributes jsonb_path_ops);`)
}

func seed(ctx context.Context, db *database, statements string) (*database, error) {
	if _, err := db.ExecContext(ctx, statements); err != nil {
		return nil, errors.Join(fmt.Errorf("seeding the database: %w", err), db.Close())
	}
	return db, nil
}

// isBadValue reports PostgreSQL's refusal of a client's value, such as a NUL in a
// text or a key too long for its index.
func isBadValue(err error) bool {
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(pg.Code, "22") || pg.Code == "54000")
}
