//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/doorstep/doorstep/internal/testing/pgtest"
	"github.com/doorstep/doorstep/pgwatch"
)

type postgres struct {
	dsn     string
	server  *pgtest.Server
	admin   *pgx.Conn
	watched bool // it has pgwatch's triggers
}

// startPostgres makes a database in dir, and fills it.
func startPostgres(ctx context.Context, dir string) (*postgres, error) {
	server, err := pgtest.Start(ctx, dir)
	if err != nil {
		return nil, err
	}
	db := &postgres{dsn: server.DSN("postgres", "postgres"), server: server}
	if err := db.seed(ctx); err != nil {
		server.Stop()
		return nil, err
	}
	return db, nil
}

func (db *postgres) seed(ctx context.Context) (err error) {
	if db.admin, err = pgx.Connect(ctx, db.dsn); err != nil {
		return err
	}
	_, err = db.admin.Exec(ctx, fmt.Sprintf(`
		CREATE TABLE disk AS SELECT 0::float8 AS wait;
		CREATE TABLE products (id int PRIMARY KEY, version bigint, brand int);
		INSERT INTO products SELECT id, 0, id %% %[2]d FROM generate_series(0, %[1]d) id;
		CREATE TABLE reviews AS SELECT brand, (brand + n) %% 5 + 1 AS stars FROM generate_series(0, %[2]d) brand, generate_series(1, %[3]d) n ORDER BY brand;
		CREATE INDEX ON reviews (brand);
		ANALYZE`, lastProduct, brands, reviewsEach))
	return err
}

// prepareFor installs pgwatch's triggers for the way that uses them, and removes them for the others.
func (db *postgres) prepareFor(ctx context.Context, w way) error {
	if db.watched = w == withPgwatch; db.watched {
		return pgwatch.Install(ctx, db.dsn)
	}
	return pgwatch.Uninstall(ctx, db.dsn)
}

// setWait says how long each query waits, beyond its work.
func (db *postgres) setWait(ctx context.Context, d time.Duration) error {
	sql := fmt.Sprint(`UPDATE disk SET wait = `, d.Seconds())
	if db.watched { // the table stands for the hardware, and a slow disk is no change to the data
		sql += `; DELETE FROM doorstep_pgwatch.changes WHERE xid = txid_current()`
	}
	_, err := db.admin.Exec(ctx, sql)
	return err
}

func (db *postgres) stop() {
	_ = db.admin.Close(context.Background()) // the server is about to go anyway
	db.server.Stop()
}
