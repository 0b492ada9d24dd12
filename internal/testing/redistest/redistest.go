// Package redistest runs one test against both a Redis in memory and real
// servers, which it starts on loopback if redis-server is on PATH.
package redistest

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
)

// RequireVariable names the environment variable that turns a skip for want of a server into a failure.
const RequireVariable = "DOORSTEP_REQUIRE_SERVERS"

// A Server is a Redis that can be made to fail, as [fakeredis.Server] describes.
type Server interface {
	Client() redis.UniversalClient
	Freeze()
	Kill()
	Save()
	Mend()
}

// An Env is a test's Redis.
type Env struct {
	Server
	// Real reports a real server, on the real clock.
	Real bool
	// Addr is the real server that faults hit, and Seeds is what a client is first given.
	Addr  string
	Seeds []string
	// Timeout is for Store.Timeout. On the real clock it is so long that a busy
	// machine does not pass for an outage. In a bubble it is zero, the default.
	Timeout time.Duration
	tb      testing.TB
}

// Impatient returns e with a Timeout for tests that have to wait it out.
func (e Env) Impatient() Env {
	e.Timeout = min(e.Timeout, time.Second)
	return e
}

// Main runs a package's tests, many at once unless -parallel says otherwise.
// Those on real servers mostly wait, and Go's default is one for each core.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "24"); err != nil { // the command line is parsed later
		panic(err)
	}
	debug.SetGCPercent(400) // miniredis makes a Lua interpreter for every script
	m.Run()
}

// Fake runs test in a bubble, against a Redis in memory.
func Fake(t *testing.T, test func(*testing.T, Env)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, Env{Server: fakeredis.New(t), tb: t}) })
}

// Each runs test against a Redis in memory and against one real server. The
// latter is a parallel subtest, so it begins when the calling test has returned.
func Each(t *testing.T, test func(*testing.T, Env)) {
	t.Run("miniredis", func(t *testing.T) { Fake(t, test) })
	t.Run("redis-server", func(t *testing.T) {
		t.Parallel()
		test(t, Single(t))
	})
}

// Within fails the test unless ok comes to hold within d. On the real clock it
// waits far longer, since a busy machine must not fail a test.
func (e Env) Within(d time.Duration, what string, ok func() bool) {
	e.tb.Helper()
	if e.Real {
		d += 30 * time.Second
	}
	for deadline := time.Now().Add(d); !ok(); time.Sleep(10 * time.Millisecond) {
		if !time.Now().Before(deadline) {
			e.tb.Fatalf("not within %v: %s", d, what)
		}
	}
}

type deployment struct {
	tb      testing.TB
	victim  *Process // the one that faults hit
	seeds   []string
	connect func() redis.UniversalClient
}

func (d deployment) env() Env {
	return Env{Server: d, Real: true, Addr: d.victim.Addr.String(), Seeds: d.seeds, Timeout: 20 * time.Second, tb: d.tb}
}

func (d deployment) Client() redis.UniversalClient {
	client := d.connect()
	d.tb.Cleanup(func() { _ = client.Close() })
	return client
}

func (d deployment) Freeze() { check(d.tb, d.victim.Freeze()) }
func (d deployment) Kill()   { d.victim.Kill() }
func (d deployment) Mend()   { check(d.tb, d.victim.Mend()) }
func (d deployment) Save()   { do(d.tb, d.victim, "SAVE") }

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func do(tb testing.TB, p *Process, command string) string {
	tb.Helper()
	reply, err := p.Do(command)
	check(tb, err)
	return reply
}

// Lacks skips a test for want of what err names, or fails it under [RequireVariable].
func Lacks(tb testing.TB, err error) {
	tb.Helper()
	if os.Getenv(RequireVariable) != "" {
		tb.Fatal(err)
	}
	tb.Skip(err)
}

func start(tb testing.TB, config ...string) *Process {
	tb.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil {
		Lacks(tb, err)
	}
	p, err := Start(tb.TempDir(), config...)
	check(tb, err)
	tb.Cleanup(p.Kill)
	return p
}

// Single starts one server, with the given lines of configuration.
func Single(tb testing.TB, config ...string) Env {
	p := start(tb, config...)
	addr := p.Addr.String()
	return deployment{tb, p, []string{addr}, func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) }}.env()
}

// Sentinel starts a master, a replica and a Sentinel. Kill causes a failover.
func Sentinel(tb testing.TB) Env {
	master := start(tb, "repl-diskless-sync-delay 0")
	replica := start(tb, fmt.Sprint("replicaof 127.0.0.1 ", master.Addr.Port))
	env := Env{Real: true, tb: tb}
	env.Within(0, "the replica is in sync", func() bool { return strings.Contains(do(tb, replica, "INFO"), "master_link_status:up") })
	sentinel := start(tb, fmt.Sprint("sentinel monitor mymaster 127.0.0.1 ", master.Addr.Port, " 1"),
		"sentinel down-after-milliseconds mymaster 1000", "sentinel failover-timeout mymaster 3000")
	env.Within(0, "the Sentinel knows the replica", func() bool {
		return strings.Contains(do(tb, sentinel, "SENTINEL REPLICAS mymaster"), "master-link-status:ok")
	})
	return deployment{tb, master, []string{sentinel.Addr.String()}, func() redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "mymaster", SentinelAddrs: []string{sentinel.Addr.String()}})
	}}.env()
}

// VictimSlots is the last of the slots of the master that faults hit.
const VictimSlots = 5460

// Cluster starts three masters.
func Cluster(tb testing.TB) Env { return cluster(tb, 3) }

// ClusterWithReplica gives the master that faults hit a replica, so that Kill causes a failover.
func ClusterWithReplica(tb testing.TB) Env { return cluster(tb, 4) }

func cluster(tb testing.TB, size int) Env {
	slots := []string{fmt.Sprint("0 ", VictimSlots), fmt.Sprint(VictimSlots+1, " 10922"), "10923 16383"}
	var servers []*Process
	var addrs []string
	for i := range size {
		bus, err := child.FreeAddr()
		check(tb, err)
		p := start(tb, "cluster-enabled yes", fmt.Sprint("cluster-port ", bus.Port), "cluster-announce-ip 127.0.0.1", "enable-debug-command local",
			"cluster-node-timeout 2000", "cluster-replica-validity-factor 0", "repl-diskless-sync-delay 0", "repl-ping-replica-period 1")
		if i < len(slots) {
			do(tb, p, "CLUSTER ADDSLOTSRANGE "+slots[i])
		}
		for _, other := range servers {
			do(tb, other, fmt.Sprint("CLUSTER MEET 127.0.0.1 ", p.Addr.Port, " ", bus.Port))
		}
		servers, addrs = append(servers, p), append(addrs, p.Addr.String())
	}
	env := deployment{tb, servers[0], addrs, func() redis.UniversalClient { return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}) }}.env()
	await := func(p *Process, command, text string) {
		env.Within(0, command+" says "+text, func() bool { return strings.Contains(do(tb, p, command), text) })
	}
	for _, p := range servers {
		await(p, "CLUSTER INFO", "cluster_state:ok")
	}
	for _, replica := range servers[len(slots):] {
		do(tb, replica, "CLUSTER REPLICATE "+do(tb, servers[0], "CLUSTER MYID"))
		await(replica, "INFO", "master_link_status:up")
		for _, p := range servers {
			await(p, "CLUSTER NODES", "slave")
		}
	}
	return env
}
