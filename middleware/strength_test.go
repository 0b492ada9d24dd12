package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A row is a database's. Its reads are tagged "t", and fail while it is down.
type row struct {
	version atomic.Int64
	down    atomic.Bool
}

func (db *row) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	doorstep.Tag(r.Context(), "t")
	if db.down.Load() {
		w.WriteHeader(http.StatusInternalServerError)
	}
	kit.Say(w, "v", int(db.version.Load()))
}

func (db *row) commitIn(d time.Duration) { time.AfterFunc(d, func() { db.version.Add(1) }) }

func TestExpireLeavesTheStaleWindows(t *testing.T) {
	for _, c := range []struct {
		after  time.Duration
		down   bool
		status int
		body   string
		detail string
	}{
		{0, false, 200, "v0", "stale-while-revalidate"},
		{59 * time.Second, false, 200, "v0", "ttl=-59; detail=stale-while-revalidate"},
		{61 * time.Second, false, 200, "v1", "stored"},
		{599 * time.Second, true, 200, "v0", "stale-if-error"},
		{601 * time.Second, true, 500, "v1", ""},
	} {
		kit.Bubble(t, fmt.Sprint(c.after), func(t *testing.T, door *doorstep.Door) {
			db, policy := new(row), lenient
			policy.TTL, policy.CacheControl = time.Hour, "public, max-age=3600"
			h := kit.Public(door, policy).Handler(db)
			kit.Get(h, "/")
			kit.Pass(30 * time.Minute)
			db.version.Add(1)
			db.down.Store(c.down)
			for _, wait := range []time.Duration{c.after, 0} { // the second must not prolong the windows
				if err := door.Expire(t.Context(), "t"); err != nil {
					t.Fatal(err)
				}
				kit.Pass(wait)
			}
			reply := kit.Get(h, "/")
			reply.Want(t, c.status, c.body)
			if got := reply.Field("Cache-Status"); !strings.Contains(got, c.detail) || c.body == "v0" && reply.Field("Cache-Control") != "public, max-age=0" {
				t.Errorf("got %s and %s", got, reply.Field("Cache-Control"))
			}
			if kit.Pass(0); !c.down {
				kit.Get(h, "/").Want(t, 200, "v1", "Cache-Status: doorstep; hit")
			}
		})
	}
	kit.Bubble(t, "nobody waits, even as the settling time ends", func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(300*time.Millisecond, `Cache-Groups: "t"`)
		h := kit.Public(door, lenient).Handler(origin)
		kit.Get(h, "/")
		_ = door.Expire(t.Context(), "t")
		for range 100 {
			if reply := kit.Get(h, "/"); reply.Took != 0 {
				t.Fatalf("%s took %v", reply.Field("Cache-Status"), reply.Took)
			}
			kit.Pass(100 * time.Millisecond)
		}
		origin.WantRuns(t, 3)
	})
}

func TestAWriteInDoubtIsSeenWithinThreeSeconds(t *testing.T) {
	const limit = time.Second
	timeOut := func(h http.Handler) http.Handler { return http.TimeoutHandler(h, limit, "") }
	deadline := func(h http.Handler) http.Handler { // as chi's Timeout does
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), limit)
			defer cancel()
			h.ServeHTTP(w, r.WithContext(ctx))
			w.WriteHeader(http.StatusGatewayTimeout)
		})
	}
	same := func(h http.Handler) http.Handler { return h }
	for name, c := range map[string]struct {
		outside, inside func(http.Handler) http.Handler
		commit, returns time.Duration
		answer, want    int
	}{
		"a commit just before a time-out inside":     {same, timeOut, limit - time.Millisecond, 2 * limit, 0, 503},
		"a commit after a time-out inside":           {same, timeOut, limit * 3 / 2, 2 * limit, 0, 503},
		"a commit after a time-out outside":          {timeOut, same, limit * 3 / 2, limit * 3 / 2, 0, 503},
		"a hang after a commit and a time-out":       {timeOut, same, limit - time.Millisecond, 20 * time.Second, 0, 503},
		"a commit after the handler has given up":    {deadline, same, limit * 3 / 2, limit, 0, 504},
		"a commit, and then 500":                     {same, same, 0, time.Millisecond, 500, 500},
		"a replica that lags 200 ms behind a commit": {same, same, 200 * time.Millisecond, 0, 204, 204},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			db, chain := new(row), kit.Public(door, doorstep.Policy{TTL: time.Hour, StaleWhileRevalidate: time.Hour})
			read := chain.Handler(db)
			kit.Get(read, "/")
			db.commitIn(c.commit)
			kit.Do(c.outside(chain.Handler(c.inside(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if time.Sleep(c.returns); c.answer != 0 {
					w.WriteHeader(c.answer)
				}
			})))), kit.Request("PUT", "/")).WantStatus(t, c.want)
			kit.Get(read, "/") // which may put the old body back
			kit.Pass(3 * time.Second)
			kit.Get(read, "/").Want(t, 200, "v1")
			kit.Pass(30 * time.Second)
		})
	}
}

func TestAFailedWriteLeavesTheCopyForErrorsOnly(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"500": writer(500), "503": writer(503), "panic": func(http.ResponseWriter, *http.Request) { panic("late") },
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			db, chain := new(row), kit.Public(door, lenient)
			read := chain.Handler(db)
			kit.Get(read, "/")
			db.version.Add(1)
			db.down.Store(true)
			kit.Do(chain.Handler(fail), kit.Request("PUT", "/"))
			kit.Get(read, "/").Want(t, 200, "v0", "Cache-Status: doorstep; fwd=stale; fwd-status=500; ttl=-1; detail=stale-if-error")
			db.down.Store(false)
			kit.Get(read, "/").Want(t, 200, "v1")
		})
	}
}

func TestRejectedWritesPurgeNothing(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(0)
		read := kit.Public(door, doorstep.Policy{TTL: time.Hour}).Handler(origin)
		kit.Get(read, "/")
		forbid := door.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			writer(403, "Location: /")(w, r)
			if r.URL.RawQuery == "panic" {
				panic(http.ErrAbortHandler)
			}
		}))
		for i := range 150 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			call := kit.Start(forbid, kit.Request("PUT", []string{"/", "/?panic"}[i%2]).WithContext(ctx))
			if i%3 > 0 {
				call.Cancel()
			}
			call.Wait()
			cancel()
			kit.Get(read, "/")
		}
		for status, chain := range map[int]doorstep.Chain{429: door.Chain().Limit(doorstep.Rate{PerSecond: 0.001, Burst: 1}), 503: door.Chain().Ceiling(1)} {
			h := chain.Handler(kit.Numbered(time.Minute))
			holder := kit.Start(h, kit.Request("PUT", "/other"))
			kit.Do(h, kit.Request("PUT", "/")).WantStatus(t, status)
			holder.Wait()
			kit.Get(read, "/")
		}
		origin.WantRuns(t, 1)
	})
}

func TestAResponseMadeJustAfterAnInvalidationIsShortLived(t *testing.T) {
	for name, c := range map[string]struct {
		headers []string
		flush   bool
		want    []string
	}{
		"by policy": {nil, false, []string{"Cache-Control: no-cache, max-age=0"}},
		"by the handler": {
			[]string{"Cache-Control: max-age=600, s-maxage=900, immutable, no-transform", "CDN-Cache-Control: max-age=900", `Etag: "same"`},
			false,
			[]string{"Cache-Control: no-transform, max-age=0", "CDN-Cache-Control: max-age=0"},
		},
		"by Expires": {[]string{"Expires: Sun, 02 Jan 2000 00:00:00 GMT"}, false, []string{"Expires: Thu, 01 Jan 1970 00:00:00 GMT"}},
		"flushed":    {[]string{"Cache-Control: max-age=600"}, true, []string{"Cache-Control: max-age=0"}},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, lenient).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
				if r.Header.Get("If-None-Match") != "" {
					t.Error("the handler was asked to confirm what may be old data")
				}
				kit.Add(w.Header(), c.headers...)
				if kit.Say(w, "v", run); c.flush {
					_ = http.NewResponseController(w).Flush()
				}
			}))
			_ = door.InvalidateURL(t.Context(), "/")
			kit.Pass(500 * time.Millisecond)
			kit.Get(h, "/").Want(t, 200, "v1", c.want...)
			kit.Pass(1499 * time.Millisecond)
			kit.Get(h, "/").Want(t, 200, "v1", c.want...)
			kit.Pass(time.Millisecond)
			kit.Get(h, "/").Want(t, 200, "v2")
			kit.Pass(50 * time.Second)
			kit.Get(h, "/").Want(t, 200, "v2", c.headers...)
		})
	}
	kit.Bubble(t, "a run that outlasts the time", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, lenient).Handler(kit.Numbered(4 * time.Second))
		_ = door.InvalidateAll(t.Context())
		leader, early := kit.StartGet(h, "/"), kit.StartGet(h, "/")
		kit.Pass(3 * time.Second)
		kit.Get(h, "/").Want(t, 200, "v2")
		leader.Wait().Want(t, 200, "v1")
		early.Wait().Want(t, 200, "v1")
	})
	for settle, runs := range map[time.Duration]int{doorstep.Off: 1, 0: 2, 10 * time.Second: 2} {
		synctest.Test(t, func(t *testing.T) {
			door, origin := kit.Door(t, doorstep.Config{SettleTime: settle}), tagged("t")
			h := kit.Public(door, kit.Minute).Handler(origin)
			mustInvalidate(t, door, "t")
			kit.Pass(settle - time.Second)
			for range 30 {
				kit.Herd(10, func(int) kit.Reply { return kit.Get(h, "/") })
				kit.Pass(time.Second)
			}
			origin.WantRuns(t, runs)
		})
	}
}

func TestInvalidateOwnSparesOtherUsers(t *testing.T) {
	for name, c := range map[string]struct {
		writer     string
		alice, bob string
	}{"alice": {"alice", "v3", "v2"}, "nobody": {"", "v3", "v4"}} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			users := door.Chain().For(doorstep.PerUser(byHeader("X-Who")))
			read := users.Cache(kit.Minute).Handler(kit.Numbered(0))
			kit.Get(read, "/me", "X-Who: alice")
			kit.Get(read, "/me", "X-Who: bob")
			// A chain around the whole router must not undo it.
			kit.Do(door.Chain().Handler(users.InvalidateOwn().Handler(writer(204))), kit.Request("PUT", "/me?x", "X-Who: "+c.writer))
			kit.Get(read, "/me", "X-Who: alice").Want(t, 200, c.alice)
			kit.Get(read, "/me", "X-Who: bob").Want(t, 200, c.bob)
		})
	}
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "PerUser") {
			t.Errorf("a public chain gave %s", got)
		}
	}()
	kit.Public(kit.Door(t, doorstep.Config{}), kit.Minute).InvalidateOwn().Handler(writer(204))
}

func TestWithoutATTLAFailedWriteTakesEffectWhenTheOriginHasSettled(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, doorstep.Policy{})
		read := chain.Handler(kit.Numbered(0, "Cache-Control: max-age=3600"))
		fail := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
		kit.Get(read, "/")
		for range 2 { // the second must not prolong it
			kit.Do(fail, kit.Request("PUT", "/"))
			kit.Get(read, "/").Want(t, 200, "v1", "Cache-Control: max-age=0")
			kit.Pass(time.Second)
		}
		kit.Get(read, "/").Want(t, 200, "v2")
	})
}

func TestAWriteThatPanicsExpiresWhatItHadAnnounced(t *testing.T) {
	for _, header := range []string{`Cache-Group-Invalidation: "t"`, "Location: /", "Content-Location: /"} {
		for _, status := range []int{0, 201} {
			kit.Bubble(t, fmt.Sprint(header, status), func(t *testing.T, door *doorstep.Door) {
				chain := kit.Public(door, kit.Minute)
				read := chain.Handler(kit.Numbered(0, `Cache-Groups: "t"`))
				kit.Get(read, "/")
				kit.Do(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					if kit.Add(w.Header(), header); status != 0 {
						w.WriteHeader(status)
					}
					panic("after the commit")
				})), kit.Request("POST", "/other"))
				kit.Get(read, "/").Want(t, 200, "v2")
			})
		}
	}
}
