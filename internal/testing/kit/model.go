package kit

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Model checks the promise of invalidation: no read returns a version older than
// an invalidation that had finished when the read began, except as a stale answer
// that its strength allows. It runs random reads, writes of every kind, expiries,
// failures and cancellations on a bubble's clock. The seed fixes every choice and
// delay, but not the order within one instant.
type Model struct {
	Seed  uint64
	Doors []*doorstep.Door
	// Steps is how many operations each of the eight clients makes.
	Steps int
	// TTL is the policy's. A short one exercises expiry, and a long one shows lost invalidations.
	TTL time.Duration
	// Lag is how far the origin's reads are behind its writes. Unless it is zero,
	// an invalidation must be heeded only after that and the default SettleTime.
	Lag time.Duration
	// Binding says from when an invalidation that finished at the given time on
	// another node must be heeded. It is asked once the run is over.
	Binding func(finished time.Time) time.Time

	mu      sync.Mutex // guards the fields below
	commits [modelKeys][]time.Time
	writes  []write
	reads   []read
}

const (
	modelKeys = 3
	// ownKey is stored per user, and its writes invalidate only their own.
	ownKey = 2

	whileRevalidate = time.Second
	ifError         = 5 * time.Second
	settleTime      = 2 * time.Second
	longestRun      = time.Second
)

// Seeds yields the seeds that a model is to try, until the test fails. There are
// count of them, unless DOORSTEP_SEEDS gives another number.
func Seeds(t *testing.T, count uint64) iter.Seq[uint64] {
	if n, err := strconv.ParseUint(os.Getenv("DOORSTEP_SEEDS"), 10, 64); err == nil {
		count = n
	}
	return func(yield func(uint64) bool) {
		for seed := range count {
			if t.Failed() || !yield(seed) {
				return
			}
		}
	}
}

// An event is a write as it finished, or a read as it began.
type event struct {
	node, key, version int
	at                 time.Time
}

type write struct {
	event
	strength invalidation.Strength
}

type read struct {
	event
	writesBefore int
	cacheStatus  string
}

// A plan, in a read's context, says how the origin is to behave.
type plan struct {
	delay time.Duration
	fate  int
}

type planKey struct{}

// Run makes the operations and checks their history.
func (m *Model) Run(t *testing.T) {
	t.Helper()
	policy := doorstep.Policy{TTL: m.TTL, StaleWhileRevalidate: whileRevalidate, StaleIfError: ifError}
	handlers := make([][modelKeys]http.Handler, len(m.Doors))
	for i, door := range m.Doors {
		chain := Public(door, policy).Coalesce(doorstep.Flight{Stall: 700 * time.Millisecond}).Ceiling(5)
		for key := range modelKeys {
			handlers[i][key] = chain.Handler(m.origin(key))
		}
		alice := doorstep.PerUser(func(*http.Request) string { return "alice" })
		handlers[i][ownKey] = chain.For(alice).InvalidateOwn().Handler(m.origin(ownKey))
	}
	var wg sync.WaitGroup
	for client := range uint64(8) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(m.Seed, client))
			for range m.Steps {
				time.Sleep(time.Duration(rng.ExpFloat64() * float64(300*time.Millisecond)))
				at := event{node: rng.IntN(len(m.Doors)), key: rng.IntN(modelKeys)}
				if rng.IntN(12) == 0 {
					m.write(rng, handlers[at.node][at.key], at)
				} else {
					m.read(rng, handlers[at.node][at.key], at)
				}
			}
		})
	}
	wg.Wait()
	time.Sleep(2 * time.Second) // for the last refreshes
	m.check(t)
}

// visible returns the key's version as the origin's reads see it.
func (m *Model) visible(key int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	version := len(m.commits[key])
	for version > 0 && time.Since(m.commits[key][version-1]) < m.Lag {
		version--
	}
	return version
}

func (m *Model) origin(key int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost { // a write that was committed, and then failed
			w.WriteHeader(http.StatusInternalServerError)
		}
		if r.Method != http.MethodGet {
			return
		}
		version := m.visible(key)
		p, _ := r.Context().Value(planKey{}).(plan)
		select {
		case <-time.After(p.delay):
		case <-r.Context().Done():
			return
		}
		switch p.fate {
		case 0, 1:
			w.WriteHeader(http.StatusInternalServerError)
			return
		case 2:
			panic("planned")
		case 3:
			w.Header().Set("Cache-Control", "no-store")
		}
		if key == 0 {
			w.Header().Set("Vary", "Via")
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
}

func pageOf(key int) string { return fmt.Sprint("/", key, "/page") }

func (m *Model) write(rng *rand.Rand, h http.Handler, at event) {
	m.mu.Lock()
	m.commits[at.key] = append(m.commits[at.key], time.Now())
	at.version = len(m.commits[at.key])
	m.mu.Unlock()
	time.Sleep(time.Duration(rng.Int64N(int64(50 * time.Millisecond))))
	// An error from a door means only that the fleet will hear later.
	door, ctx, target, tag := m.Doors[at.node], context.Background(), pageOf(at.key), fmt.Sprint("tag", at.key)
	strength := invalidation.Hard
	switch how := rng.IntN(16); {
	case how == 0:
		_ = door.InvalidateAll(ctx)
	case how < 3:
		_ = door.InvalidateURL(ctx, target)
	case how < 5:
		_ = door.InvalidatePrefix(ctx, fmt.Sprint("/", at.key, "/"))
	case how < 8:
		strength, _ = invalidation.Soft, door.Expire(ctx, tag)
	case how < 11 && Do(h, Request(http.MethodPost, target)).Code == http.StatusInternalServerError:
		strength = invalidation.ErrorsOnly
	case how < 14 && Do(h, Request(http.MethodPut, target)).Code == http.StatusOK:
	default:
		_ = door.Invalidate(ctx, tag)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	at.at = time.Now()
	m.writes = append(m.writes, write{at, strength})
}

func (m *Model) read(rng *rand.Rand, h http.Handler, at event) {
	r := Request(http.MethodGet, pageOf(at.key))
	if lang := rng.IntN(2); at.key == 0 {
		r.Header.Set("Via", strconv.Itoa(lang))
	}
	ctx := context.WithValue(context.Background(), planKey{}, plan{time.Duration(rng.Int64N(int64(longestRun))), rng.IntN(25)})
	ctx, cancel := context.WithTimeout(ctx, time.Duration(rng.Int64N(int64(5*time.Second))))
	defer cancel()
	m.mu.Lock()
	writesBefore := len(m.writes)
	at.at = time.Now()
	m.mu.Unlock()

	reply := Do(h, r.WithContext(ctx))
	var err error
	if at.version, err = strconv.Atoi(reply.Body.String()); err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reads = append(m.reads, read{at, writesBefore, reply.Field("Cache-Status")})
	}
}

// allows reports whether r may return a version from before w.
func (m *Model) allows(w write, r read) bool {
	var grace time.Duration
	switch {
	case w.strength != invalidation.Hard && strings.Contains(r.cacheStatus, "stale-if-error"):
		grace = ifError
	case w.strength == invalidation.Soft && strings.Contains(r.cacheStatus, "stale-while-revalidate"):
		grace = whileRevalidate
	}
	if grace > 0 && len(m.Doors) > 1 { // after several expiries, an entry from Redis may count from its run's end
		grace += longestRun
	}
	if m.Lag > 0 {
		grace += m.Lag + settleTime
	}
	from := w.at
	if w.node != r.node {
		from = m.Binding(w.at)
	} else if grace == 0 {
		return false
	}
	return !r.at.After(from.Add(grace))
}

func (m *Model) check(t *testing.T) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.reads) < 4*m.Steps || len(m.writes) == 0 {
		t.Errorf("seed %d: only %d reads succeeded, beside %d writes", m.Seed, len(m.reads), len(m.writes))
	}
	for _, r := range m.reads {
		for _, w := range m.writes[:r.writesBefore] {
			if w.key == r.key && w.version > r.version && !m.allows(w, r) {
				t.Errorf("seed %d: node %d read version %d of key %d (%s) at %v, %v after node %d had invalidated it for version %d with strength %d",
					m.Seed, r.node, r.version, r.key, r.cacheStatus, r.at, r.at.Sub(w.at), w.node, w.version, w.strength)
				return
			}
		}
	}
}
