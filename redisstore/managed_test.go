package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

var devices = doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state"}}

func put(h http.Handler, state int) kit.Reply {
	return kit.Do(h, httptest.NewRequest("PUT", "/device", strings.NewReader(fmt.Sprintf(`{"device":"d","state":%d}`, state))))
}

func command(t *testing.T, client redis.UniversalClient, words ...any) string {
	t.Helper()
	reply, err := client.Do(t.Context(), words...).Result()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(reply)
}

func (n *node) awaitLog(env redistest.Env, text string) {
	env.Within(time.Second, "the log says "+text, func() bool { return n.logged(text) > 0 })
}

func TestAFailoverWithoutINFO(t *testing.T) {
	t.Parallel()
	const user = "user app on >secret ~* &* +@all -@dangerous"
	master := redistest.Single(t, user, "repl-diskless-sync-delay 0")
	host, port, _ := net.SplitHostPort(master.Addr)
	replica := redistest.Single(t, user, "replicaof "+host+" "+port)
	connect := func(env redistest.Env) *redis.UniversalClient {
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: env.Seeds, Username: "app", Password: "secret"})
		t.Cleanup(func() { _ = client.Close() })
		return &client
	}
	client := &roaming{UniversalClient: *connect(master)}
	client.at.Store(connect(master))
	n, origin := joinOn(t, client, "shop", master.Timeout).ready(master), newSource()
	read, write := cached(n.Door).Handler(origin), n.SkipUnchanged(devices).Handler(kit.Numbered(0))

	put(write, 1).WantStatus(t, 200)
	origin.reaches(master, 0, read)
	awaitEntry(t, replica)
	command(t, replica.Client(), "REPLICAOF", "NO", "ONE") // it misses all that follows
	put(write, 2).WantStatus(t, 200)
	origin.version.Add(1)
	if err := n.Invalidate(t.Context(), "t"); err != nil {
		t.Fatal(err)
	}

	// Another node gets to the new master first, and takes its log past this node's place, with the same tags.
	other := joinOn(t, *connect(replica), "shop", replica.Timeout).ready(replica)
	for range 10 {
		put(other.Chain().Handler(kit.Numbered(0)), 0)
	}
	client.at.Store(connect(replica))
	put(write, 1).WantStatus(t, 200)
	origin.reaches(replica, 0, cached(other.Door).Handler(origin))
	if n.awaitLog(master, "cannot call INFO"); n.logged("cannot call INFO") != 1 {
		t.Errorf("the log is:\n%s", &n.log)
	}
}

func TestAReplicaSkipsNoWrite(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t)
	n := join(t, env, "shop")
	write := n.SkipUnchanged(devices).Handler(kit.Numbered(0))
	put(write, 1).WantStatus(t, 200)
	put(write, 1).WantStatus(t, 204)
	absent := redistest.Single(t)
	absent.Kill()
	host, port, _ := net.SplitHostPort(absent.Addr)
	command(t, env.Client(), "REPLICAOF", host, port) // it keeps its data and its replication ID
	put(write, 1).WantStatus(t, 503)
	n.awaitLog(env, "READONLY")
}

func TestConnectionsThatWereClosedWhileIdle(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t)
	proxy := redistest.NewProxy(t, env, 0)
	for _, protocol := range []int{2, 3} {
		client := proxy.Client(redis.Options{Protocol: protocol})
		n := joinOn(t, client, "shop", env.Timeout).ready(env)
		kit.Herd(40, func(i int) (_ kit.Reply) { // the application fills both of the client's pools
			if i%2 == 0 {
				client.Do(t.Context(), "BLPOP", "nothing", "0.1")
			} else {
				_, _ = client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Do(t.Context(), "BLPOP", "nothing", "0.1").Err() })
			}
			return
		})
		proxy.CloseConnections()
		n.lockAll(t, 40)
		h := cached(n.Door).Handler(kit.Numbered(0))
		kit.Herd(40, func(i int) kit.Reply { return kit.Get(h, fmt.Sprint("/", i)) })
		n.wantHealthy(t)
	}
}

func TestAHandshakeThatOutlastsTheTimeOut(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t)
	client := redistest.NewProxy(t, env, 35*time.Millisecond).Client(redis.Options{ContextTimeoutEnabled: true})
	joinOn(t, client, "shop", 0).ready(env)
}

// migrate begins to move a key's slot to another master, and returns what calls that off.
func migrate(t *testing.T, admin *redis.ClusterClient, key string) (settle func()) {
	slot := admin.ClusterKeySlot(t.Context(), key).Val()
	from, _ := admin.MasterForKey(t.Context(), key)
	to := from
	for i := 0; to == from; i++ {
		to, _ = admin.MasterForKey(t.Context(), fmt.Sprint(i))
	}
	command(t, to, "CLUSTER", "SETSLOT", slot, "IMPORTING", command(t, from, "CLUSTER", "MYID"))
	command(t, from, "CLUSTER", "SETSLOT", slot, "MIGRATING", command(t, to, "CLUSTER", "MYID"))
	return func() { command(t, from, "CLUSTER", "SETSLOT", slot, "STABLE") }
}

func TestTheLogsSlotAnswersTryAgain(t *testing.T) {
	t.Parallel()
	env := redistest.Cluster(t)
	n, origin := join(t, env, "shop").ready(env), newSource()
	read := cached(join(t, env, "shop").ready(env).Door).Handler(origin)
	origin.reaches(env, 0, read)

	settle := migrate(t, env.Client().(*redis.ClusterClient), "shop:1:log")
	origin.version.Add(1)
	for range 8 {
		if err := n.Invalidate(t.Context(), "t"); err == nil || !strings.Contains(err.Error(), "TRYAGAIN") {
			t.Fatalf("got error %v", err)
		}
	}
	n.lockAll(t, 20)
	kit.Get(cached(n.Door).Handler(origin), "/cold")
	n.awaitLog(env, "reason=behind")
	if n.logged("breaker is open") > 0 {
		t.Errorf("the log is:\n%s", &n.log)
	}
	settle()
	origin.reaches(env, time.Second, read)
}

func TestASlotThatAnswersTryAgain(t *testing.T) {
	t.Parallel()
	env := redistest.Cluster(t)
	n, admin := join(t, env, "shop").ready(env), env.Client().(*redis.ClusterClient)
	lock := func(work func()) error {
		return n.Lock(doorstep.Lock{}).Do(t.Context(), "moving", func(context.Context) error { work(); return nil })
	}

	// A script gets TRYAGAIN while its slot moves, if only one of its keys has arrived.
	var key string
	if err := lock(func() { key = keys(t, admin, "*:l:*")[0] }); err != nil {
		t.Fatal(err)
	}
	command(t, admin, "SET", strings.Replace(key, ":l:", ":f:", 1), "1")
	settle := migrate(t, admin, key)
	for range 20 {
		if err := lock(func() {}); err == nil || !strings.Contains(err.Error(), "TRYAGAIN") {
			t.Fatalf("got error %v", err)
		}
	}
	n.lockAll(t, 20)
	n.wantHealthy(t)

	settle()
	if err := lock(func() {}); err != nil {
		t.Error(err)
	}
}

func TestAFrozenMasterCostsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	env := redistest.Cluster(t)
	namespace, admin := "shop", env.Client()
	for admin.ClusterKeySlot(t.Context(), namespace+":1:log").Val() <= redistest.VictimSlots {
		namespace += "x"
	}
	// The others would soon declare the whole Cluster down.
	_ = admin.(*redis.ClusterClient).ForEachMaster(t.Context(), func(_ context.Context, c *redis.Client) error {
		return c.ConfigSet(t.Context(), "cluster-node-timeout", "600000").Err()
	})
	env.Timeout = 3 * time.Second // which the frozen master's keys wait out, and no others may
	n := join(t, env, namespace).ready(env)
	h := n.Lock(doorstep.Lock{Key: func(r *http.Request) string { return r.URL.Path }}).Handler(kit.Numbered(0))
	env.Freeze()
	defer env.Mend()
	got := kit.Count(kit.Herd(90, func(i int) kit.Reply { return kit.Do(h, kit.Request("POST", fmt.Sprint("/", i))) }), 200)
	if got < 45 || got == 90 {
		t.Errorf("%d of 90 locks were taken, want about two thirds", got)
	}
	n.wantHealthy(t)
}

func TestAFullRedisFailsOnlyItsEntries(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t, "maxmemory-policy noeviction")
	origin, admin := newSource(), env.Client()
	nodes, h := fleet(t, env, cached, origin)
	kit.Get(h[0], "/")
	awaitEntry(t, env)
	command(t, admin, "CONFIG", "SET", "maxmemory", "1")

	for i := range 20 {
		kit.Get(h[0], fmt.Sprint("/", i)).WantStatus(t, 200)
	}
	kit.Get(h[1], "/").Want(t, 200, "v0", "Cache-Status: doorstep; hit; detail=redis")
	nodes[0].lockAll(t, 20)
	write := nodes[0].SkipUnchanged(devices).Handler(kit.Numbered(0))
	put(write, 1).WantStatus(t, 200)
	put(write, 1).WantStatus(t, 200) // there is no room for a fingerprint
	origin.version.Add(1)
	if err := nodes[0].Invalidate(t.Context(), "t"); err != nil {
		t.Error(err)
	}
	origin.reaches(env, 0, h[:]...)
	nodes[0].awaitLog(env, "OOM")
	if s := nodes[0].Stats(); s.BreakerOpen || s.Unshared["error"] < 20 || nodes[0].logged("\n") != 1 {
		t.Errorf("unshared: %v; log:\n%s", s.Unshared, &nodes[0].log)
	}
}

func TestAnEntryThatDoesNotFitFreesItsLease(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t, "maxmemory-policy noeviction")
	admin := env.Client()
	kit.Get(cached(join(t, env, "shop").Door).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		command(t, admin, "CONFIG", "SET", "maxmemory", "1")
		kit.Say(w, "page")
	})), "/")
	lease := keys(t, admin, "*:r:*")
	env.Within(0, "a marker has taken its place", func() bool {
		return len(lease) == 1 && admin.Get(t.Context(), lease[0]).Val() == "unstored"
	})
}

func TestAPolicyThatEvictsLocksFirstIsNamed(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t, "maxmemory 64mb", "maxmemory-policy allkeys-lru")
	quiet, admin := join(t, env, "shop"), env.Client()
	// A node subscribes once it has looked at the policy.
	env.Within(0, "it has looked", func() bool { return admin.PubSubNumSub(t.Context(), "shop:1:wake").Val()["shop:1:wake"] == 1 })
	quiet.wantHealthy(t)
	for _, policy := range []string{"allkeys-lfu", "volatile-lfu", "volatile-ttl"} {
		command(t, admin, "CONFIG", "SET", "maxmemory-policy", policy)
		join(t, env, "shop").awaitLog(env, "policy="+policy)
	}
}

func TestClientsThatMoveKeysAreRefused(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for _, c := range []struct {
		client redis.UniversalClient
		name   string
	}{{ring, "Ring"}, {struct{ *redis.Ring }{ring}, "Ring"}, {new(redis.MultiDBClient), "MultiDBClient"}} {
		if _, err := doorstep.New(doorstep.Config{Shared: redisstore.New(c.client, "shop")}); err == nil || !strings.Contains(err.Error(), c.name) {
			t.Errorf("got error %v, want one about a %s", err, c.name)
		}
	}
}

func TestAServerThatHasNoReplicationStillSkips(t *testing.T) {
	var log kit.Log
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	t.Cleanup(func() { _ = client.Close() })
	store := redisstore.New(client, "test")
	store.Timeout = time.Minute
	skipper := kit.Door(t, doorstep.Config{Shared: store, Logger: log.Logger()}).SkipUnchanged(doorstep.Unchanged{Name: "n", Key: "id", Fields: []string{"a"}})
	origin := kit.Numbered(0)
	h := skipper.Handler(origin)
	for range 2 {
		kit.Do(h, httptest.NewRequest("PUT", "/", strings.NewReader(`{"id":1,"a":1}`)))
	}
	if origin.WantRuns(t, 1); log.String() != "" {
		t.Errorf("got the log %q", &log)
	}
}
