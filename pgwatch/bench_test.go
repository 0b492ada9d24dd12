//go:build unix

package pgwatch_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/doorstep/doorstep/pgwatch"
)

// BenchmarkKnownStatement is what the tracer adds to a miss for one join.
func BenchmarkKnownStatement(b *testing.B) {
	s := newDatabase(b, blog).site()
	conn := must(s.traced.Acquire(b.Context()))
	defer conn.Release()
	query := pgx.TraceQueryStartData{SQL: `SELECT a.title, u.name FROM articles a JOIN users u ON u.id = a.author_id WHERE a.id = $1`, Args: []any{1}}
	s.pageOf(func(ctx context.Context) (string, error) {
		s.watcher.TraceQueryStart(ctx, conn.Conn(), query)
		b.ReportAllocs()
		for b.Loop() {
			s.watcher.TraceQueryEnd(s.watcher.TraceQueryStart(ctx, conn.Conn(), query), conn.Conn(), pgx.TraceQueryEndData{})
		}
		return "", nil
	}).get()
	if notes := s.watcher.Notes(); len(notes) > 0 {
		b.Error(notes)
	}
}

// BenchmarkWrites reports the throughput of single-row updates by 32 clients, as a share of that without triggers.
// In the last case each client also gets a cached page after each write.
func BenchmarkWrites(b *testing.B) {
	const clients, each = 32, 100
	const schema = `CREATE TABLE t (id bigint PRIMARY KEY, name text, n int); INSERT INTO t SELECT i, 'name', 0 FROM generate_series(0, 99999) i`
	for _, fsync := range []string{"off", "on"} {
		b.Run("fsync="+fsync, func(b *testing.B) {
			bare, db := newBareDatabase(b, schema), newDatabase(b, schema)
			db.setFsync(fsync)
			defer db.setFsync("off")
			size := fmt.Sprint("&pool_max_conns=", clients)
			s := db.siteWith(siteOptions{serviceDSN: db.dsn + size})
			p := s.page(`SELECT name FROM t WHERE id = 1`)
			pools := []*pgxpool.Pool{bare.pool(bare.dsn+size, nil), db.pool(db.dsn+size, nil), s.traced, s.traced}
			took := make([]time.Duration, len(pools))
			turn := func() {
				for i, pool := range pools {
					var wg sync.WaitGroup
					began := time.Now()
					for range clients {
						wg.Go(func() {
							for range each {
								must(pool.Exec(context.Background(), `UPDATE t SET n = n + 1 WHERE id = $1`, rand.IntN(100_000)))
								if i == 3 {
									p.get()
								}
							}
						})
					}
					wg.Wait()
					took[i] += time.Since(began)
				}
			}
			turn()
			clear(took)
			for b.Loop() {
				turn()
			}
			b.ReportMetric(float64(b.N*clients*each)/took[0].Seconds(), "bare/s")
			b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "triggers")
			b.ReportMetric(took[0].Seconds()/took[2].Seconds(), "triggers+tracer")
			b.ReportMetric(took[0].Seconds()/took[3].Seconds(), "triggers+tracer+reads")
		})
	}
}

func (db *database) setFsync(value string) {
	check(db.t, asSuperuser(db.server, "postgres", "ALTER SYSTEM SET fsync = "+value))
	check(db.t, asSuperuser(db.server, "postgres", "SELECT pg_reload_conf()"))
}

// BenchmarkOtherCommit reports how long another program's commit takes to reach a page.
func BenchmarkOtherCommit(b *testing.B) {
	s := newDatabase(b, items).site()
	p := s.page(readItem, 1)
	var delays []time.Duration
	for b.Loop() {
		before := p.get()
		time.Sleep(rand.N(50 * time.Millisecond)) // to any point between two polls
		s.exec(countItem, 1)
		committed := time.Now()
		for p.get() == before {
			time.Sleep(time.Millisecond)
		}
		delays = append(delays, time.Since(committed))
	}
	slices.Sort(delays)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(slices.Max(delays).Seconds()*1000, "max-ms")
}

// BenchmarkIdle reports an idle node's transactions, and the share of time that the database spends on them.
// It needs PostgreSQL 14 or later.
func BenchmarkIdle(b *testing.B) {
	s := newDatabase(b, blog).site()
	s.plain.Reset() // a backend reports the last of its work as it ends
	time.Sleep(2 * time.Second)
	const stats = ` FROM pg_stat_database WHERE datname = current_database()`
	read := func() (transactions, microseconds int) {
		return s.count(`SELECT xact_commit` + stats), s.count(`SELECT (1000 * active_time)::bigint` + stats)
	}
	transactions, busy := read()
	for b.Loop() {
		time.Sleep(time.Second)
	}
	laterTransactions, laterBusy := read()
	b.ReportMetric(float64(laterTransactions-transactions)/b.Elapsed().Seconds(), "transactions/s")
	b.ReportMetric(100*float64(laterBusy-busy)/float64(b.Elapsed().Microseconds()), "%busy")
}

// BenchmarkBulk reports the time of an update of a million rows, as a multiple of that without triggers.
func BenchmarkBulk(b *testing.B) {
	const schema = `CREATE TABLE t (id bigint PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 1000000), 0`
	dbs := []*database{newBareDatabase(b, schema), newDatabase(b, schema)}
	var took [2]time.Duration
	for b.Loop() {
		for i, db := range dbs {
			began := time.Now()
			db.exec(`UPDATE t SET n = n + 1`)
			took[i] += time.Since(began)
		}
	}
	b.ReportMetric(took[1].Seconds()/took[0].Seconds(), "times")
}

// BenchmarkTables installs on so many tables, starts a watcher, and reads and writes each table.
func BenchmarkTables(b *testing.B) {
	for _, tables := range []int{50, 500} {
		b.Run(fmt.Sprint(tables), func(b *testing.B) {
			var schema strings.Builder
			for i := range tables {
				fmt.Fprintf(&schema, "CREATE TABLE t%d (id int PRIMARY KEY, parent int REFERENCES t0, n%[1]d int);", i)
			}
			for b.Loop() {
				b.StopTimer()
				db := newBareDatabase(b, schema.String())
				b.StartTimer()
				check(b, pgwatch.Install(b.Context(), db.dsn))
				s := db.site()
				for i := range tables {
					p := s.page(fmt.Sprintf("SELECT id FROM t%d WHERE id = $1", i), 1)
					p.want("[]")
					s.write(fmt.Sprintf("INSERT INTO t%d VALUES (1)", i))
					p.want("[[1]]")
				}
				check(b, s.watcher.Close())
				s.traced.Close()
				db.plain.Close()
			}
		})
	}
}
