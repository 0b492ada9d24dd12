//go:build unix

package pgwatch_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/pgwatch"
	"github.com/doorstep/doorstep/redisstore"
)

func TestWhatCannotBeFollowedLastsSeconds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items+`
		CREATE MATERIALIZED VIEW totals AS SELECT sum(n) FROM items;
		CREATE VIEW recent AS SELECT n FROM items WHERE now() > '2000-01-01';
		CREATE FUNCTION dynamic() RETURNS SETOF int LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT 1'; END $$;
		CREATE TABLE disabled (n int)`)
	db.exec(`CREATE TABLE bare (n int); ALTER TABLE disabled DISABLE TRIGGER USER`)
	s := db.siteWith(siteOptions{serviceDSN: db.dsn + "&pool_max_conns=1"})
	s.write(`CREATE TEMP TABLE scratch (n int)`)
	followed := s.page(readItem, 1)
	followed.get()
	pages := map[string]*page{
		"public.bare lacks":     s.page(`SELECT n FROM bare WHERE n::text = 'secret'`),
		"public.disabled lacks": s.page(`TABLE disabled`),
		"materialized view":     s.page(`TABLE totals`),
		"now()":                 s.page(`TABLE recent`),
		"random()":              s.page(`SELECT random() < 2`),
		"reads the clock":       s.page(`SELECT 'today'::date > '2000-01-01'`),
		"an argument":           s.page(`SELECT $1::text::date > '2000-01-01'`, "Yesterday"),
		"pg_class":              s.page(`SELECT count(*) > 0 FROM pg_class`),
		"names cannot be read":  s.page(`SELECT dynamic()`),
		"temporary":             s.page(`TABLE scratch`),
		"cannot be explained":   s.page(`EXPLAIN SELECT 1`),
	}
	outer := s.pageOf(func(ctx context.Context) (string, error) { return pages["now()"].getWith(ctx), nil })
	for _, p := range pages {
		eventually(t, p.sql+" is stored", p.isCached)
	}
	eventually(t, "the outer page is stored", outer.isCached)
	eventually(t, "the outer page expires", func() bool { return !outer.isCached() })
	for cause, p := range pages {
		eventually(t, p.sql+" expires", func() bool { return !p.isCached() })
		if n := s.noted(cause); !n.Unfollowed || n.Count < 2 || strings.Count(s.log.String(), n.Cause) != 1 {
			t.Errorf("%+v was not counted, or not logged once:\n%s", n, &s.log)
		}
	}
	bare := s.page(`TABLE bare`)
	bare.want("[]")
	s.write(`INSERT INTO bare VALUES (1)`)
	bare.want("[[1]]")
	if !followed.isCached() {
		t.Error("a followed page expired with them")
	}
	if strings.Contains(s.log.String(), "secret") {
		t.Error("the log holds a literal")
	}
}

func TestWorkThatIsLeftToAnotherServer(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	check(t, asSuperuser(db.server, db.name, fmt.Sprintf(`CREATE EXTENSION postgres_fdw;
		CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '%d', dbname '%s');
		CREATE USER MAPPING FOR owner SERVER self OPTIONS (user 'owner', password '%s');
		CREATE FOREIGN TABLE remote (id int, n int) SERVER self OPTIONS (table_name 'items');
		GRANT SELECT ON remote TO owner`, db.server.Addr.Port, db.name, db.server.Password)))
	s := db.site()
	for _, sql := range []string{`TABLE remote`, `SELECT sum(n) FROM remote`, `SELECT b.n FROM remote a JOIN remote b USING (id)`} {
		p := s.page(sql)
		p.get()
		s.write(countItem, 1)
		p.want(p.truth())
	}
}

func TestATimeFromTheHandlersClock(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	before := func(when func() any) *page {
		return s.pageOf(func(ctx context.Context) (string, error) {
			return rows(ctx, s.traced, `SELECT n FROM items WHERE $1::timestamptz > '2000-01-01'`, when())
		})
	}
	fixed := before(func() any { return time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC) })
	pages := []*page{
		before(func() any { return time.Now().UTC() }),
		before(func() any { return time.Now().Add(-24 * time.Hour) }),
		before(func() any { return pgtype.Timestamptz{Time: time.Now(), Valid: true} }),
		before(func() any { return sql.NullTime{Time: time.Now(), Valid: true} }),
		before(func() any { return new(time.Now()) }),
	}
	for _, p := range append(pages, fixed) {
		p.get()
	}
	for _, p := range pages {
		eventually(t, p.path+" expires", func() bool { return !p.isCached() })
	}
	if !fixed.isCached() {
		t.Error("a fixed time was taken for the clock's")
	}
}

func TestAQueryWithoutTheRequestsContext(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	const job = `SELECT count(*) FROM items`
	must(rows(t.Context(), s.traced, job))
	besideAJob := s.pageOf(func(ctx context.Context) (string, error) {
		must(rows(t.Context(), s.traced, job))
		return rows(ctx, s.traced, readItem, 1)
	})
	if besideAJob.get(); len(s.watcher.Notes()) > 0 {
		t.Error("a known background query was taken for the handler's")
	}
	must(rows(t.Context(), s.traced, readItem, 1)) // as an uncached route of the same service would
	p := s.pageOf(func(context.Context) (string, error) { return rows(context.Background(), s.traced, readItem, 1) })
	p.want("[[0]]")
	s.write(countItem, 1)
	p.want("[[1]]")
	if n := s.noted("without a request's context"); !strings.Contains(n.Statement, "from items") {
		t.Error(n)
	}
}

func TestWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	s := db.site()
	p := s.page(readItem, 1)
	p.get()
	check(t, asSuperuser(db.server, "postgres", "ALTER DATABASE "+db.name+" ALLOW_CONNECTIONS false"))
	check(t, asSuperuser(db.server, "postgres", "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '"+db.name+"'"))
	eventually(t, "the page expires", func() bool { return !p.isCached() })
	p.want("[[0]]") // in place of the error
	s.noted("lost the database")

	check(t, asSuperuser(db.server, "postgres", "ALTER DATABASE "+db.name+" ALLOW_CONNECTIONS true"))
	eventually(t, "the watcher is back", func() bool { return strings.Contains(s.log.String(), "following the database again") })
	followsItsRow(t, p)
	if n := strings.Count(s.log.String(), "cannot read the changes"); n != 1 {
		t.Errorf("logged %d times", n)
	}
}

func TestACommitWhileTheWatcherIsCutOff(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	o := manual
	o.watcherDSN = db.dsn + "&application_name=watcher"
	s := db.siteWith(o)
	p := s.page(readItem, 1)
	p.get()
	db.exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'watcher'`)
	eventually(t, "its connections are gone", func() bool {
		return db.count(`SELECT count(*) FROM pg_stat_activity WHERE application_name = 'watcher'`) == 0
	})
	s.write(countItem, 1)
	p.want("[[1]]")
	s.noted("could not be read in time")
}

func TestStaleAnswersOutlastACommitJustBeforeAnOutage(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	o := manual
	o.watcherDSN = db.dsn + "&application_name=watcher"
	s := db.siteWith(o)
	p := s.page(readItem, 1)
	p.get()
	cutOff := func(who string) {
		backends := " FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND " + who
		eventually(t, "the connections are gone", func() bool { return db.count("SELECT count(pg_terminate_backend(pid))"+backends) == 0 })
	}
	check(t, asSuperuser(db.server, "postgres", "ALTER DATABASE "+db.name+" ALLOW_CONNECTIONS false"))
	cutOff("application_name = 'watcher'")
	s.write(countItem, 2)
	cutOff("usename = 'owner'")
	p.want("[[0]]")
}

func TestChangesThatWereLostOutdateEverything(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items+`CREATE TABLE other (n int)`)
	s := db.siteWith(manual)
	p := s.page(readItem, 1)
	for _, lose := range []string{
		`TRUNCATE doorstep_pgwatch.changes, doorstep_pgwatch.epoch`, // as a crash does
		`DO $$ BEGIN FOR i IN 1..30 LOOP INSERT INTO other SELECT generate_series(1, 400); COMMIT; END LOOP; PERFORM doorstep_pgwatch.prune(); END $$`,
	} {
		p.get()
		db.exec(countItem, 1)
		db.exec(lose)
		s.write(countItem, 2)
		p.want(p.truth())
	}
	if n := s.noted("changes were lost"); n.Count != 2 {
		t.Error(n)
	}
}

func TestChangesFromARestoredDumpAreIgnored(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	db.exec(`INSERT INTO doorstep_pgwatch.changes VALUES (1e9, 'items'::regclass, '{*}', 1e9)`)
	followsItsRow(t, db.site().page(readItem, 1))
}

func TestOtherProgramsCommits(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items+`CREATE VIEW shown AS SELECT n FROM items WHERE id = 1;
		CREATE TABLE parts (id int) PARTITION BY LIST (id)`)
	s := db.site()
	p, parts := s.page(`TABLE shown`), s.page(`TABLE parts`)
	p.want("[[0]]")
	late := must(db.plain.Begin(t.Context()))
	must(late.Exec(t.Context(), countItem, 1))
	s.write(countItem, 2) // a poll passes the open transaction's id
	check(t, late.Commit(t.Context()))
	p.await("[[1]]")
	db.exec(`CREATE OR REPLACE VIEW shown AS SELECT n + 10 AS n FROM items WHERE id = 2`)
	p.await("[[11]]")
	db.exec(countItem, 2)
	p.await("[[12]]")
	check(t, asSuperuser(db.server, db.name, `SET session_replication_role = replica; UPDATE items SET n = 5`))
	p.await("[[15]]")

	parts.want("[]")
	db.exec(`CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1); INSERT INTO parts VALUES (1)`)
	parts.await("[[1]]")
	db.exec(`INSERT INTO part1 VALUES (1)`)
	parts.await("[[1] [1]]")
	db.exec(`TRUNCATE part1`)
	parts.await("[]")
	if notes := s.watcher.Notes(); slices.ContainsFunc(notes, func(n pgwatch.Note) bool { return strings.Contains(n.Cause, "lacks") }) {
		t.Error(notes)
	}
}

func TestAFleet(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, items)
	server := fakeredis.New(t)
	node := func(o siteOptions) *page {
		client := server.Client()
		store := redisstore.New(client, "test")
		store.Timeout = time.Hour // so a commit that waited for Redis would never return
		o.config = doorstep.Config{Shared: store}
		return db.siteWith(o).page(readItem, 1)
	}
	a, b := node(siteOptions{}), node(manual)
	inRedis := func(maker, taker *page) {
		eventually(t, "a node takes the other's entry", func() bool {
			taker.write(countItem, 1)
			time.Sleep(100 * time.Millisecond)
			maker.get()
			time.Sleep(100 * time.Millisecond)
			return taker.isCached()
		})
	}
	inRedis(a, b)
	b.write(countItem, 1)
	b.want(b.truth())

	// No node hears of this write, and Redis keeps the older page.
	inRedis(a, b)
	check(t, a.watcher.Close())
	check(t, b.watcher.Close())
	db.exec(countItem, 1)
	c := node(siteOptions{})
	check(t, c.door.Flush(t.Context()))
	c.want(c.truth())

	server.Freeze()
	c.write(countItem, 1)
	server.Mend()
	c.want(c.truth())
}

func TestAfterCloseNothingIsKept(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, items).site()
	p := s.page(readItem, 1)
	p.get()
	check(t, s.watcher.Close())
	for range 2 {
		s.exec(countItem, 1)
		p.want(p.truth())
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	door := must(doorstep.New(doorstep.Config{}))
	defer door.Close()
	_, noDoor := pgwatch.New(nil, "", pgwatch.Options{})
	_, noUnit := pgwatch.New(door, "", pgwatch.Options{Interval: 50})
	_, badDSN := pgwatch.New(door, "nonsense", pgwatch.Options{})
	for want, err := range map[string]error{"Door": noDoor, "Options.Interval": noUnit, "parse": badDSN} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
