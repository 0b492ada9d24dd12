package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"

	_ "modernc.org/sqlite"
)

//go:embed schema.sql
var schema string

type database struct {
	*sql.DB
}

func openSQLite(ctx context.Context, file string) (*database, error) {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer, and each connection to :memory: is a database of its own
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(fmt.Errorf("seeding the database: %w", err), db.Close())
	}
	return &database{db}, nil
}
