//go:build unix

package pgwatch_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep/pgwatch"
)

const countTriggers = `SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal`

func TestInstallIsRepeatableAndRemovable(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	db := newBareDatabase(t, items+`CREATE TABLE "it's $install$ \" ("$body$ %s'" text PRIMARY KEY); CREATE TABLE empty (); CREATE VIEW v AS TABLE items`)
	db.exec(pgwatch.InstallSQL("items", `"it's $install$ \"`))
	if n := db.count(countTriggers); n != 4 {
		t.Errorf("%d triggers on two tables", n)
	}
	for _, name := range []string{"missing", "v"} {
		if err := pgwatch.Install(ctx, db.dsn, name); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("for %s: %v", name, err)
		}
	}
	check(t, pgwatch.Install(ctx, db.dsn))
	s := db.site()
	p, odd := s.page(readItem, 1), s.page(`SELECT 1 FROM "it's $install$ \" WHERE "$body$ %s'" = 'a'`)
	p.get()
	odd.want("[]")
	s.write(`INSERT INTO "it's $install$ \" VALUES ('a'); INSERT INTO empty DEFAULT VALUES`)
	odd.want("[[1]]")

	writer := must(db.plain.Begin(ctx))
	must(writer.Exec(ctx, countItem, 2))
	check(t, pgwatch.Install(ctx, db.dsn)) // which would wait for the writer if it locked the table
	impatient, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	if err := pgwatch.Uninstall(impatient, db.dsn); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	check(t, writer.Commit(ctx))
	if s.write(`DO $$ BEGIN END $$`); !p.isCached() {
		t.Error("a second Install outdated the page")
	}

	for range 2 {
		check(t, pgwatch.Uninstall(ctx, db.dsn))
	}
	if n := db.count(countTriggers) + db.count(`SELECT count(*) FROM pg_namespace WHERE nspname ^@ 'doorstep'`); n != 0 {
		t.Errorf("%d objects are left", n)
	}
	db.exec(countItem, 1)
	p.await("[[1]]")
}

func TestInstallBesideAWriterOfTwoTables(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	db := newBareDatabase(t, `CREATE TABLE a (n int); CREATE TABLE b (n int)`)
	for _, step := range []struct {
		migrate     func(context.Context, string) error
		triggersOnA int
	}{
		{func(ctx context.Context, dsn string) error { return pgwatch.Install(ctx, dsn) }, 2},
		{pgwatch.Uninstall, 0},
	} {
		writer := must(db.plain.Begin(ctx))
		defer func() { _ = writer.Rollback(ctx) }()
		must(writer.Exec(ctx, `INSERT INTO b VALUES (1)`))
		done := make(chan error, 1)
		go func() { done <- step.migrate(ctx, db.dsn) }()
		// Under steady writes, one that needed both locks at once would never get them.
		eventually(t, "a is done while b is held", func() bool { return db.count(countTriggers+` AND tgrelid = 'a'::regclass`) == step.triggersOnA })
		must(writer.Exec(ctx, `INSERT INTO a VALUES (1)`))
		check(t, writer.Commit(ctx))
		check(t, <-done)
	}
}

func TestSeveralNodesInstallAtOnce(t *testing.T) {
	t.Parallel()
	db := newBareDatabase(t, `CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (m int)`)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if err := pgwatch.Install(t.Context(), db.dsn+"&default_transaction_isolation=serializable"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := db.count(countTriggers); n != 6 {
		t.Errorf("%d triggers on three tables", n)
	}
}

func TestWritesSurviveChangesToColumns(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int); INSERT INTO t VALUES (1, 0, 0, 0)`)
	s := db.siteWith(siteOptions{serviceDSN: db.dsn + "&pool_max_conns=1&default_query_exec_mode=exec"})
	for _, step := range []struct{ alter, key, column string }{
		{`ALTER TABLE t ADD d int DEFAULT 0`, "id", "d"},
		{`ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b`, "id", "a"},
		{`ALTER TABLE t ALTER a TYPE bigint`, "id", "a"},
		{`ALTER TABLE t DROP c`, "id", "b"},
		{`ALTER TABLE t RENAME id TO key`, "key", "b"},
		{`ALTER TABLE t ALTER key TYPE numeric`, "key", "b"},
	} {
		s.write(step.alter)
		p := s.page(`SELECT ` + step.column + ` FROM t WHERE ` + step.key + ` = 1`)
		for range 2 {
			p.want(p.truth())
			s.write(`UPDATE t SET ` + step.column + ` = 1 + ` + step.column)
		}
		p.want(p.truth())
	}
	s.noted("older than its columns")
	s.write(pgwatch.InstallSQL())
	p := s.page(`SELECT d FROM t`)
	p.get()
	if s.write(`UPDATE t SET a = a + 1`); !p.isCached() {
		t.Error("Install has not made the table precise again")
	}
}

func TestAnyRoleCanWriteAndNoDataIsCopied(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE t (id serial PRIMARY KEY, mail text UNIQUE); GRANT ALL ON t, t_id_seq TO service`)
	service := db.pool(db.server.DSN("service", db.name)+"&pool_max_conns=1&search_path=", nil)
	must(service.Exec(t.Context(), `INSERT INTO public.t (mail) VALUES ('ann@example.com')`))
	if got := must(rows(t.Context(), service, `SELECT lastval()`)); got != "[[1]]" {
		t.Error("lastval() is", got)
	}
	if got := must(rows(t.Context(), db.plain, `SELECT change FROM doorstep_pgwatch.changes`)); !strings.Contains(got, "insert") || strings.Contains(got, "ann") {
		t.Error(got)
	}
}

func TestOnlyATablesReadersSeeItsKeys(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items+`CREATE VIEW shown AS TABLE items; GRANT SELECT ON shown TO service`)
	dsn := db.server.DSN("service", db.name)
	s := db.siteWith(siteOptions{watcherDSN: dsn, serviceDSN: dsn})
	p := s.page(`SELECT n FROM shown WHERE id = 1`)
	p.want("[[0]]")
	db.exec(countItem, 1)
	p.await("[[1]]")
	s.noted("may not select from public.items")

	if got, err := rows(t.Context(), s.traced, `TABLE doorstep_pgwatch.changes`); err == nil {
		t.Error("any role can read", got)
	}
	const poll = `SELECT split_part(changes, ' ', 2), split_part(changes, ' ', 3) <> '' FROM doorstep_pgwatch.poll_v1(0, '{}')`
	if got := must(rows(t.Context(), s.traced, poll)); got != "[[* false]]" {
		t.Error("without the privilege:", got)
	}
	db.exec(`GRANT SELECT ON items TO service`)
	if got := must(rows(t.Context(), s.traced, poll)); got != "[[update true]]" {
		t.Error("with the privilege:", got)
	}
}

func TestTheTableOfChangesStaysBounded(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE t (n int)`)
	const countChanges = `SELECT count(*) FROM doorstep_pgwatch.changes`
	db.exec(`INSERT INTO t SELECT generate_series(1, 100000)`)
	if n := db.count(countChanges); n != 501 {
		t.Errorf("%d changes for one statement", n)
	}
	long := must(db.plain.Begin(t.Context()))
	must(long.Exec(t.Context(), `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; INSERT INTO t VALUES (0); SELECT doorstep_pgwatch.prune()`))
	db.exec(`DO $$ BEGIN FOR i IN 1..1000 LOOP INSERT INTO t SELECT generate_series(1, 100); COMMIT; END LOOP; END $$`)
	// One row in 1,999 prunes, so 40,000 go by without that once in 400 million.
	if n := db.count(countChanges); n > 50_000 {
		t.Errorf("%d of 100,000 changes are left", n)
	}
	must(long.Exec(t.Context(), `SELECT doorstep_pgwatch.prune()`))
	check(t, long.Commit(t.Context()))
}

func TestSerializableWritersDoNotConflict(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE t (n int)`)
	dsn := db.dsn + "&default_transaction_isolation=serializable"
	s := db.siteWith(siteOptions{watcherDSN: dsn, serviceDSN: dsn})
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 200 {
				if _, err := s.traced.Exec(t.Context(), `INSERT INTO t SELECT generate_series(1, 40)`); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	eventually(t, "the watcher has pruned", func() bool { return db.count(`SELECT count(*) FROM doorstep_pgwatch.changes`) < 16_000 })
}
