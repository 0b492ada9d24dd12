package redisstore_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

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
