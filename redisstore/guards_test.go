package redisstore_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// These scripts use keys of several slots, so a Cluster takes other steps.
func TestTheGuardsOnEveryKindOfServer(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		testDeploysKeepQuotaCounts(t, env)
		testADeleteIsNotForgotten(t, env)
	})
}

func testDeploysKeepQuotaCounts(t *testing.T, env redistest.Env) {
	// deploy starts a node with quotas of the given names.
	deploy := func(requests int, names ...string) map[string]http.Handler {
		n, h := join(t, env, "quotas"), map[string]http.Handler{}
		for _, name := range names {
			h[name] = n.Quota(doorstep.Quota{Name: name, Requests: requests, Window: time.Hour})(kit.Numbered(0))
		}
		return h
	}
	want := func(h http.Handler, remaining ...int) {
		t.Helper()
		for _, left := range remaining {
			kit.Get(h, "/").WantStatus(t, 200, fmt.Sprint("X-RateLimit-Remaining: ", left))
		}
	}
	h := deploy(9, "a", "b", "")
	want(h["a"], 8, 7, 6)
	want(h["b"], 8)
	want(h[""], 8, 7)

	h = deploy(9, "new", "", "b", "a")
	want(h["new"], 8)
	want(h["a"], 5)
	want(h["b"], 7)
	want(h[""], 6)

	h = deploy(3, "a", "b")
	kit.Get(h["a"], "/").WantStatus(t, 429)
	want(h["b"], 0)
}

func testADeleteIsNotForgotten(t *testing.T, env redistest.Env) {
	admin := env.Client()
	cluster, isCluster := admin.(*redis.ClusterClient)
	if env.Real && !isCluster { // it evicts what the test above has left
		command(t, admin, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
		command(t, admin, "CONFIG", "SET", "maxmemory", "1")
		command(t, admin, "CONFIG", "SET", "maxmemory", "0")
	}
	n := join(t, env, "writes")
	chain := n.Chain().Handler(kit.Numbered(0))
	write := n.SkipUnchanged(devices).Handler(chain)
	cycle := func(mishap func(urlKey string)) {
		t.Helper()
		put(write, 1).WantStatus(t, 200)
		put(write, 1).WantStatus(t, 204)
		kit.Do(chain, kit.Request("DELETE", "/device"))
		mishap(keys(t, admin, "writes:1:u:*")[0])
	}
	if env.Real {
		cycle(func(key string) { admin.Del(t.Context(), key) }) // as an eviction does
	}
	cycle(func(string) {})
	if isCluster {
		put(write, 1).WantStatus(t, 200)
		key := keys(t, admin, "writes:1:u:*")[0]
		master, _ := cluster.MasterForKey(t.Context(), key)
		if other, _ := cluster.MasterForKey(t.Context(), keys(t, admin, "writes:1:f:*")[0]); other == master {
			t.Fatal("the URL and the fingerprint have one master; choose another URL")
		}
		before := admin.Dump(t.Context(), key).Val()
		kit.Do(chain, kit.Request("DELETE", "/device"))
		// As after the promotion of a replica that missed the DELETE.
		command(t, master, "RESTORE", key, 60_000, before, "REPLACE")
		command(t, master, "DEBUG", "CHANGE-REPL-ID")
	}
	put(write, 1).WantStatus(t, 200)
}
