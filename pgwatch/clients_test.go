//go:build unix

package pgwatch_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jackc/pgx/v5/tracelog"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/internal/testing/pgtest"
	"github.com/doorstep/doorstep/pgwatch"
)

const (
	items     = `CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 0), (2, 0);`
	readItem  = `SELECT n FROM items WHERE id = $1`
	countItem = `UPDATE items SET n = n + 1 WHERE id = $1`
)

// manual is for a watcher that polls only after a commit through it.
var manual = siteOptions{options: pgwatch.Options{Interval: time.Hour}}

func scan(row interface{ Scan(...any) error }) (string, error) {
	var n int
	err := row.Scan(&n)
	return fmt.Sprintf("[[%d]]", n), err
}

// followsItsRow checks that a page of item 1 is outdated by a write to that, and not by one to item 2.
func followsItsRow(t *testing.T, p *page) {
	t.Helper()
	p.sql, p.args = readItem, []any{1}
	p.want(p.truth())
	if p.write(countItem, 2); !p.isCached() {
		t.Error("another row outdated the page:", p.watcher.Notes())
	}
	p.write(countItem, 1)
	p.want(p.truth())
}

func TestEachWayToRead(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	db := stdlib.OpenDBFromPool(s.traced)
	defer db.Close()
	prepared := must(db.Prepare(readItem))
	defer prepared.Close()
	beside := s.pool(s.dsn, multitracer.New(s.watcher, &tracelog.TraceLog{LogLevel: tracelog.LogLevelNone}))
	ways := map[string]func(context.Context) (string, error){
		"database/sql":          func(ctx context.Context) (string, error) { return scan(db.QueryRowContext(ctx, readItem, 1)) },
		"sql.Stmt":              func(ctx context.Context) (string, error) { return scan(prepared.QueryRowContext(ctx, 1)) },
		"beside another tracer": func(ctx context.Context) (string, error) { return rows(ctx, beside, readItem, 1) },
		"by name": func(ctx context.Context) (string, error) {
			conn := must(s.traced.Acquire(ctx))
			defer conn.Release()
			must(conn.Conn().Prepare(context.Background(), "item", readItem))
			return rows(ctx, conn, "item", 1)
		},
		"batch": func(ctx context.Context) (string, error) {
			var b pgx.Batch
			b.Queue(readItem, 1)
			results := s.traced.SendBatch(ctx, &b)
			defer results.Close()
			return scan(results.QueryRow())
		},
		"repeatable read": func(ctx context.Context) (string, error) {
			tx := must(s.traced.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}))
			defer func() { check(t, tx.Commit(ctx)) }()
			return rows(ctx, tx, readItem, 1)
		},
	}
	for mode := pgx.QueryExecModeCacheStatement; mode <= pgx.QueryExecModeSimpleProtocol; mode++ {
		ways[mode.String()] = func(ctx context.Context) (string, error) { return rows(ctx, s.traced, readItem, mode, 1) }
	}
	inner := s.page(readItem, 1)
	ways["nested"] = func(ctx context.Context) (string, error) {
		inner.get() // so that the outer run reads an entry, and makes no query
		return inner.getWith(ctx), nil
	}
	for name, read := range ways {
		t.Run(name, func(t *testing.T) { followsItsRow(t, s.pageOf(read)) })
	}
}

func TestACommitHoldsOnceItReturns(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items+`CREATE PROCEDURE bump() LANGUAGE sql AS 'UPDATE items SET n = n + 1'`).siteWith(manual)
	ctx, p := t.Context(), s.page(`SELECT sum(n) FROM items`)
	for name, write := range map[string]func() error{
		"transaction": func() error {
			return pgx.BeginFunc(ctx, s.traced, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, countItem, 1)
				if !p.isCached() {
					t.Error("outdated before the commit")
				}
				return err
			})
		},
		"chained": func() error {
			conn := must(s.traced.Acquire(ctx))
			defer conn.Release()
			_, err := conn.Exec(ctx, `BEGIN; UPDATE items SET n = n + 1; COMMIT AND CHAIN`)
			return err
		},
		"batch": func() error {
			var b pgx.Batch
			b.Queue(countItem, 1)
			return s.traced.SendBatch(ctx, &b).Close()
		},
		"copy": func() error {
			_, err := s.traced.CopyFrom(ctx, pgx.Identifier{"items"}, []string{"id", "n"}, pgx.CopyFromRows([][]any{{3, 5}}))
			return err
		},
		"returning": func() error { return s.traced.QueryRow(ctx, countItem+" RETURNING n", 1).Scan(nil) },
		"call":      func() error { _, err := s.traced.Exec(ctx, `CALL bump()`); return err },
		"rewrite": func() error {
			_, err := s.traced.Exec(ctx, `ALTER TABLE items ALTER n TYPE int USING n + 1`)
			return err
		},
	} {
		before := p.get()
		check(t, write())
		if got := p.get(); got == before || got != p.truth() {
			t.Errorf("%s: got %s, want %s", name, got, p.truth())
		}
	}
}

func TestEachWriterReadsItsCommit(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items+`INSERT INTO items SELECT generate_series(3, 8), 0`).siteWith(manual)
	var wg sync.WaitGroup
	for id := 1; id <= 8; id++ {
		p := s.page(readItem, id)
		wg.Go(func() {
			for n := 1; n <= 2000; n++ {
				must(s.traced.Exec(t.Context(), countItem, id))
				if n%100 < 2 { // seldom, so that commits and reads both get to wait
					p.want(fmt.Sprintf("[[%d]]", n))
				}
			}
		})
	}
	wg.Wait()
}

func TestACommitAndAnUnrelatedHitNeedNoPoll(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	s := db.siteWith(manual)
	p, static := s.page(readItem, 1), s.pageOf(func(context.Context) (string, error) { return "static", nil })
	p.get()
	static.get()
	stall := must(db.plain.Begin(t.Context()))
	defer func() { check(t, stall.Rollback(t.Context())) }()
	must(stall.Exec(t.Context(), `LOCK doorstep_pgwatch.epoch`)) // which polls read, and writers do not
	s.write(countItem, 1)
	if !static.isCached() || len(s.watcher.Notes()) > 0 {
		t.Error("one of them has waited:", s.watcher.Notes())
	}
	p.want("[[1]]")
	s.noted("could not be read in time")
}

func TestARollbackOutdatesNothing(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	p := s.page(readItem, 1)
	p.get()
	s.write(`BEGIN; TRUNCATE items; ROLLBACK`)
	s.write(`BEGIN; SAVEPOINT s; UPDATE items SET n = 1; ROLLBACK TO s; UPDATE items SET n = 1 WHERE id = 2; COMMIT`)
	if !p.isCached() {
		t.Error("the page was outdated")
	}
}

func TestATransactionFromBeforeTheRun(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	ctx := t.Context()
	for _, test := range []struct {
		begin  string
		stored bool
	}{
		{`BEGIN; SELECT 1`, true},
		{`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`, false},
		{`BEGIN; UPDATE items SET n = 99 WHERE id = 2`, false},
	} {
		conn := must(s.traced.Acquire(ctx))
		must(conn.Exec(ctx, test.begin))
		s.write(countItem, 1)
		p := s.pageOf(func(ctx context.Context) (string, error) { return rows(ctx, conn, `SELECT n FROM items`) })
		p.sql = `SELECT n FROM items`
		p.get()
		must(conn.Exec(ctx, `ROLLBACK`))
		if p.isCached() != test.stored {
			t.Errorf("%s: stored is not %v", test.begin, test.stored)
		}
		p.want(p.truth())
		conn.Release()
	}
}

func TestTheServicesSearchPathCounts(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items+`CREATE SCHEMA "Shop"; CREATE TABLE "Shop".stock AS TABLE items; CREATE VIEW "Shop".items AS TABLE "Shop".stock`)
	s := db.siteWith(siteOptions{serviceDSN: db.dsn + "&pool_max_conns=1"})
	for i, set := range []string{`SET LOCAL search_path = "Shop"`, `SELECT set_config('search_path', '"Shop"', true)`} {
		followsItsRow(t, s.page(readItem, 1))
		inTransaction := s.pageOf(func(ctx context.Context) (string, error) {
			tx := must(s.traced.Begin(ctx))
			defer func() { check(t, tx.Commit(ctx)) }()
			must(tx.Exec(ctx, set))
			return rows(ctx, tx, readItem, 1)
		})
		inBatch := s.pageOf(func(ctx context.Context) (string, error) {
			var b pgx.Batch
			b.Queue(set)
			b.Queue(readItem, 1)
			results := s.traced.SendBatch(ctx, &b)
			defer results.Close()
			must(results.Exec())
			return scan(results.QueryRow())
		})
		for n := range 2 {
			s.write(`UPDATE "Shop".stock SET n = $1`, 10*i+n)
			inTransaction.want(fmt.Sprintf("[[%d]]", 10*i+n))
			inBatch.want(fmt.Sprintf("[[%d]]", 10*i+n))
		}
	}
}

func TestRowSecurity(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `
		CREATE TABLE docs (id int PRIMARY KEY, team int, hidden bool); INSERT INTO docs VALUES (1, 1, false);
		CREATE TABLE members (team int, name text);
		ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON docs USING (NOT hidden AND team IN (SELECT team FROM members WHERE name = current_setting('app.name')));
		GRANT ALL ON docs, members TO service`)
	for _, role := range []string{"owner", "service"} {
		s := db.siteWith(siteOptions{watcherDSN: db.server.DSN(role, db.name)})
		p := s.pageOf(func(ctx context.Context) (string, error) {
			tx := must(s.traced.Begin(ctx))
			defer func() { check(t, tx.Commit(ctx)) }()
			must(tx.Exec(ctx, `SET LOCAL ROLE service; SET LOCAL app.name = 'ann'`))
			return rows(ctx, tx, `SELECT id FROM docs WHERE id = $1`, 1)
		})
		p.want("[]")
		s.write(`INSERT INTO members VALUES (1, 'ann')`)
		p.want("[[1]]")
		s.write(`UPDATE docs SET hidden = true`)
		p.want("[]")
		s.write(`UPDATE docs SET hidden = false; DELETE FROM members`)
		for _, n := range s.watcher.Notes() {
			if n.Unfollowed {
				t.Errorf("watching as %s: %+v", role, n)
			}
		}
	}
}

func TestRowSecurityOfAPartitionedTable(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `
		CREATE TABLE docs (id int, hidden bool) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF docs DEFAULT;
		INSERT INTO docs VALUES (1, false);
		ALTER TABLE docs ENABLE ROW LEVEL SECURITY; CREATE POLICY shown ON docs USING (NOT hidden);
		GRANT ALL ON docs TO service`)
	s := db.siteWith(siteOptions{serviceDSN: db.server.DSN("service", db.name)})
	p := s.page(`SELECT id FROM docs`)
	p.want("[[1]]")
	db.exec(`UPDATE docs SET hidden = true`)
	p.await("[]")
}

func TestADatabaseThatIsNotInUTF8(t *testing.T) {
	t.Parallel()
	db := newBareDatabase(t, items)
	check(t, asSuperuser(db.server, "postgres", "CREATE DATABASE latin OWNER owner TEMPLATE template0 ENCODING LATIN1"))
	db.dsn = db.server.DSN("owner", "latin")
	db.plain = db.pool(db.dsn, nil)
	db.exec(`CREATE TABLE t (name text PRIMARY KEY);` + pgwatch.InstallSQL())
	for encoding, name := range map[string]string{"LATIN1": "Zoë", "UTF8": "José"} {
		s := db.siteWith(siteOptions{watcherDSN: db.dsn + "&client_encoding=UTF8", serviceDSN: db.dsn + "&client_encoding=" + encoding})
		p := s.page(`SELECT 1 FROM t WHERE name = $1`, name)
		p.want("[]")
		s.write(`INSERT INTO t VALUES ($1)`, name)
		p.want("[[1]]")
	}
}

func TestManyKeysStillFitAResponse(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items+`INSERT INTO items SELECT generate_series(3, 1000), 0`).site()
	ids := make([]int, 999)
	for i := range ids {
		ids[i] = 1 + i
	}
	oneByOne := s.pageOf(func(ctx context.Context) (last string, err error) {
		for _, id := range ids {
			last = must(rows(ctx, s.traced, readItem, id))
		}
		return last, nil
	})
	for i, p := range []*page{oneByOne, s.page(`SELECT max(n) FROM items WHERE id = ANY ($1)`, ids)} {
		if p.get(); !p.isCached() {
			t.Error("not stored")
		}
		s.write(countItem, 999)
		p.want(fmt.Sprintf("[[%d]]", i+1))
	}
	s.noted("MaxTags")
}

func TestAWriteThroughTheChainLeavesOtherPages(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	p := s.page(readItem, 1)
	p.get()
	s.door.Chain().For(doorstep.Public).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		must(s.traced.Exec(r.Context(), countItem, 2))
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("PUT", p.path+"/below", nil))
	if !p.isCached() {
		t.Error("the page was outdated")
	}
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := newBareDatabase(t, items)
	program, err := pgtest.Find("pgbouncer")
	pgtest.Require(t, err)
	addr, cmd := must(child.FreeAddr()), db.server.Command(program, "pgbouncer.ini")
	for name, text := range map[string]string{
		"users": fmt.Sprintf("%q %q\n", "owner", db.server.Password),
		"pgbouncer.ini": fmt.Sprintf("[databases]\n* = host=127.0.0.1 port=%d\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %d\n"+
			"unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 4\n",
			db.server.Addr.Port, addr.Port),
	} {
		check(t, os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o644)) //nolint:gosec // the folder is private
	}
	t.Cleanup(must(child.Serve(cmd, addr, syscall.SIGKILL)).Stop)

	pooled := *db.server
	pooled.Addr = addr
	dsn := pooled.DSN("owner", db.name)
	check(t, pgwatch.Install(t.Context(), dsn))
	s := db.siteWith(siteOptions{watcherDSN: dsn, serviceDSN: dsn + "&default_query_exec_mode=exec"})
	p := s.page(readItem, 1)
	followsItsRow(t, p)
	db.exec(countItem, 1)
	p.await("[[2]]")
	if notes := s.watcher.Notes(); len(notes) > 0 {
		t.Error(notes)
	}
}
