package middleware_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/middleware"
)

var twenty = doorstep.Quota{Requests: 20, Window: time.Minute, Key: doorstep.ByHeader("x-client")}

func named(name string, quota doorstep.Quota) doorstep.Quota {
	quota.Name = name
	return quota
}

func TestRequest21Gets429(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, exact bool) {
		origin := kit.Numbered(0)
		var h [2]http.Handler
		for i, door := range doors {
			if h[i] = door.Quota(twenty)(kit.Public(door, doorstep.Policy{TTL: time.Hour, IgnoreHeaders: []string{"X-Client"}}).Handler(origin)); doors[0] == doors[1] {
				h[i] = h[0]
			}
		}
		remaining := map[string]bool{}
		replies := kit.Herd(50, func(i int) kit.Reply { return kit.Get(h[i%2], "/", "X-Client: a") })
		for _, reply := range replies {
			remaining[reply.Field("X-RateLimit-Remaining")] = true
		}
		if wantCount(t, replies, 200, 20); len(remaining) != 20 {
			t.Errorf("X-RateLimit-Remaining took the values %v", remaining)
		}
		origin.WantRuns(t, 1)
		kit.Get(h[0], "/", "X-Client: b").Want(t, 200, "v1", "X-RateLimit-Limit: 20", "X-RateLimit-Remaining: 19")
		kit.Get(doors[0].Quota(named("other", twenty))(origin), "/", "X-Client: a").WantStatus(t, 200) // another quota
		if exact {
			reset := fmt.Sprint("X-RateLimit-Reset: ", time.Now().Unix()+60)
			time.Sleep(17500 * time.Millisecond)
			kit.Get(h[1], "/", "X-Client:  a ").WantStatus(t, 429, "Retry-After: 43", "X-RateLimit-Remaining: 0", reset)
			time.Sleep(42500 * time.Millisecond)
			kit.Get(h[1], "/", "X-Client: a").WantStatus(t, 200, "X-RateLimit-Remaining: 19")
		}
	})
}

func TestWhoCountsAsOneClient(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"192.0.2.1:1", "192.0.2.1:2", true},
		{"192.0.2.1:1", "192.0.2.1", true},
		{"192.0.2.1:1", "[::ffff:192.0.2.1]:1", true},
		{"192.0.2.1:1", "192.0.2.2:1", false},
		{"[2001:db8::1]:1", "2001:DB8:0:0:ffff::2", true},
		{"[fe80::1%eth0]:1", "[fe80::2%eth1]:1", true},
		{"[2001:db8::1]:1", "[2001:db8:0:1::1]:1", false},
		{"", "", true},
	} {
		h := middleware.Enforce(nil, doorstep.Quota{Requests: 1, Window: time.Hour, Key: twenty.Key})(kit.Numbered(0))
		a, b := get("/", "X-Forwarded-For: a"), get("/", "X-Forwarded-For: b")
		a.RemoteAddr, b.RemoteAddr = c.a, c.b
		kit.Get(h, "/", "X-Client: user:192.0.2.1").WantStatus(t, 200) // no address
		if kit.Do(h, a).WantStatus(t, 200); (kit.Do(h, b).Code == 429) != c.same {
			t.Errorf("%s and %s: want same = %v", c.a, c.b, c.same)
		}
	}
}

func TestQuotaHeadersAreNeverStored(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		misplaced := kit.Public(door, kit.Minute).Handler(door.Quota(twenty)(kit.Numbered(0)))
		kit.Get(misplaced, "/").WantStatus(t, 200, "X-RateLimit-Remaining: 19")
		kit.Get(misplaced, "/").Want(t, 200, "v1", "X-RateLimit-Limit:", "X-RateLimit-Remaining:", "X-RateLimit-Reset:")
	})
}

func TestAFullQuotaAdmitsNewcomersAndKeepsHeavyUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.Enforce(nil, doorstep.Quota{Requests: 3, Window: 24 * time.Hour})(kit.Numbered(0))
		var sink kit.Sink
		r := get("/")
		remaining := func(client int) string {
			r.RemoteAddr = netip.AddrFrom4([4]byte{10, byte(client >> 16), byte(client >> 8), byte(client)}).String()
			sink.Serve(h, r)
			return sink.Header().Get("X-RateLimit-Remaining") + sink.Header().Get("Retry-After")
		}
		const heavy = 1000
		for i := range 3 * heavy {
			remaining(i % heavy)
		}
		for client := heavy; client < 120_000; client++ {
			if got := remaining(client); got != "2" {
				t.Fatalf("client %d has %s requests left", client, got)
			}
		}
		for client := range heavy {
			if got := remaining(client); got != "086400" {
				t.Fatalf("heavy user %d has %s requests left", client, got)
			}
		}
	})
}

func TestQuotaKeysExpireHoweverRequestsStraddleAWindow(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		const window = 100 * time.Millisecond
		h := join(t, env).Quota(doorstep.Quota{Requests: 2, Window: window})(kit.Numbered(0))
		for start := time.Now(); time.Since(start) < 2*window; time.Sleep(time.Millisecond) {
			kit.Get(h, "/")
		}
		client := env.Client()
		env.Within(window, "the key expires", func() bool { return client.DBSize(t.Context()).Val() == 1 }) // the log
		kit.Get(h, "/").WantStatus(t, 200, "X-RateLimit-Remaining: 1")
	})
}

func TestWithoutRedisEachNodeCountsOnAndWaitsOnce(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		env = env.Impatient()
		node := join(t, env)
		h := node.Quota(twenty)(kit.Public(node.Door, kit.Minute).Limit(doorstep.Rate{PerSecond: 99, Fleet: true}).Handler(kit.Numbered(0)))
		wantCount(t, herd(15, h, "/"), 200, 15)
		env.Freeze()
		defer env.Mend()
		replies := kit.Herd(10, func(i int) kit.Reply { return kit.Get(h, fmt.Sprint("/", i)) })
		if wantCount(t, replies, 200, 5); !env.Real {
			for _, reply := range replies {
				wantTook(t, reply, 150*time.Millisecond)
			}
		}
	})
}

func TestAQuotaHoldsAcrossItsWindowsEnd(t *testing.T) {
	const window = 2 * time.Second
	for _, limit := range []int{20, 130} { // the second is counted in groups of 3
		run := func(t *testing.T, h [2]http.Handler) {
			admitted := func(n int) int {
				return kit.Count(kit.Herd(n, func(i int) kit.Reply { return kit.Get(h[i%2], "/") }), 200)
			}
			admitted(1)
			time.Sleep(window - 100*time.Millisecond)
			before := admitted(limit)
			time.Sleep(200 * time.Millisecond)
			if after := admitted(limit); before != limit-1 || after != 1+limit/64 {
				t.Errorf("of %d, %d were admitted just before the end and %d just after", limit, before, after)
			}
			time.Sleep(window)
			for i := range 2 * limit { // exactly the rate
				kit.Get(h[i%2], "/").WantStatus(t, 200)
				time.Sleep(window/time.Duration(limit) + time.Microsecond)
			}
		}
		quota := doorstep.Quota{Requests: limit, Window: window}
		synctest.Test(t, func(t *testing.T) {
			h := middleware.Enforce(nil, quota)(kit.Numbered(0))
			run(t, [2]http.Handler{h, h})
		})
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			run(t, [2]http.Handler{join(t, env).Quota(quota)(kit.Numbered(0)), join(t, env).Quota(quota)(kit.Numbered(0))})
		})
	}
}

func TestANameIsAQuotasIdentity(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		for _, c := range []struct{ name, left string }{{"a", "19"}, {"a", "18"}, {"b", "19"}, {"", "19"}, {"", "19"}} {
			kit.Get(door.Quota(named(c.name, twenty))(kit.Numbered(0)), "/").WantStatus(t, 200, "X-RateLimit-Remaining: "+c.left)
		}
	})
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		door := join(t, env)
		door.Quota(twenty)
		door.Quota(named("a", twenty))
		for _, second := range []doorstep.Quota{twenty, {Name: "a", Requests: 21, Window: time.Minute}} {
			got := kit.Get(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { door.Quota(second) }), "/").Panic
			if !strings.Contains(got, "Quota.Name") {
				t.Errorf("the panic is %q", got)
			}
		}
	})
}

func TestAClientIsTheSameBehindABalancer(t *testing.T) {
	for name, key := range map[string]func(*http.Request) string{
		"X-Forwarded-For": doorstep.ByHeader("x-forwarded-for"),
		"Forwarded":       doorstep.ByHeader("Forwarded"),
		"X-Real-Ip":       func(r *http.Request) string { return r.Header.Get("X-Real-Ip") },
	} {
		h := middleware.Enforce(nil, doorstep.Quota{Requests: 1, Window: time.Hour, Key: key})(kit.Numbered(0))
		direct := get("/")
		direct.RemoteAddr = "[2001:db8::1]:1"
		kit.Do(h, direct).WantStatus(t, 200)
		for _, lines := range map[string][][]string{
			"X-Forwarded-For": {{"2001:db8::2"}, {"invented, 203.0.113.9,2001:DB8::3, 10.0.0.1"}, {"203.0.113.9", "[2001:db8::4]:80"}},
			"Forwarded":       {{`for="[2001:db8::2]:4711";proto=https`}, {"for=203.0.113.9", `by=lb; For="[2001:db8::3]", for=10.0.0.1`}},
			"X-Real-Ip":       {{"2001:db8:0:0:1::"}, {"[2001:db8::5]:443"}},
		}[name] {
			r := get("/")
			r.Header[name] = lines
			if got := kit.Do(h, r).Code; got != 429 {
				t.Errorf("%s: %q got %d", name, lines, got)
			}
		}
		kit.Get(h, "/", name+": 2001:db8:0:1::1").WantStatus(t, 200)
	}
}

// Each of 50 visitors makes two requests, and has a quota of one.
func TestBalancersThatAppendTheirOwnAddress(t *testing.T) {
	byHeader := doorstep.ByHeader("X-Forwarded-For")
	for name, c := range map[string]struct {
		hops     string
		key      func(*http.Request) string
		admitted int
		warnings int
	}{
		"by the header":          {"198.51.100.VISITOR,192.0.2.1", byHeader, 1, 1},
		"past the balancer":      {"198.51.100.VISITOR,192.0.2.1", doorstep.ByForwardedFor(1), 50, 0},
		"and past private hops":  {"198.51.100.VISITOR, 192.0.2.REQUEST, 10.0.0.1", doorstep.ByForwardedFor(1), 50, 0},
		"invented hops":          {"203.0.113.REQUEST, 198.51.100.VISITOR, 192.0.2.1", doorstep.ByForwardedFor(1), 50, 0},
		"too few hops":           {"198.51.100.VISITOR", doorstep.ByForwardedFor(2), 50, 0},
		"no address":             {"unknownVISITOR", doorstep.ByForwardedFor(1), 1, 0},
		"a private balancer":     {"198.51.100.VISITOR, 10.0.0.1", byHeader, 50, 0},
		"visitors' own proxies":  {"203.0.113.REQUEST, 198.51.100.VISITOR", byHeader, 50, 0},
		"one visitor, and a CDN": {"198.51.100.1, 192.0.2.1", byHeader, 1, 0},
	} {
		var log kit.Log
		door := kit.Door(t, doorstep.Config{Logger: log.Logger()})
		h := door.Quota(doorstep.Quota{Requests: 1, Window: time.Hour, Key: c.key})(kit.Numbered(0))
		admitted := 0
		for i := range 100 {
			hops := strings.NewReplacer("VISITOR", fmt.Sprint(i/2), "REQUEST", fmt.Sprint(i)).Replace(c.hops)
			if kit.Get(h, "/", "X-Forwarded-For: "+hops).Code == 200 {
				admitted++
			}
		}
		if admitted != c.admitted || strings.Count(log.String(), "ByForwardedFor") != c.warnings {
			t.Errorf("%s: %d were admitted, want %d; the log is %q", name, admitted, c.admitted, &log)
		}
	}
}
