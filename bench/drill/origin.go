//go:build linux

package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// An origin is a node's way to the database. It keeps its own record of the
// queries, so that the drill need not take doorstep's word for anything.
type origin struct {
	pool *pgxpool.Pool

	mu      sync.Mutex // guards queries
	queries []span
}

// A span is a query from when it asked for a connection, in Unix nanoseconds.
type span struct{ From, To int64 }

// An answer is the part of every response that the drill checks.
type answer struct {
	ID      int   `json:"id"`
	Version int64 `json:"version"`
}

// query returns the one JSON value that sql selects.
func (o *origin) query(ctx context.Context, sql string, id int) (body []byte, _ error) {
	defer func(from time.Time) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.queries = append(o.queries, span{from.UnixNano(), time.Now().UnixNano()})
	}(time.Now())

	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := o.pool.Acquire(waiting)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	// Cancelling a query costs its connection, which overload can least afford.
	err = conn.QueryRow(context.WithoutCancel(ctx), sql, id).Scan(&body)
	return body, err
}

func (o *origin) read(ctx context.Context, id int) ([]byte, error) {
	return o.query(ctx, `
		SELECT json_build_object('id', id, 'version', version, 'description', repeat(md5(id::text), 30),
			'stars', (SELECT avg(stars) FROM reviews WHERE brand = products.brand), 'waited', (SELECT pg_sleep(wait) FROM disk))
		FROM products WHERE id = $1`, id)
}

// everything stands in a write's URL for all products.
const everything = -1

// write gives a product its next version, and returns the versions that it made.
func (o *origin) write(ctx context.Context, id int) ([]byte, error) {
	return o.query(ctx, `
		WITH saved AS (UPDATE products SET version = version + 1
			WHERE id BETWEEN $1 AND CASE WHEN $1 < 0 THEN 2147483647 ELSE $1 END RETURNING id, version)
		SELECT json_agg(saved) FROM saved`, id)
}

// serveQueries hands the record to the drill.
func (o *origin) serveQueries(w http.ResponseWriter, _ *http.Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = json.NewEncoder(w).Encode(o.queries) // the drill notices a broken answer
}

// handle makes a handler of a read or a write.
func handle(do func(ctx context.Context, id int) ([]byte, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.Atoi(r.PathValue("id"))
		if err != nil {
			http.NotFound(w, r)
			return
		}
		body, err := do(r.Context(), id)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body) // fails only if the client has gone
	})
}
