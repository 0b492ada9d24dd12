package middleware_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

func sendEvent(h http.Handler, method, target, body string) kit.Reply {
	return kit.Do(h, httptest.NewRequest(method, target, strings.NewReader(body)))
}

func TestWhichOtherWritesClearAFingerprint(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, _ bool) {
		skip, chain := doors[0].SkipUnchanged(devices).Handler, doors[0].Chain().Handler
		other, audit := doors[1].Chain(), devices // doors[1] has no Skipper of its own
		audit.Name = "audit"
		limited := other.Limit(doorstep.Rate{PerSecond: 0.001, Burst: 1}).Handler(writer(204))
		sendEvent(limited, "DELETE", "/first", "")
		if err := doors[0].Invalidate(t.Context(), "x"); err != nil { // which tells the fleet of the Skipper
			t.Fatal(err)
		}
		puts := []http.Handler{skip(saves), skip(chain(saves)), chain(skip(saves))}
		for i, c := range []struct {
			name    string
			h       http.Handler
			request string // %s is the PUT's URL
			body    string
			status  int
			clears  bool
		}{
			{"a chain", other.Handler(writer(204)), "DELETE %s", "", 204, true},
			{"a caching chain", kit.Public(doors[1], kit.Minute).Handler(writer(200)), "PATCH %s", "x", 200, true},
			{"a dry chain", other.DryRun(true).Handler(writer(200)), "POST %s", "", 200, true},
			{"a silent handler", other.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})), "DELETE %s", "", 200, true},
			{"a failure", other.Handler(writer(500)), "DELETE %s", "", 500, true},
			{"another spelling", other.Handler(writer(204)), "DELETE http://other.test%s/?force=1", "", 204, true},
			{"a mounted router", http.StripPrefix("/devices", other.Handler(writer(204))), "DELETE %s", "", 204, true},
			{"the Skipper, without a key", skip(writer(204)), "DELETE %s", "", 204, true},
			{"the Skipper and a chain, without a key", skip(chain(writer(204))), "DELETE %s", "", 204, true},
			{"the Skipper, with the key", skip(writer(204)), "DELETE %s", event("a"), 204, true},
			{"another Skipper", doors[0].SkipUnchanged(audit).Handler(writer(200)), "PATCH %s", event("b"), 200, true},

			{"another resource at the URL", skip(chain(saves)), "PUT %s", `{"device":"d2","state":"a"}`, 200, false},
			{"another URL", other.Handler(writer(204)), "DELETE %s/part", "", 204, false},
			{"a read", other.Handler(writer(200)), "GET %s", "", 200, false},
			{"a POST that is a read", other.ReadOnly().Handler(writer(200)), "POST %s", "q", 200, false},
			{"the same, cached", kit.Public(doors[1], kit.Minute).ReadOnly().Handler(writer(200)), "POST %s", "q", 200, false},
			{"the same, dry", kit.Public(doors[1], kit.Minute).ReadOnly().DryRun(true).Handler(writer(200)), "POST %s", "q", 200, false},
			{"a 403", other.Handler(writer(403)), "DELETE %s", "", 403, false},
			{"a 403 under the Skipper", skip(writer(403)), "DELETE %s", "", 403, false},
			{"a refusal", limited, "DELETE %s", "", 429, false},
		} {
			for j, put := range puts {
				url := fmt.Sprint("/devices/", i, "-", j)
				method, target, _ := strings.Cut(fmt.Sprintf(c.request, url), " ")
				got, want := "", fmt.Sprint(" 200 204 ", c.status, " 204 204")
				if c.clears {
					want = fmt.Sprint(" 200 204 ", c.status, " 200 204")
				}
				for step := range 5 {
					if step == 2 {
						got += fmt.Sprint(" ", sendEvent(c.h, method, target, c.body).Code)
					} else {
						got += fmt.Sprint(" ", sendEvent(put, "PUT", url, event("a")).Code)
					}
				}
				if got != want {
					t.Errorf("%s, arrangement %d: got%s, want%s", c.name, j, got, want)
				}
			}
		}
	})
}

func TestAWriteDuringAnotherVoidsItsFingerprint(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, _ bool) {
		remove := doors[1].Chain().Handler(writer(204))
		put := doors[0].SkipUnchanged(devices).Handler(doors[0].Chain().Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if run == 1 {
				_ = doors[0].Invalidate(t.Context(), "x") // which tells the fleet of the Skipper
				sendEvent(remove, "DELETE", "/", "")
			}
			w.WriteHeader(200)
		})))
		for _, status := range []int{200, 200, 204} {
			sendEvent(put, "PUT", "/", event("a")).WantStatus(t, status)
		}
	})
}

func TestATimeOutOutsideKeepsTheLockAndLeavesNoFingerprint(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.SkipUnchanged(devices).Handler(door.Chain().Handler(alone(t, 3*time.Second)))
		post(http.TimeoutHandler(h, time.Second, ""), event("a")).WantStatus(t, 503)
		retry := post(h, event("a"))
		retry.WantStatus(t, 200)
		wantTook(t, retry, 5*time.Second)
	})
}

func TestNestedSkippersDoNotVoidEachOther(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		outer := doorstep.Unchanged{Name: "audit", Key: "device", Fields: []string{"at"}}
		origin := kit.Numbered(0)
		h := door.SkipUnchanged(outer).Handler(door.SkipUnchanged(devices).Handler(door.Chain().Handler(origin)))
		for at := range 3 {
			sendEvent(h, "PUT", "/", fmt.Sprintf(`{"device":"d1","state":"a","at":%d}`, at))
		}
		origin.WantRuns(t, 1)
	})
}

// Overlapping PUTs and DELETEs, after which a PUT that would change the database must run.
func TestModelOfOtherWrites(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, doors [2]*doorstep.Door, seed uint64) {
		rng, db := rand.New(rand.NewPCG(seed, 0)), new(row)
		origin := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var before, after time.Duration
			var status int
			_, _ = fmt.Sscan(r.Header.Get("Plan"), &before, &after, &status)
			time.Sleep(before)
			db.version.Store(int64(len(r.Method)))
			time.Sleep(after)
			w.WriteHeader(max(status, 200))
		})
		put, remove := doors[0].SkipUnchanged(devices).Handler(doors[0].Chain().Handler(origin)), doors[1].Chain().Handler(origin)
		kit.Pass(0)
		skips := 0
		for round := range 30 {
			var calls []*kit.Call
			for range 1 + rng.IntN(3) {
				h, r := put, httptest.NewRequest("PUT", "/", strings.NewReader(event("a")))
				if rng.IntN(3) == 0 {
					h, r.Method = remove, "DELETE"
				}
				r.Header.Set("Plan", fmt.Sprint(rng.IntN(1e7), rng.IntN(1e7), []int{200, 200, 500}[rng.IntN(3)]))
				calls = append(calls, kit.Start(h, r))
				time.Sleep(time.Duration(rng.IntN(1e7)))
			}
			for _, call := range calls {
				call.Wait()
			}
			if sendEvent(put, "PUT", "/", event("a")).Code == 204 {
				skips++
			}
			if db.version.Load() != int64(len("PUT")) {
				t.Fatalf("seed %d: after round %d a real change was skipped", seed, round)
			}
		}
		if skips == 0 {
			t.Errorf("seed %d: nothing was skipped", seed)
		}
	}
	for seed := range kit.Seeds(t, 2) {
		kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) { run(t, [2]*doorstep.Door{door, door}, seed) })
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			run(t, [2]*doorstep.Door{join(t, env).Door, join(t, env).Door}, seed)
		})
	}
}

func TestAWriteDuringAnOutageClearsAFingerprintAfterIt(t *testing.T) {
	for name, reached := range map[string]bool{"its node lost Redis": true, "its node never reached Redis": false} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				put := join(t, env).SkipUnchanged(devices).Handler(saves)
				sendEvent(put, "PUT", "/", event("a")).WantStatus(t, 200)
				if kit.Pass(0); !reached {
					env.Freeze()
				}
				other := join(t, env)
				kit.Pass(time.Second)
				other.cutOff.Store(true)
				env.Mend()
				sendEvent(other.Chain().Handler(writer(204)), "DELETE", "/", "").WantStatus(t, 204)
				other.cutOff.Store(false)
				kit.Pass(3 * time.Second)
				sendEvent(put, "PUT", "/", event("a")).WantStatus(t, 200)
			})
		})
	}
}

func TestAFleetWithoutASkipperRecordsNoWrites(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		sendEvent(join(t, env).Chain().Handler(writer(204)), "DELETE", "/", "")
		if keys := env.Client().Keys(t.Context(), "*").Val(); len(keys) != 1 {
			t.Errorf("Redis has %v, want only the log", keys)
		}
	})
}

// The other node records no write until it has heard of the Skipper.
func TestAFingerprintWaitsForTheFleetToKnowOfItsSkipper(t *testing.T) {
	for delay, want := range map[time.Duration]string{50 * time.Millisecond: "200 204 200", 200 * time.Millisecond: "200 200 200"} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			client, other := env.Client(), join(t, env).Chain().Handler(writer(204))
			client.AddHook(redistest.OnScript(func(_ context.Context, cmd redis.Cmder) error {
				if cmd.Name() == "evalsha" && cmd.Args()[3] == "shop:1:log" {
					time.Sleep(delay)
				}
				return nil
			}))
			door := kit.Door(t, doorstep.Config{Shared: redisstore.New(client, "shop")})
			kit.Pass(120 * time.Millisecond)
			put := door.SkipUnchanged(devices).Handler(saves)
			first, repeat := sendEvent(put, "PUT", "/d", event("a")).Code, sendEvent(put, "PUT", "/d", event("a")).Code
			sendEvent(other, "DELETE", "/d", "")
			if got := fmt.Sprint(first, repeat, sendEvent(put, "PUT", "/d", event("a")).Code); got != want {
				t.Errorf("with exchanges of %v: got %s, want %s", delay, got, want)
			}
		})
	}
}

func TestAWriteThatMayOnlyCreateIsNeverSkipped(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(0)
		h := door.SkipUnchanged(devices).Handler(origin)
		for range 2 {
			r := httptest.NewRequest("PUT", "/", strings.NewReader(event("a")))
			r.Header.Set("If-None-Match", "*")
			kit.Do(h, r)
		}
		origin.WantRuns(t, 2)
	})
}
