package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

func TestTheClientsInTheDocsWork(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start   func(testing.TB) redistest.Env
		connect func(addr string) redis.UniversalClient
	}{
		"one server": {func(tb testing.TB) redistest.Env { return redistest.Single(tb) }, func(addr string) redis.UniversalClient {
			rdb := redis.NewClient(&redis.Options{Addr: addr})
			return rdb
		}},
		"Sentinel": {redistest.Sentinel, func(addr string) redis.UniversalClient {
			sentinels := []string{addr}
			rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "mymaster", SentinelAddrs: sentinels})
			return rdb
		}},
		"Cluster": {redistest.Cluster, func(addr string) redis.UniversalClient {
			rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}})
			return rdb
		}},
		"Cluster, reading from replicas": {redistest.ClusterWithReplica, func(addr string) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, RouteRandomly: true})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := c.start(t)
			client := c.connect(env.Seeds[0])
			t.Cleanup(func() { _ = client.Close() })
			n := joinOn(t, client, "shop", env.Timeout).ready(env)
			n.lockAll(t, 40)
			n.wantHealthy(t)
		})
	}

	manual, err := os.ReadFile("../docs/fleet.md")
	source, other := os.ReadFile("docs_test.go")
	if err != nil || other != nil {
		t.Fatal(err, other)
	}
	found := 0
	for line := range strings.Lines(string(manual)) {
		if _, call, ok := strings.Cut(line, "rdb := "); ok {
			call, _, _ = strings.Cut(call, " //")
			if found++; !strings.Contains(string(source), fmt.Sprintln("rdb :=", strings.TrimSpace(call))) {
				t.Errorf("no test makes this client: %s", line)
			}
		}
	}
	if found < 3 {
		t.Errorf("the docs make %d clients", found)
	}
}

// useEverything runs every script on two nodes, and fails the test unless they share as they should.
func useEverything(t *testing.T, env redistest.Env, connect func() redis.UniversalClient) {
	var nodes [2]*node
	var read, write, quota, limit [2]http.Handler
	origin := newSource()
	for i := range nodes {
		n := joinOn(t, connect(), "shop", env.Timeout).ready(env)
		nodes[i], read[i] = n, cached(n.Door).Handler(origin)
		write[i] = n.SkipUnchanged(devices).Handler(n.Chain().Handler(kit.Numbered(0)))
		quota[i] = n.Quota(doorstep.Quota{Requests: 130, Window: time.Hour})(kit.Numbered(0))
		limit[i] = n.Chain().Limit(doorstep.Rate{PerSecond: 0.001, Burst: 1, Fleet: true}).Handler(kit.Numbered(0))
	}
	kit.Get(read[0], "/")
	awaitEntry(t, env)
	kit.Get(read[1], "/").Want(t, 200, "v0", "Cache-Status: doorstep; hit; detail=redis")
	origin.version.Add(1)
	if err := nodes[0].Invalidate(t.Context(), "t"); err != nil {
		t.Error(err)
	}
	origin.reaches(env, 0, read[:]...)

	put(write[0], 1).WantStatus(t, 200)
	put(write[1], 1).WantStatus(t, 204)
	kit.Do(write[1], kit.Request("DELETE", "/device")).WantStatus(t, 200)
	put(write[0], 1).WantStatus(t, 200)
	for i := range 5 {
		kit.Get(quota[i%2], "/").WantStatus(t, 200, fmt.Sprint("X-RateLimit-Remaining: ", 129-i))
	}
	kit.Get(limit[0], "/").WantStatus(t, 200)
	kit.Get(limit[1], "/").WantStatus(t, 429)
	for _, n := range nodes {
		n.lockAll(t, 20)
		n.wantHealthy(t)
	}
}

// documentedACL returns the words of the manual's ACL SETUSER command.
func documentedACL(t *testing.T) (words []any) {
	manual, err := os.ReadFile("../docs/fleet.md")
	_, rest, found := strings.Cut(string(manual), "\nACL SETUSER ")
	if err != nil || !found {
		t.Fatalf("the manual has no ACL line: %v", err)
	}
	line, _, _ := strings.Cut(rest, "\n")
	for word := range strings.FieldsSeq("ACL SETUSER " + line) {
		words = append(words, word)
	}
	return words
}

func TestTheACLInTheDocsIsEnough(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) redistest.Env{
		"one server": func(tb testing.TB) redistest.Env { return redistest.Single(tb) },
		"Cluster":    redistest.Cluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := start(t)
			var admins []*redis.Client
			for _, addr := range env.Seeds {
				admin := redis.NewClient(&redis.Options{Addr: addr})
				t.Cleanup(func() { _ = admin.Close() })
				command(t, admin, documentedACL(t)...)
				admins = append(admins, admin)
			}
			useEverything(t, env, func() redis.UniversalClient {
				client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: env.Seeds, Username: "shop", Password: "secret"})
				t.Cleanup(func() { _ = client.Close() })
				return client
			})
			for _, admin := range admins {
				for _, denied := range admin.ACLLog(t.Context(), 100).Val() {
					t.Errorf("Redis denied the %s %s", denied.Reason, denied.Object)
				}
			}
		})
	}
}

func TestTheLogNamesADeniedCommand(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"TIME", "ZSCORE", "TYPE", "SET", "EVALSHA"} {
		t.Run(denied, func(t *testing.T) {
			t.Parallel()
			env := redistest.Single(t)
			command(t, env.Client(), append(documentedACL(t), "-"+denied)...)
			client := redis.NewClient(&redis.Options{Addr: env.Addr, Username: "shop", Password: "secret"})
			t.Cleanup(func() { _ = client.Close() })
			n := joinOn(t, client, "shop", env.Timeout)
			h, page := cached(n.Door).Handler(kit.Numbered(0)), 0
			env.Within(0, "the log names "+denied, func() bool {
				page++
				kit.Get(h, fmt.Sprint("/", page)).WantStatus(t, 200)
				return strings.Contains(strings.ToUpper(n.log.String()), "'"+denied+"'")
			})
		})
	}
}

// likeDragonfly goes before a script. Scores then reach it as numbers, and math.max takes no strings, as in Lua 5.4.
const likeDragonfly = `
local real, realMath = redis, math
local function numeric(call)
  return function(name, ...)
    local reply = call(name, ...)
    if name == 'ZSCORE' then
      return reply and tonumber(reply)
    end
    if string.find(table.concat({...}, ' '), 'WITHSCORES') then
      for i = 2, #reply, 2 do reply[i] = tonumber(reply[i]) end
    end
    return reply
  end
end
local function strict(f)
  return function(a, b)
    assert(type(a) == 'number' and type(b) == 'number', 'number expected')
    return f(a, b)
  end
end
local redis = {call = numeric(real.call), pcall = numeric(real.pcall), sha1hex = real.sha1hex}
local math = {max = strict(realMath.max), min = strict(realMath.min), ceil = realMath.ceil}
`

func TestScoresThatReachLuaAsNumbers(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t)
	useEverything(t, env, func() redis.UniversalClient {
		client := env.Client()
		client.AddHook(redistest.OnScript(func(_ context.Context, cmd redis.Cmder) error {
			if args := cmd.Args(); cmd.Name() == "eval" {
				args[1] = fmt.Sprint(likeDragonfly, args[1])
			} else {
				args[1] = strings.Repeat("0", 40) // no script has this hash, so the source follows
			}
			return nil
		}))
		return client
	})
}
