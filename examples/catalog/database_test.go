package main

import (
	"crypto/rand"
	"database/sql"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

// postgresURL, if set, moves every test from SQLite to that PostgreSQL.
var postgresURL = os.Getenv("CATALOG_TEST_POSTGRES")

func TestMain(m *testing.M) {
	// Package net makes channels at its first look-up, which must not be in a synctest bubble.
	_, _ = net.LookupHost("localhost")
	m.Run()
}

// newDatabase returns a freshly seeded database.
func newDatabase(t *testing.T) *database {
	open, source := openSQLite, ":memory:"
	if postgresURL != "" {
		open, source = openPostgres, newSchema(t)
	}
	db, err := open(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// newSchema returns the DSN of an empty PostgreSQL schema, which lasts as long as the test.
func newSchema(t *testing.T) string {
	dsn, err := url.Parse(postgresURL)
	if err != nil || dsn.Scheme == "" {
		t.Fatal("CATALOG_TEST_POSTGRES needs a URL such as postgres://user@127.0.0.1/shop")
	}
	admin, err := sql.Open("pgx", postgresURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = admin.Close() })
	run := func(statement string) {
		if _, err := admin.Exec(statement); err != nil {
			t.Fatal(err)
		}
	}
	name := "test_" + strings.ToLower(rand.Text())
	run("CREATE SCHEMA " + name)
	t.Cleanup(func() { run("DROP SCHEMA " + name + " CASCADE") })

	query := dsn.Query()
	query.Set("search_path", name)
	dsn.RawQuery = query.Encode()
	return dsn.String()
}

func needPostgres(t *testing.T) {
	if postgresURL == "" {
		t.Skip("CATALOG_TEST_POSTGRES is not set")
	}
}

func TestPostgresFiltersByItsIndex(t *testing.T) {
	needPostgres(t)
	db := newDatabase(t)
	where, args, err := db.filter(url.Values{"attr.size": {"3"}})
	if err != nil {
		t.Fatal(err)
	}
	db.SetMaxOpenConns(1)
	if _, err := db.Exec(`SET enable_seqscan = off`); err != nil { // the seed is too small to need the index
		t.Fatal(err)
	}
	var plan string
	err = db.QueryRow(`EXPLAIN (FORMAT JSON) `+selectProducts+` WHERE `+where, args...).Scan(&plan)
	if err != nil || !strings.Contains(plan, "products_attributes") {
		t.Errorf("error %v, plan %s", err, plan)
	}
}

func TestPostgresNodesCanStartTogether(t *testing.T) {
	needPostgres(t)
	dsn := newSchema(t)
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			db, err := openPostgres(t.Context(), dsn)
			if err == nil {
				err = db.Close()
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestWhatPostgresCannotHoldIsTheClientsError(t *testing.T) {
	needPostgres(t)
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		doortest.Do(t, h, doortest.Request("PUT /products/1", `{"name":"a\u0000b","price":1}`)).Want(400, doorstep.Bypass).WantBody("0x00")
		doortest.Get(t, h, "/products?attr.color=%00").Want(400, doorstep.Miss).WantBody("Unicode")
		var device string
		for range 200 {
			device += rand.Text() // which does not compress to fit the index
		}
		doortest.Do(t, h, doortest.Request("POST /telemetry", `{"device":"`+device+`"}`)).Want(400, doorstep.Bypass).WantBody("index")
	})
}
