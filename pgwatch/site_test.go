//go:build unix

package pgwatch_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/pgtest"
	"github.com/doorstep/doorstep/pgwatch"
)

var (
	stopServer  = func() {}
	startServer = sync.OnceValues(func() (*pgtest.Server, error) {
		dir := must(os.MkdirTemp("", "doorstep-pgwatch-"))
		stopServer = func() { _ = os.RemoveAll(dir) }
		s, err := pgtest.Start(context.Background(), dir)
		if err != nil {
			return nil, err
		}
		stopServer = func() { s.Stop(); _ = os.RemoveAll(dir) }
		return s, asSuperuser(s, "postgres", fmt.Sprintf(
			"CREATE ROLE owner LOGIN PASSWORD '%s'; CREATE ROLE service LOGIN PASSWORD '%[1]s'; GRANT service TO owner", s.Password))
	})
	databases atomic.Int32
)

func TestMain(m *testing.M) {
	m.Run()
	stopServer()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func asSuperuser(s *pgtest.Server, database, sql string) error {
	conn, err := pgx.Connect(context.Background(), s.DSN("postgres", database))
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	_, err = conn.Exec(context.Background(), sql)
	return err
}

// A database belongs to the role owner, which is no superuser.
type database struct {
	t         testing.TB
	server    *pgtest.Server
	name, dsn string
	plain     *pgxpool.Pool // which nobody traces, like another program's
}

func newBareDatabase(t testing.TB, schema string) *database {
	server, err := startServer()
	pgtest.Require(t, err)
	db := &database{t: t, server: server, name: fmt.Sprint("test", databases.Add(1))}
	check(t, asSuperuser(server, "postgres", "CREATE DATABASE "+db.name+" OWNER owner"))
	db.dsn = server.DSN("owner", db.name)
	db.plain = db.pool(db.dsn+"&default_query_exec_mode=describe_exec", nil)
	db.exec(schema)
	return db
}

func newDatabase(t testing.TB, schema string) *database {
	db := newBareDatabase(t, schema)
	check(t, pgwatch.Install(t.Context(), db.dsn))
	return db
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (db *database) pool(dsn string, tracer pgx.QueryTracer) *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(dsn))
	config.ConnConfig.Tracer = tracer
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	db.t.Cleanup(pool.Close)
	return pool
}

func (db *database) exec(sql string, args ...any) {
	db.t.Helper()
	_, err := db.plain.Exec(db.t.Context(), sql, args...)
	check(db.t, err)
}

func (db *database) count(sql string) (n int) {
	db.t.Helper()
	check(db.t, db.plain.QueryRow(db.t.Context(), sql).Scan(&n))
	return n
}

// A site is one node of a service.
type site struct {
	*database
	door    *doorstep.Door
	watcher *pgwatch.Watcher
	traced  *pgxpool.Pool
	log     logBuffer
	pages   int
}

type siteOptions struct {
	config                 doorstep.Config
	options                pgwatch.Options
	watcherDSN, serviceDSN string // the owner's by default
}

func (db *database) site() *site { return db.siteWith(siteOptions{}) }

func (db *database) siteWith(o siteOptions) *site {
	s := &site{database: db}
	o.config.SettleTime, o.config.Logger = doorstep.Off, slog.New(slog.NewTextHandler(&s.log, nil))
	o.config.Check = doorstep.Off // it would replace an outdated page, and hide the fault
	s.door = must(doorstep.New(o.config))
	db.t.Cleanup(func() { _ = s.door.Close() })
	s.watcher = must(pgwatch.New(s.door, cmp.Or(o.watcherDSN, db.dsn), o.options))
	db.t.Cleanup(func() { _ = s.watcher.Close() })
	s.traced = db.pool(cmp.Or(o.serviceDSN, db.dsn), s.watcher)
	return s
}

// write commits through the tracer.
func (s *site) write(sql string, args ...any) {
	s.t.Helper()
	_, err := s.traced.Exec(s.t.Context(), sql, args...)
	check(s.t, err)
}

// noted returns the first note whose cause has the given words.
func (s *site) noted(words string) pgwatch.Note {
	s.t.Helper()
	notes := s.watcher.Notes()
	i := slices.IndexFunc(notes, func(n pgwatch.Note) bool { return strings.Contains(n.Cause, words) })
	if i < 0 {
		s.t.Fatalf("no note says %q: %v", words, notes)
	}
	return notes[i]
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// rows returns a query's rows, sorted.
func rows(ctx context.Context, db querier, sql string, args ...any) (string, error) {
	found, _ := db.Query(ctx, sql, args...) // CollectRows returns the error
	lines, err := pgx.CollectRows(found, func(row pgx.CollectableRow) (string, error) {
		values, err := row.Values()
		return fmt.Sprintf("%v", values), err
	})
	slices.Sort(lines)
	return fmt.Sprint(lines), err
}

// A page is one URL, cached for an hour.
type page struct {
	*site
	path    string
	handler http.Handler
	runs    atomic.Int32
	sql     string
	args    []any
}

func (s *site) pageOf(render func(context.Context) (string, error)) *page {
	s.pages++
	p := &page{site: s, path: fmt.Sprint("/", s.pages)}
	chain := s.door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Hour, StaleIfError: time.Hour})
	p.handler = chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.runs.Add(1)
		body, err := render(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, body)
	}))
	return p
}

func (s *site) page(sql string, args ...any) *page {
	p := s.pageOf(func(ctx context.Context) (string, error) { return rows(ctx, s.traced, sql, args...) })
	p.sql, p.args = sql, args
	return p
}

func (p *page) get() string { return p.getWith(context.Background()) }

func (p *page) getWith(ctx context.Context) string {
	w := httptest.NewRecorder()
	p.handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "GET", p.path, nil))
	return w.Body.String()
}

// isCached makes a request, and reports whether it was a hit.
func (p *page) isCached() bool {
	before := p.runs.Load()
	p.get()
	return p.runs.Load() == before
}

// truth returns the database's own answer to the page's query.
func (p *page) truth() string {
	p.t.Helper()
	want, err := rows(p.t.Context(), p.plain, p.sql, p.args...)
	if err != nil {
		p.t.Fatal(p.sql, err)
	}
	return want
}

func (p *page) want(body string) {
	p.t.Helper()
	if got := p.get(); got != body {
		p.t.Errorf("%s gave %s, want %s", p.sql, got, body)
	}
}

func (p *page) await(body string) {
	p.t.Helper()
	eventually(p.t, p.sql+" gives "+body, func() bool { return p.get() == body })
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(15 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain until", what)
		}
	}
}
