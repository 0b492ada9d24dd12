package kit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
)

// A Model checks the promise of invalidation: no read returns a version older
// than the last invalidation that had finished when the read began. It runs
// random reads, writes, expiries, failures and cancellations on a bubble's clock.
// The seed fixes every choice and delay, but not the order within one instant.
type Model struct {
	Seed  uint64
	Doors []*doorstep.Door
	// Steps is how many operations each of the eight clients makes.
	Steps int
	// TTL is the policy's. A short one exercises expiry, and a long one shows lost invalidations.
	TTL time.Duration
	// Binding says from when an invalidation that finished at the given time on
	// another node must be heeded. It is asked once the run is over.
	Binding func(finished time.Time) time.Time

	mu       sync.Mutex // guards the fields below
	versions [modelKeys]int
	writes   []event
	reads    []event
}

const modelKeys = 3

// An event is a write as it finished, or a read as it began.
type event struct {
	node, key, version int
	at                 time.Time
	writesBefore       int
}

// Run makes the operations and checks their history.
func (m *Model) Run(t *testing.T) {
	t.Helper()
	policy := doorstep.Policy{TTL: m.TTL, StaleWhileRevalidate: time.Second, StaleIfError: time.Minute}
	handlers := make([]http.Handler, len(m.Doors))
	for i, door := range m.Doors {
		handlers[i] = Public(door, policy).Coalesce(doorstep.Flight{Stall: 700 * time.Millisecond}).Ceiling(5).Handler(http.HandlerFunc(m.serve))
	}
	var wg sync.WaitGroup
	for client := range uint64(8) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(m.Seed, client))
			for range m.Steps {
				time.Sleep(time.Duration(rng.ExpFloat64() * float64(300*time.Millisecond)))
				node, key := rng.IntN(len(m.Doors)), rng.IntN(modelKeys)
				if rng.IntN(12) == 0 {
					m.write(rng, handlers[node], node, key)
				} else {
					m.read(rng, handlers[node], node, key)
				}
			}
		})
	}
	wg.Wait()
	time.Sleep(2 * time.Second) // for the last refreshes
	m.check(t)
}

// serve is the origin. The request says how it is to behave, in headers that are in no key.
func (m *Model) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		return
	}
	key, _ := strconv.Atoi(r.URL.Path[1:])
	m.mu.Lock()
	version := m.versions[key]
	m.mu.Unlock()
	delay, _ := time.ParseDuration(r.Header.Get("User-Agent"))
	select {
	case <-time.After(delay):
	case <-r.Context().Done():
		return
	}
	switch r.Header.Get("Via") {
	case "0":
		w.WriteHeader(http.StatusInternalServerError)
		return
	case "1":
		panic("planned")
	case "2":
		w.Header().Set("Cache-Control", "no-store")
	}
	if key == 0 {
		w.Header().Set("Vary", "Referer")
	}
	if key == 1 { // a validator too coarse to notice a write
		w.Header().Set("Etag", `"same"`)
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
	}
	doorstep.Tag(r.Context(), fmt.Sprint("tag", key))
	Say(w, "", version)
}

func (m *Model) write(rng *rand.Rand, h http.Handler, node, key int) {
	m.mu.Lock()
	m.versions[key]++
	version := m.versions[key]
	m.mu.Unlock()
	time.Sleep(time.Duration(rng.Int64N(int64(50 * time.Millisecond))))
	// An error from a door means only that the fleet will hear later.
	door, ctx, target := m.Doors[node], context.Background(), fmt.Sprint("/", key)
	switch how := rng.IntN(10); {
	case how == 0:
		_ = door.InvalidateAll(ctx)
	case how < 3:
		_ = door.InvalidateURL(ctx, target)
	case how < 6 && Do(h, Request(http.MethodPut, target)).Code == http.StatusOK:
	default:
		_ = door.Invalidate(ctx, fmt.Sprint("tag", key))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.writes = append(m.writes, event{node: node, key: key, version: version, at: time.Now()})
}

func (m *Model) read(rng *rand.Rand, h http.Handler, node, key int) {
	r := Request(http.MethodGet, fmt.Sprint("/", key),
		fmt.Sprint("User-Agent: ", time.Duration(rng.Int64N(int64(time.Second)))),
		fmt.Sprint("Via: ", rng.IntN(25)),
		fmt.Sprint("Referer: ", rng.IntN(2)))
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(rng.Int64N(int64(5*time.Second))))
	defer cancel()
	m.mu.Lock()
	read := event{node: node, key: key, at: time.Now(), writesBefore: len(m.writes)}
	m.mu.Unlock()

	reply := Do(h, r.WithContext(ctx))
	var err error
	if read.version, err = strconv.Atoi(reply.Body.String()); err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reads = append(m.reads, read)
	}
}

func (m *Model) check(t *testing.T) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.reads) < 4*m.Steps || len(m.writes) == 0 {
		t.Errorf("seed %d: only %d reads succeeded, beside %d writes", m.Seed, len(m.reads), len(m.writes))
	}
	for _, read := range m.reads {
		for _, write := range m.writes[:read.writesBefore] {
			if write.key == read.key && write.version > read.version &&
				(write.node == read.node || read.at.After(m.Binding(write.at))) {
				t.Errorf("seed %d: node %d read version %d of key %d at %v, %v after node %d had invalidated it for version %d",
					m.Seed, read.node, read.version, read.key, read.at, read.at.Sub(write.at), write.node, write.version)
				return
			}
		}
	}
}
