package middleware_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A jobBoard is a small REST service with no tags. Every page says how many writes
// had been committed when its run began, and a write answers with its own number.
type jobBoard struct {
	commits, runs atomic.Int64
}

func (s *jobBoard) routes(door *doorstep.Door) http.Handler {
	read := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.runs.Add(1)
		version := s.commits.Load()
		time.Sleep(20 * time.Millisecond)
		kit.Say(w, "", int(version))
	})
	write := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(10 * time.Millisecond)
		kit.Say(w, "", int(s.commits.Add(1)))
	})
	origin, policy := door.Chain(), doorstep.Policy{TTL: 45 * time.Second, StaleWhileRevalidate: 15 * time.Second}
	shared := origin.For(doorstep.Everyone).Cache(policy)
	own := origin.For(doorstep.PerUser(func(r *http.Request) string { return r.Header.Get("Authorization") })).Cache(policy)
	mux := http.NewServeMux()
	mux.Handle("GET /jobs", shared.Handler(read))
	mux.Handle("GET /jobs/{id}", shared.Handler(read))
	mux.Handle("GET /stats", shared.Handler(read))
	mux.Handle("GET /inbox", own.Handler(read))
	mux.Handle("POST /jobs", origin.Handler(write))
	mux.Handle("PUT /jobs/{id}", origin.Handler(write))
	mux.Handle("POST /messages/{id}/read", own.Handler(write))
	return mux
}

// useBoard makes one user's requests, each on a node of its own choice. It returns how
// many were reads, and how many of those were older than the user's last write.
func useBoard(t *testing.T, rng *rand.Rand, nodes []http.Handler, user string, writeShare float64) (reads, old int) {
	popular := rand.NewZipf(rng, 1.2, 1, 49)
	var written int
	for range 200 {
		time.Sleep(time.Millisecond + time.Duration(rng.ExpFloat64()*float64(500*time.Millisecond)))
		job := fmt.Sprint("/jobs/", popular.Uint64())
		choices := []string{"GET " + job, "GET " + job, "GET /jobs?page=" + strconv.Itoa(rng.IntN(3)), "GET /stats", "GET /inbox"}
		if rng.Float64() < writeShare {
			choices = []string{"POST /jobs", "PUT " + job, "POST /messages/1/read"}
		}
		method, target, _ := strings.Cut(choices[rng.IntN(len(choices))], " ")
		reply := kit.Do(nodes[rng.IntN(len(nodes))], kit.Request(method, target, "Authorization: Bearer "+user))
		version, err := strconv.Atoi(reply.Body.String())
		switch {
		case err != nil:
			t.Errorf("%s %s gave %d %s", method, target, reply.Code, reply.Body)
		case method != http.MethodGet:
			written = version
		case version < written:
			old++
			fallthrough
		default:
			reads++
		}
	}
	return reads, old
}

// With -v it also gives the hit rate: the share of reads that cost no handler run.
func TestModelOfAServiceWithNoTags(t *testing.T) {
	for _, writeShare := range []float64{0.01, 0.1} {
		for name, settle := range map[string]time.Duration{"default": 0, "off": doorstep.Off} {
			var reads, old, runs atomic.Int64
			for seed := range kit.Seeds(t, 1) {
				synctest.Test(t, func(t *testing.T) {
					board, redis, config := new(jobBoard), doortest.NewRedis(t), doorstep.Config{SettleTime: settle}
					nodes := []http.Handler{board.routes(redis.NewDoor(config)), board.routes(redis.NewDoor(config))}
					var wg sync.WaitGroup
					for user := range uint64(12) {
						wg.Go(func() {
							n, stale := useBoard(t, rand.New(rand.NewPCG(seed, user)), nodes, fmt.Sprint("user", user), writeShare)
							reads.Add(int64(n))
							old.Add(int64(stale))
						})
					}
					wg.Wait()
					kit.Pass(time.Second) // for the last refreshes
					runs.Add(board.runs.Load())
				})
			}
			if reads.Load() == 0 { // an earlier case has failed
				return
			}
			t.Logf("%.0f%% writes, SettleTime %s: %.1f%% hits", 100*writeShare, name, 100-100*float64(runs.Load())/float64(reads.Load()))
			if old.Load() > 0 {
				t.Errorf("%d of %d reads were older than their caller's last write", old.Load(), reads.Load())
			}
		}
	}
}
