package middleware_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func herd(n int, h http.Handler, target string) []kit.Reply {
	return kit.Herd(n, func(int) kit.Reply { return kit.Get(h, target) })
}

func wantCount(t *testing.T, replies []kit.Reply, status, want int) {
	t.Helper()
	if got := kit.Count(replies, status); got != want {
		t.Errorf("%d replies have status %d, want %d", got, status, want)
	}
}

func wantTook(t *testing.T, reply kit.Reply, want time.Duration) {
	t.Helper()
	if reply.Took != want {
		t.Errorf("took %v, want %v", reply.Took, want)
	}
}

// heedful answers after delay, or gives up with its context.
func heedful(delay time.Duration) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
		select {
		case <-time.After(delay):
			kit.Say(w, "v", run)
		case <-r.Context().Done():
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
}

func TestAThousandColdRequestsRunOnce(t *testing.T) {
	// Without a delay, requests race with the run's end instead of waiting for it.
	for _, delay := range []time.Duration{time.Second, 0} {
		kit.Bubble(t, delay.String(), func(t *testing.T, door *doorstep.Door) {
			origin := kit.Numbered(delay)
			wantCount(t, herd(1000, kit.Public(door, kit.Minute).Handler(origin), "/"), 200, 1000)
			origin.WantRuns(t, 1)
		})
	}
}

func TestCoalesceStoresNothing(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().For(doorstep.Public).Coalesce(doorstep.Flight{}).Handler(kit.Numbered(time.Second, "Cache-Control: max-age=60"))
		leader, follower := kit.StartGet(h, "/"), kit.StartGet(h, "/")
		leader.Wait().Want(t, 200, "v1", "Cache-Status: doorstep; fwd=uri-miss; detail=uncached")
		follower.Wait().Want(t, 200, "v1", "Cache-Status: doorstep; fwd=uri-miss; collapsed")
		kit.Get(h, "/").Want(t, 200, "v2")
	})
}

func TestTheRunEndsOnlyWhenNobodyWaits(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(heedful(4 * time.Second))
		leader, follower := kit.StartGet(h, "/"), kit.StartGet(h, "/")
		leader.Cancel()
		kit.Pass(time.Second)
		follower.Cancel()
		wantTook(t, follower.Wait(), time.Second)
		wantTook(t, leader.Wait(), time.Second)
		kit.Get(h, "/").Want(t, 200, "v2")
	})
}

func TestAFollowerPastItsDeadlineGets504(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(heedful(2 * time.Second))
		leader := kit.StartGet(h, "/")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		kit.Do(h, get("/").WithContext(ctx)).WantStatus(t, 504)
		leader.Wait().Want(t, 200, "v1")
	})
}

func TestAfterAFailureOneSuccessorRuns(t *testing.T) {
	failing := func(times int, fail func(http.ResponseWriter)) *kit.Origin {
		return kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if run == 1 {
				time.Sleep(time.Second) // the successor is instant, and beats slow followers
			}
			if run <= times {
				fail(w)
			} else {
				kit.Say(w, "v", run)
			}
		})
	}
	errs := func(w http.ResponseWriter) { w.WriteHeader(502) }
	private := func(w http.ResponseWriter) { w.Header().Set("Cache-Control", "private"); w.WriteHeader(502) }
	panics := func(http.ResponseWriter) { panic("boom") }
	for name, c := range map[string]struct {
		origin      *kit.Origin
		status, got int
	}{
		"5xx once":          {failing(1, errs), 200, 99},
		"panic once":        {failing(1, panics), 200, 99},
		"5xx twice":         {failing(2, errs), 502, 100},
		"private 5xx twice": {failing(2, private), 503, 98},
		"panic twice":       {failing(2, panics), 503, 98},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, kit.Minute).Ceiling(1).Handler(c.origin)
			wantCount(t, herd(100, h, "/"), c.status, c.got)
			c.origin.WantRuns(t, 2)
			kit.Get(h, "/").WantStatus(t, 200)
		})
	}
	kit.Bubble(t, "the panic is the leader's", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(failing(1, func(http.ResponseWriter) { panic(http.ErrAbortHandler) }))
		defer func() {
			if got := recover(); got != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				t.Errorf("recovered %v", got)
			}
		}()
		h.ServeHTTP(kit.Get(http.NotFoundHandler(), "/"), get("/"))
	})
	kit.Bubble(t, "Goexit", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(failing(1, func(http.ResponseWriter) { runtime.Goexit() }))
		kit.StartGet(h, "/")
		kit.Get(h, "/").Want(t, 200, "v2")
	})
}

func TestARefusedLeadersFollowerLeadsOnItsOwnBucket(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		slowTenant := func(r *http.Request) string { time.Sleep(time.Second); return r.Header.Get("X-Tenant") }
		h := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Tenant: slowTenant}).Handler(kit.Numbered(0))
		kit.Get(h, "/drain", "X-Tenant: a")
		a, b := kit.StartGet(h, "/", "X-Tenant: a"), kit.StartGet(h, "/", "X-Tenant: b")
		a.Wait().WantStatus(t, 429, "Cache-Status:")
		b.Wait().Want(t, 200, "v2")
	})
}

func TestAStalledFlightAdmitsOneMoreRun(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if run == 1 {
				time.Sleep(time.Minute)
			}
			kit.Say(w, "v", run)
		})
		quick, h := 0, kit.Public(door, doorstep.Policy{TTL: time.Hour}).Handler(origin)
		for _, reply := range herd(100, h, "/") {
			if reply.Body.String() == "v2" && reply.Took == 5*time.Second {
				quick++
			}
		}
		if origin.WantRuns(t, 2); quick != 99 {
			t.Errorf("%d requests got the second run's answer after 5 s, want 99", quick)
		}
		kit.Get(h, "/").Want(t, 200, "v2") // the older run ended later, and replaced nothing
	})
}

func TestFlightLimits(t *testing.T) {
	kit.Bubble(t, "MaxWait", func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(time.Second)
		replies := herd(10, kit.Public(door, kit.Minute).Coalesce(doorstep.Flight{MaxWait: 200 * time.Millisecond}).Ceiling(3).Handler(origin), "/")
		wantCount(t, replies, 200, 3)
		wantCount(t, replies, 503, 7)
	})
	kit.Bubble(t, "MaxFollowers", func(t *testing.T, door *doorstep.Door) {
		replies := herd(10, kit.Public(door, kit.Minute).Coalesce(doorstep.Flight{MaxFollowers: 4}).Handler(kit.Numbered(time.Second)), "/")
		wantCount(t, replies, 200, 5)
		for _, r := range replies {
			if r.Code != 200 && (r.Code != 503 || r.Took != 0 || !strings.Contains(r.Body.String(), "MaxFollowers")) {
				t.Errorf("got %d %q after %v, want a quick 503 that names the limit", r.Code, r.Body, r.Took)
			}
		}
	})
}

func TestAnUnshareableKeySkipsTheWaitForAWhile(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
			time.Sleep(time.Second)
			w.Header().Set("Cache-Control", "private")
			w.WriteHeader(200)
			time.Sleep(time.Second)
		}))
		slowest := func() (d time.Duration) {
			for _, reply := range herd(10, h, "/") {
				d = max(d, reply.Took)
			}
			return d
		}
		// Followers wait for the first header, and then for their own run.
		if first, second := slowest(), slowest(); first != 3*time.Second || second != 2*time.Second {
			t.Errorf("the herds took %v and %v, want 3s and 2s", first, second)
		}
		kit.Pass(time.Minute)
		if d := slowest(); d != 3*time.Second {
			t.Errorf("a minute later the herd took %v, want 3s", d)
		}
	})
}

func TestFailuresAndRefusalsKeepCoalescing(t *testing.T) {
	for status, failures := range map[int]int{429: 2, 500: 1} { // a request whose stand-in gets a 429 is run again as itself
		kit.Bubble(t, http.StatusText(status), func(t *testing.T, door *doorstep.Door) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
				if time.Sleep(time.Second); run <= failures {
					w.Header().Set("Cache-Control", "no-store")
					w.WriteHeader(status)
				}
				kit.Say(w, "body")
			})
			h := kit.Public(door, kit.Minute).Handler(origin)
			kit.Get(h, "/").WantStatus(t, status)
			wantCount(t, herd(10, h, "/"), 200, 10)
			origin.WantRuns(t, failures+1)
		})
	}
}

func TestConditionsAreEachClientsOwn(t *testing.T) {
	for _, control := range []string{"max-age=60", "private"} {
		bothWays(t, control, func(t *testing.T, door *doorstep.Door, serve pair) {
			h := kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
				time.Sleep(time.Second)
				kit.Add(w.Header(), `ETag: "x"`, "Cache-Control: "+control)
				http.ServeContent(w, r, "", time.Time{}, strings.NewReader("body"))
			}))
			a, b := serve(h, get("/", `If-None-Match: "x"`), get("/"))
			a.Want(t, 304, "", `ETag: "x"`, "Content-Type:", "Content-Length:")
			b.Want(t, 200, "body")
		})
	}
}

func TestASlowKeyHoldsUpNoOther(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(kit.Numbered(time.Second))
		kit.Get(h, "/fast")
		slow := kit.StartGet(h, "/slow")
		wantTook(t, kit.Get(h, "/fast"), 0)
		slow.Wait()
	})
}

// A stuck client takes nothing until it is closed.
type stuckClient struct {
	*httptest.ResponseRecorder
	closed chan struct{}
}

func (c stuckClient) Write(p []byte) (int, error) { <-c.closed; return len(p), nil }

func TestAHugeRefusalToAStuckClientHandsOnTheLead(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			time.Sleep(time.Second)
			if run == 1 {
				http.Error(w, strings.Repeat("x", 200), http.StatusTooManyRequests)
				return
			}
			kit.Say(w, "v", run)
		})
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: 100}).Handler(origin)
		client := stuckClient{httptest.NewRecorder(), make(chan struct{})}
		defer close(client.closed)
		go h.ServeHTTP(client, kit.Request("GET", "/"))
		kit.Pass(0)
		began := time.Now()
		for _, reply := range kit.Herd(50, func(int) kit.Reply { return kit.Get(h, "/") }) {
			reply.Want(t, 200, "v2")
		}
		if waited := time.Since(began); waited != 2*time.Second {
			t.Errorf("the followers waited %v", waited)
		}
	})
}

func TestAnErrorTooLargeToRecordIsCancelledWithItsClient(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusBadGateway} {
		kit.Bubble(t, http.StatusText(status), func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: 100}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				http.Error(w, strings.Repeat("x", 200), status)
				select {
				case <-r.Context().Done():
				case <-time.After(time.Minute):
					t.Error("the handler was never cancelled")
				}
			}))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			kit.Do(h, kit.Request("GET", "/").WithContext(ctx)).WantStatus(t, status)
		})
	}
}
