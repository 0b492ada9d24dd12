//go:build unix

package bench_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/pgtest"
)

// These play loads in real time, over loopback. Run them with -benchtime 1x.

// A target is a server, and a client that gives up after a second.
type target struct {
	url    string
	client *http.Client
}

func listen(b *testing.B, h http.Handler) target {
	server, transport := httptest.NewServer(h), &http.Transport{MaxIdleConnsPerHost: 5000}
	b.Cleanup(server.Close)
	b.Cleanup(transport.CloseIdleConnections)
	return target{server.URL, &http.Client{Transport: transport, Timeout: time.Second}}
}

// get returns the status, or 0 if no answer came in time.
func (t target) get(path string) int {
	res, err := t.client.Get(t.url + path) //nolint:noctx // the client has a time-out
	if err != nil {
		return 0
	}
	defer res.Body.Close()
	if _, err := io.Copy(io.Discard, res.Body); err != nil {
		return 0
	}
	return res.StatusCode
}

// offer sends requests at a steady rate, whatever becomes of the earlier ones. Of those that
// are due after skip, it returns how many a second were answered within a second, and refused.
func (t target) offer(path string, perSecond float64, skip, length time.Duration) (answered, refused float64) {
	var good, bad atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for due := time.Duration(0); due < length; due += time.Duration(float64(time.Second) / perSecond) {
		time.Sleep(due - time.Since(start))
		wg.Go(func() {
			switch status := t.get(path); {
			case due < skip:
			case status == http.StatusOK && time.Since(start) < due+time.Second:
				good.Add(1)
			case status == http.StatusServiceUnavailable:
				bad.Add(1)
			}
		})
	}
	wg.Wait()
	return float64(good.Load()) / (length - skip).Seconds(), float64(bad.Load()) / (length - skip).Seconds()
}

// capacity returns the answers a second that clients get who each wait for the last.
func (t target) capacity(path string) float64 {
	const length = 2 * time.Second
	var answers atomic.Int64
	var wg sync.WaitGroup
	for range 4 * runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for start := time.Now(); time.Since(start) < length; answers.Add(1) {
				t.get(path)
			}
		})
	}
	wg.Wait()
	return float64(answers.Load()) / length.Seconds()
}

// computing returns a handler that uses about so much processor time.
func computing(cost time.Duration) http.HandlerFunc {
	const trial = 200_000
	hash := func(times int) (sum [sha256.Size]byte) {
		for range times {
			sum = sha256.Sum256(sum[:])
		}
		return sum
	}
	before := processCPU()
	hash(trial)
	times := int(trial * cost / (processCPU() - before))
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "%x", hash(times)) }
}

// BenchmarkCPUOverload offers 2.5 times what the process can compute, a little of it on a High route.
// It reports the answers in time as a share of the capacity, and the High route's as a share of its requests.
func BenchmarkCPUOverload(b *testing.B) {
	for _, cost := range []time.Duration{time.Millisecond, 4 * time.Millisecond, 25 * time.Millisecond} {
		b.Run(cost.String(), func(b *testing.B) {
			work, mux := computing(cost), http.NewServeMux()
			chain := kit.Door(b, doorstep.Config{}).Chain().Adapt(doorstep.Adaptive{})
			mux.Handle("/bare", work)
			mux.Handle("/normal", chain.Handler(work))
			mux.Handle("/high", chain.Priority(doorstep.High).Handler(work))
			server := listen(b, mux)
			capacity := server.capacity("/bare")
			var high float64
			var wg sync.WaitGroup
			wg.Go(func() { high, _ = server.offer("/high", 0.2*capacity, 3*time.Second, 8*time.Second) })
			normal, _ := server.offer("/normal", 2.3*capacity, 3*time.Second, 8*time.Second)
			wg.Wait()
			b.ReportMetric(capacity, "capacity/s")
			b.ReportMetric((normal+high)/capacity, "goodput")
			b.ReportMetric(high/(0.2*capacity), "high-answered")
		})
	}
}

// BenchmarkCPUNeighbours fills the process with other work. It reports what Adapt refuses
// of a light route beside that, and what that route answers with and without Adapt.
func BenchmarkCPUNeighbours(b *testing.B) {
	for name, neighbour := range map[string]struct {
		each int // goroutines for each CPU
		work func(target)
	}{
		"hits":        {200, func(t target) { t.get("/cached") }},
		"collections": {1, func(target) { runtime.GC() }},
		"computing":   {4, func(target) { sha256.Sum256(make([]byte, 1<<20)) }},
	} {
		b.Run(name, func(b *testing.B) {
			mux, work := http.NewServeMux(), computing(time.Millisecond)
			chain := kit.Door(b, doorstep.Config{}).Chain().Adapt(doorstep.Adaptive{})
			mux.Handle("/cached", chain.For(doorstep.Public).Cache(kit.Minute).Handler(work))
			mux.Handle("/light", chain.Handler(work))
			mux.Handle("/bare", work)
			server := listen(b, mux)
			server.offer("/light", 100, 0, 2*time.Second)
			ctx, stop := context.WithCancel(b.Context())
			var wg sync.WaitGroup
			for range neighbour.each * runtime.GOMAXPROCS(0) {
				wg.Go(func() {
					for ctx.Err() == nil {
						neighbour.work(server)
					}
				})
			}
			var bare float64
			wg.Go(func() { bare, _ = server.offer("/bare", 100, 0, 3*time.Second) })
			answered, refused := server.offer("/light", 100, 0, 3*time.Second)
			stop()
			wg.Wait()
			b.ReportMetric(answered, "answered/s")
			b.ReportMetric(bare, "bare/s")
			b.ReportMetric(refused, "refused/s")
		})
	}
}

// rowsOf writes the rows of a query as they come, and so holds its connection while the client reads.
func rowsOf(db *sql.DB, query string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		rows, err := db.QueryContext(r.Context(), query)
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		defer rows.Close()
		for row := sql.RawBytes(nil); rows.Next() && rows.Scan(&row) == nil; {
			_, _ = w.Write(row)
		}
		if rows.Err() != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

// BenchmarkExports lets four exports to slow readers hold all of a PostgreSQL pool, beside 300 queries
// a second. It reports how long the exports took, and the queries answered a second once they have ended.
func BenchmarkExports(b *testing.B) {
	db, err := sql.Open("pgx", pgtest.New(b).DSN("postgres", "postgres"))
	if err != nil {
		b.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	chain := kit.Door(b, doorstep.Config{}).Chain()
	for name, chain := range map[string]doorstep.Chain{"none": chain, "Adapt": chain.Adapt(doorstep.Adaptive{}), "Ceiling": chain.Ceiling(12)} {
		b.Run(name, func(b *testing.B) {
			mux := http.NewServeMux()
			mux.Handle("/item", chain.Handler(rowsOf(db, `SELECT pg_sleep(0.002)::text`)))
			mux.Handle("/export", chain.Handler(rowsOf(db, `SELECT repeat('x', 8192) FROM generate_series(1, 2048)`)))
			server := listen(b, mux)
			var exports, background sync.WaitGroup
			background.Go(func() { server.offer("/item", 300, 0, 4*time.Second) })
			time.Sleep(2 * time.Second)
			began := time.Now()
			for range 4 {
				exports.Go(func() { readSlowly(b, server.url+"/export") })
			}
			exports.Wait()
			b.ReportMetric(time.Since(began).Seconds(), "export-s")
			background.Wait()
			answered, _ := server.offer("/item", 300, 0, 3*time.Second)
			b.ReportMetric(answered, "answered/s")
		})
	}
}

// readSlowly takes a megabyte every tenth of a second, and asks again if it is refused.
func readSlowly(b *testing.B, url string) {
	res, err := (&http.Client{Timeout: 20 * time.Second}).Get(url) //nolint:noctx // the client has a time-out
	if err != nil {
		b.Error(err)
		return
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusServiceUnavailable {
		time.Sleep(100 * time.Millisecond)
		readSlowly(b, url)
	}
	for err == nil {
		_, err = io.CopyN(io.Discard, res.Body, 1<<20)
		time.Sleep(100 * time.Millisecond)
	}
}
