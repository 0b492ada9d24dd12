// Command blog caches lists and joins from PostgreSQL for an hour, and has no Tag and no Invalidate.
// Give it the URL of an empty database, and change the data with curl or with psql.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/pgwatch"
)

//go:embed schema.sql
var schema string

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: blog postgres://user@host/database")
	}
	log.Fatal(run(context.Background(), os.Args[1], func(h http.Handler) error {
		log.Print("try: curl -i http://127.0.0.1:8080/articles/1/comments")
		log.Print("and: curl -d name=reader -d body=Hello http://127.0.0.1:8080/articles/1/comments")
		return (&http.Server{Addr: "127.0.0.1:8080", Handler: h, ReadHeaderTimeout: 5 * time.Second}).ListenAndServe()
	}))
}

func run(ctx context.Context, dsn string, serve func(http.Handler) error) error {
	if err := migrate(ctx, dsn); err != nil {
		return err
	}
	door, err := doorstep.New(doorstep.Config{SettleTime: doorstep.Off}) // there is no replica to wait for
	if err != nil {
		return err
	}
	defer door.Close()
	watcher, err := pgwatch.New(door, dsn, pgwatch.Options{})
	if err != nil {
		return err
	}
	defer watcher.Close()

	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return err
	}
	config.ConnConfig.Tracer = watcher
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()

	b, mux := blog{pool}, http.NewServeMux()
	mux.HandleFunc("GET /articles", b.articles)
	mux.HandleFunc("GET /articles/{id}/comments", b.comments)
	mux.HandleFunc("POST /articles/{id}/comments", b.addComment)
	return serve(door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Hour, StaleIfError: time.Hour}).Handler(mux))
}

func migrate(ctx context.Context, dsn string) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, schema)
	if err = errors.Join(err, conn.Close(ctx)); err != nil {
		return err
	}
	return pgwatch.Install(ctx, dsn, "users", "articles", "comments")
}

type blog struct{ db *pgxpool.Pool }

// articles is outdated by a new article, a new title or a new name, but not by a sign-up or a comment.
func (b blog) articles(w http.ResponseWriter, r *http.Request) {
	b.list(w, r, `SELECT a.id, a.title, u.name FROM articles a JOIN users u ON u.id = a.author_id ORDER BY a.id DESC LIMIT 20`)
}

// comments is outdated by the comments on this article alone, and by a new name.
func (b blog) comments(w http.ResponseWriter, r *http.Request) {
	if id, ok := articleID(w, r); ok {
		b.list(w, r, `SELECT c.body, u.name FROM comments c JOIN users u ON u.id = c.author_id WHERE c.article_id = $1 ORDER BY c.id`, id)
	}
}

func (b blog) addComment(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<16)
	if id, ok := articleID(w, r); ok {
		b.list(w, r, `
			WITH author AS (
				INSERT INTO users (name, last_seen) VALUES ($2, now())
				ON CONFLICT (name) DO UPDATE SET last_seen = now() RETURNING id)
			INSERT INTO comments (article_id, author_id, body)
			SELECT a.id, author.id, $3 FROM articles a, author WHERE a.id = $1 RETURNING id`, id, r.FormValue("name"), r.FormValue("body"))
	}
}

func articleID(w http.ResponseWriter, r *http.Request) (id int64, ok bool) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		http.NotFound(w, r)
	}
	return id, err == nil
}

// list answers with a query's rows. The request's context tells the watcher which response they are for.
func (b blog) list(w http.ResponseWriter, r *http.Request, sql string, args ...any) {
	rows, _ := b.db.Query(r.Context(), sql, args...) // CollectRows returns the error
	list, err := pgx.CollectRows(rows, pgx.RowToMap)
	if err != nil {
		log.Print(err)
		http.Error(w, "the database has failed", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // fails only if the client has gone
}
