package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

func TestMain(m *testing.M) {
	redis.SetLogger(silent{})
	redistest.Main(m)
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

var hour = doorstep.Policy{TTL: time.Hour, Jitter: doorstep.Off}

// A node is a door in the fleet, and what it has asked of Redis.
type node struct {
	*doorstep.Door
	client redis.UniversalClient
	log    kit.Log
	calls  callCounter
}

// callCounter counts scripts, other than the log's: in all, and for a request that carries a counter.
type callCounter struct{ atomic.Int64 }

type counterKey struct{}

func (c *callCounter) count(ctx context.Context, cmd redis.Cmder) error {
	if cmd.Name() == "evalsha" && !strings.HasSuffix(fmt.Sprint(cmd.Args()[3]), ":log") {
		c.Add(1)
		if own, ok := ctx.Value(counterKey{}).(*atomic.Int64); ok {
			own.Add(1)
		}
	}
	return nil
}

// join adds a node.
func join(tb testing.TB, env redistest.Env, namespace string) *node {
	return joinOn(tb, env.Client(), namespace, env.Timeout)
}

func joinOn(tb testing.TB, client redis.UniversalClient, namespace string, timeout time.Duration) *node {
	n := &node{client: client}
	client.AddHook(redistest.OnScript(n.calls.count))
	store := redisstore.New(client, namespace)
	store.Timeout = timeout
	n.Door = kit.Door(tb, doorstep.Config{Shared: store, Check: doorstep.Off, Logger: n.log.Logger(), Route: func(*http.Request) string { return "/" }})
	return n
}

// fleet returns three nodes, and origin behind the chain on each.
func fleet(t *testing.T, env redistest.Env, chain func(*doorstep.Door) doorstep.Chain, origin http.Handler) (nodes [3]*node, h [3]http.Handler) {
	for i := range nodes {
		nodes[i] = join(t, env, "shop")
		h[i] = chain(nodes[i].Door).Handler(origin)
	}
	return nodes, h
}

func cached(door *doorstep.Door) doorstep.Chain { return kit.Public(door, hour) }

// keys returns the names of the keys that match pattern, on every master.
func keys(t *testing.T, client redis.UniversalClient, pattern string) []string {
	t.Helper()
	found := make(chan []string, 3)
	list := func(ctx context.Context, c *redis.Client) error {
		names, err := c.Keys(ctx, pattern).Result()
		found <- names
		return err
	}
	var err error
	if cluster, ok := client.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(t.Context(), list)
	} else {
		err = list(t.Context(), client.(*redis.Client))
	}
	if err != nil {
		t.Fatal(err)
	}
	var all []string
	for len(found) > 0 {
		all = append(all, <-found...)
	}
	return all
}

func awaitEntry(t *testing.T, env redistest.Env) {
	t.Helper()
	client := env.Client()
	env.Within(10*time.Millisecond, "the entry reaches Redis", func() bool { return len(keys(t, client, "*:e:*")) == 1 })
}

// A source is an origin that answers with its version, tagged "t".
type source struct {
	*kit.Origin
	version atomic.Int64
}

func newSource() *source {
	s := new(source)
	s.Origin = kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
		doorstep.Tag(r.Context(), "t")
		kit.Say(w, "v", int(s.version.Load()))
	})
	return s
}

func (s *source) reaches(env redistest.Env, d time.Duration, handlers ...http.Handler) {
	want := fmt.Sprint("v", s.version.Load())
	env.Within(d, "every node answers "+want, func() bool {
		for _, h := range handlers {
			if kit.Get(h, "/").Body.String() != want {
				return false
			}
		}
		return true
	})
}

// everywhere adds a three-master Cluster to redistest.Each.
func everywhere(t *testing.T, test func(*testing.T, redistest.Env)) {
	redistest.Each(t, test)
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		test(t, redistest.Cluster(t))
	})
}

func TestAColdKeyCostsTheFleetOneRun(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			time.Sleep(50 * time.Millisecond)
			if r.URL.Path == "/varied" {
				w.Header().Set("Vary", "Via")
			}
			kit.Say(w, r.URL.Path+r.Header.Get("Via"))
		})
		_, h := fleet(t, env, cached, origin)
		for key := range 5 { // enough to land on several masters
			target := fmt.Sprint("/", key)
			for _, reply := range kit.Herd(1000, func(i int) kit.Reply { return kit.Get(h[i%3], target) }) {
				reply.Want(t, 200, target)
			}
			origin.WantRuns(t, key+1)
		}
		for i, reply := range kit.Herd(120, func(i int) kit.Reply { return kit.Get(h[i%3], "/varied", fmt.Sprint("Via: ", i%4)) }) {
			reply.Want(t, 200, fmt.Sprint("/varied", i%4))
		}
		origin.WantRuns(t, 5+4)
	})
}

func TestAnInvalidationReachesEveryNodeAndCostsOneRun(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		origin := newSource()
		nodes, h := fleet(t, env, cached, origin)
		origin.reaches(env, 0, h[:]...)
		for i, invalidate := range []func() error{
			func() error { return nodes[0].Invalidate(t.Context(), "t") },
			func() error { return nodes[1].InvalidateURL(t.Context(), "/") },
			func() error { return nodes[2].InvalidateAll(t.Context()) },
		} {
			version := int(origin.version.Add(1))
			if err := invalidate(); err != nil {
				t.Fatal(err)
			}
			kit.Get(h[i], "/").Want(t, 200, fmt.Sprint("v", version))
			origin.reaches(env, 100*time.Millisecond, h[:]...)
			if !env.Real { // where a node that hears late can fetch the new entry, drop it and fetch it again
				origin.WantRuns(t, 1+version)
			}
		}
	})
}

func TestANewNodeStartsWarm(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		origin := kit.Numbered(0, "Age: 100", "Cache-Control: max-age=3600", "X-Own: a", "X-Own: b")
		first := kit.Get(cached(join(t, env, "shop").Door).Handler(origin), "/")
		awaitEntry(t, env)
		time.Sleep(time.Second)

		late := join(t, env, "shop")
		h := cached(late.Door).Handler(origin)
		reply := kit.Get(h, "/")
		reply.Want(t, 200, "v1", "Cache-Status: doorstep; hit; detail=redis", "X-Own: a | b", "ETag: "+first.Field("ETag"))
		if age := reply.Field("Age"); age < "101" || len(age) != 3 || !env.Real && age != "101" {
			t.Errorf("Age is %s, want 101", age)
		}
		kit.Get(h, "/").Want(t, 200, "v1", "Cache-Status: doorstep; hit")
		if calls := late.calls.Load(); calls != 1 {
			t.Errorf("a Redis hit and a memory hit made %d calls, want 1", calls)
		}

		kit.Get(cached(join(t, env, "shop").Door).Handler(origin), "/", "Range: bytes=1-").Want(t, 206, "1")
		kit.Get(cached(join(t, env, "other").Door).Handler(origin), "/").Want(t, 200, "v2")
	})
}

func TestUsersStayApartAndOutOfKeyNames(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		who := func(r *http.Request) string { return r.Header.Get("Authorization") }
		_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain { return cached(d).For(doorstep.PerUser(who)) },
			http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { kit.Say(w, who(r)) }))
		kit.Get(h[0], "/secret", "Authorization: alice").Want(t, 200, "alice")
		awaitEntry(t, env)
		kit.Get(h[1], "/secret", "Authorization: bob").Want(t, 200, "bob")
		kit.Get(h[1], "/secret", "Authorization: alice").Want(t, 200, "alice", "Cache-Status: doorstep; hit; detail=redis")
		for _, name := range keys(t, env.Client(), "*") {
			if !strings.HasPrefix(name, "shop:1:") || strings.Contains(name, "alice") || strings.Contains(name, "secret") {
				t.Errorf("a key is named %s", name)
			}
		}
	})
}

func TestACorruptEntryIsAMiss(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		origin, client, ctx := kit.Numbered(0), env.Client(), t.Context()
		kit.Get(cached(join(t, env, "shop").Door).Handler(origin), "/")
		awaitEntry(t, env)
		key := keys(t, client, "*:e:*")[0]
		for i, corrupt := range []func(good string){
			func(good string) { client.Set(ctx, key, good[:len(good)-1]+"!", 0) },
			func(good string) { client.Set(ctx, key, "\x02"+good[1:], 0) },
			func(string) { client.Set(ctx, key, "x", 0) },
			func(string) { client.Del(ctx, key); client.LPush(ctx, key, "a list") },
		} {
			corrupt(client.Get(ctx, key).Val())
			kit.Get(cached(join(t, env, "shop").Door).Handler(origin), "/").Want(t, 200, fmt.Sprint("v", i+2))
			env.Within(10*time.Millisecond, "the entry is replaced", func() bool { return client.TTL(ctx, key).Val() > 0 })
		}
	})
}

func TestRedisReturnsToEmpty(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		rate := doorstep.Rate{PerSecond: 10, Fleet: true, Tenant: func(r *http.Request) string { return r.URL.Path }}
		h := kit.Public(join(t, env, "shop").Door, doorstep.Policy{TTL: 300 * time.Millisecond}).Limit(rate).Handler(kit.Numbered(0))
		for i := range 200 {
			kit.Get(h, fmt.Sprint("/", i)).WantStatus(t, 200)
		}
		client := env.Client()
		if len(keys(t, client, "*:e:*")) == 0 && !env.Real {
			t.Error("nothing was stored")
		}
		env.Within(400*time.Millisecond, "only the log is left", func() bool { return len(keys(t, client, "*")) == 1 })
		if client.TTL(t.Context(), "shop:1:log").Val() <= 0 {
			t.Error("the log would never expire")
		}
	})
}

func TestAFleetWideBucketAdmitsExactlyItsBurst(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		rate := doorstep.Rate{PerSecond: 0.1, Burst: 25, Fleet: true}
		if env.Real {
			rate.PerSecond = 0.001 // so that a slow machine earns no token
		}
		_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain { return d.Chain().Limit(rate) }, kit.Numbered(0))
		if got := kit.Count(kit.Herd(50, func(i int) kit.Reply { return kit.Get(h[i%2], "/") }), 200); got != 25 {
			t.Errorf("admitted %d, want 25", got)
		}
		if !env.Real {
			time.Sleep(4 * time.Second)
			kit.Get(h[2], "/").WantStatus(t, 429, "Retry-After: 6")
			time.Sleep(6 * time.Second)
			kit.Get(h[2], "/").WantStatus(t, 200)
		}
		kit.Get(h[2], "/").WantStatus(t, 429)
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	defer client.Close()
	negative := redisstore.New(client, "shop")
	negative.Timeout = -1
	unitless := redisstore.New(client, "shop")
	unitless.Poll = 500
	for want, store := range map[string]*redisstore.Store{
		"client":          redisstore.New(nil, "shop"),
		"namespace":       redisstore.New(client, ""),
		"braces":          redisstore.New(client, "{shop}"),
		"Timeout":         negative,
		"Poll":            unitless,
		"redisstore.New":  nil,
		"no Redis client": {},
	} {
		if _, err := doorstep.New(doorstep.Config{Shared: store}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one about %s", err, want)
		}
	}
}
