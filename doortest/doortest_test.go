package doortest_test

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

var minute = doorstep.Policy{TTL: time.Minute}

func login(r *http.Request) string { return r.Header.Get("Via") }

// greet answers at once, so only doortest can make its requests overlap.
var greet = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprint(w, "hello ", login(r), string(body))
})

// A spy takes the failures of a test that is meant to fail.
type spy struct {
	testing.TB
	failures string
}

func (s *spy) Errorf(format string, args ...any) { s.failures += fmt.Sprintf(format, args...) }
func (s *spy) Fatal(args ...any)                 { s.failures += fmt.Sprint(args...); runtime.Goexit() }

func wantFailure(t *testing.T, want string, test func(testing.TB)) {
	t.Helper()
	s, done := &spy{TB: t}, make(chan struct{})
	go func() { defer close(done); test(s) }()
	if <-done; !strings.Contains(s.failures, want) || (want == "") != (s.failures == "") {
		t.Errorf("got failures %q, want %q", s.failures, want)
	}
}

func TestOutcomesAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := doortest.NewDoor(t, doorstep.Config{}).Chain().For(doorstep.Public).Cache(minute).Handler(greet)
		doortest.Get(t, h, "/").Want(200, doorstep.Miss).WantBody("hello")
		wantFailure(t, `got 200 as "hit", want 200 as "miss"`, func(t testing.TB) { doortest.Get(t, h, "/").Want(200, doorstep.Miss) })
		wantFailure(t, `lacks "bye"`, func(t testing.TB) { doortest.Get(t, h, "/").WantBody("bye") })
		doortest.Get(t, h, "/", "host: other.test").Want(200, doorstep.Miss)
		doortest.Pass(time.Minute)
		doortest.Get(t, h, "/").Want(200, doorstep.Miss)
		doortest.Get(t, greet, "/").Want(200, "")
	})
}

func TestRequestsReallyOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := doortest.NewDoor(t, doorstep.Config{}).Chain()
		shared := chain.For(doorstep.Public).Coalesce(doorstep.Flight{}).Handler(greet) // which stores nothing
		if runs := doortest.Overlap(t, 500, doortest.Request("GET /", ""), shared).HandlerRuns(); runs != 1 {
			t.Errorf("%d runs, want 1", runs)
		}
		if got := doortest.Overlap(t, 500, doortest.Request("PUT /", "x"), chain.Ceiling(3).Handler(greet)); got.Count(200) != 3 || got.HandlerRuns() != 3 {
			t.Errorf("%d passed the ceiling, want 3", got.Count(200))
		}
		for _, res := range doortest.Overlap(t, 3, doortest.Request("PUT /", "again"), chain.Handler(greet)) {
			res.WantBody("hello again")
		}
		wantFailure(t, "no request met a chain", func(t testing.TB) { doortest.Overlap(t, 2, doortest.Request("GET /", ""), greet) })
	})
	wantFailure(t, "synctest.Test", func(t testing.TB) { doortest.Overlap(t, 2, doortest.Request("GET /", ""), greet) })
}

func TestNoLeak(t *testing.T) {
	for want, chain := range map[string]func(doorstep.Chain) http.Handler{
		"": func(c doorstep.Chain) http.Handler {
			return c.For(doorstep.PerUser(login)).Cache(minute).Handler(greet)
		},
		"as a follower": func(c doorstep.Chain) http.Handler {
			return c.For(doorstep.Public).Coalesce(doorstep.Flight{}).Handler(greet)
		},
		"as a hit": func(c doorstep.Chain) http.Handler {
			return c.For(doorstep.Public).Cache(minute).Coalesce(doorstep.Flight{MaxWait: 1}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(time.Second)
				greet(w, r)
			}))
		},
		"a came while b": func(c doorstep.Chain) http.Handler { // only b's response is shared, and b is the slower to authenticate
			h := c.For(doorstep.Public).Coalesce(doorstep.Flight{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if login(r) == "a" {
					w.Header().Set("Cache-Control", "private")
				}
				greet(w, r)
			}))
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(time.Duration(login(r)[0]) * time.Millisecond)
				h.ServeHTTP(w, r)
			})
		},
		"live chain": func(c doorstep.Chain) http.Handler {
			return c.For(doorstep.Public).Cache(minute).DryRun(true).Handler(greet)
		},
		"to succeed": func(c doorstep.Chain) http.Handler { return c.Handler(http.NotFoundHandler()) },
		"same body": func(c doorstep.Chain) http.Handler {
			return c.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			door := doortest.NewDoor(t, doorstep.Config{})
			wantFailure(t, want, func(t testing.TB) {
				doortest.NoLeak(t, door, chain(door.Chain()), doortest.Request("GET /", "", "Via: a"), doortest.Request("GET /", "", "Via: b"))
			})
		})
	}
}

func TestAFleetWhoseRedisBreaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis := doortest.NewRedis(t)
		door := redis.NewDoor(doorstep.Config{})
		a := door.Chain().For(doorstep.Public).Cache(minute).Handler(greet)
		b := redis.NewDoor(doorstep.Config{}).Chain().For(doorstep.Public).Cache(minute).Handler(greet)
		if runs := doortest.Overlap(t, 100, doortest.Request("GET /", ""), a, b).HandlerRuns(); runs != 1 {
			t.Errorf("%d runs, want 1", runs)
		}

		redis.Break()
		if door.InvalidateURL(t.Context(), "/") == nil {
			t.Error("Redis is not broken")
		}
		doortest.Pass(30 * time.Second)
		doortest.Get(t, b, "/").Want(200, doorstep.Hit)
		redis.Mend()
		doortest.Get(t, b, "/").Want(200, doorstep.Miss)
		redis.Break() // a test may end in an outage
		doortest.Pass(700 * time.Millisecond)
	})
}

// These nodes do not poll, and must still keep the log alive and notice what happens.
func TestAnIdleFleetStaysInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis, policy := doortest.NewRedis(t), doorstep.Policy{TTL: 100 * 24 * time.Hour}
		door := redis.NewDoor(doorstep.Config{})
		a := door.Chain().For(doorstep.Public).Cache(policy).Handler(greet)
		b := redis.NewDoor(doorstep.Config{}).Chain().For(doorstep.Public).Cache(policy).Handler(greet)
		doortest.Get(t, a, "/").Want(200, doorstep.Miss)
		doortest.Pass(25 * time.Hour)
		doortest.Get(t, b, "/").Want(200, doorstep.Hit)
		if err := door.InvalidateURL(t.Context(), "/"); err != nil {
			t.Error(err)
		}
		doortest.Pass(0)
		doortest.Get(t, b, "/").Want(200, doorstep.Miss)

		redis.Break()
		if doortest.Pass(time.Hour); !door.Stats().BreakerOpen {
			t.Error("an idle node has not noticed the outage")
		}
		if redis.Mend(); door.Stats().BreakerOpen {
			t.Error("an idle node has not noticed the recovery")
		}
	})
}

// products answers with the time of its run.
func products(door *doorstep.Door) http.Handler {
	return door.Chain().For(doorstep.Public).Cache(minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, time.Now().UnixNano())
	}))
}

func TestTheFleetOfTheDocs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis := doortest.NewRedis(t)
		a, b := products(redis.NewDoor(doorstep.Config{})), products(redis.NewDoor(doorstep.Config{}))
		doortest.Overlap(t, 100, doortest.Request("GET /products/1", ""), a, b)
		doortest.Do(t, a, doortest.Request("PUT /products/1", `{"name":"jug"}`))
		doortest.Get(t, b, "/products/1").Want(200, doorstep.Miss)
		doortest.Get(t, b, "/products/1").Want(200, doorstep.Hit)
		doortest.Pass(2 * time.Second)
		doortest.Get(t, b, "/products/1").Want(200, doorstep.Miss)
		redis.Break()
		doortest.Get(t, b, "/products/1").Want(200, doorstep.Hit)
		doortest.Pass(6 * time.Second)
		now := fmt.Sprint(time.Now().UnixNano())
		doortest.Get(t, b, "/products/1").Want(200, doorstep.Hit).WantBody(now)
		redis.Mend()
	})
}

func TestAnIdleFleetStillKnowsOfItsSkipper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis := doortest.NewRedis(t)
		put := redis.NewDoor(doorstep.Config{}).SkipUnchanged(doorstep.Unchanged{Name: "n", Key: "id", Fields: []string{"id"}}).Handler(greet)
		other := products(redis.NewDoor(doorstep.Config{}))
		doortest.Pass(time.Hour)
		for range 2 {
			doortest.Do(t, put, doortest.Request("PUT /1", `{"id":1}`)).Want(200, doorstep.Bypass)
			doortest.Do(t, put, doortest.Request("PUT /1", `{"id":1}`)).Want(204, doorstep.Skipped)
			doortest.Do(t, other, doortest.Request("DELETE /1", ""))
		}
	})
}
