package redisstore_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

func TestASentinelFailover(t *testing.T) {
	t.Parallel()
	env := redistest.Sentinel(t)
	origin := newSource()
	nodes, h := fleet(t, env, cached, origin)
	origin.reaches(env, 0, h[:]...)
	env.Kill()
	origin.version.Add(1)
	_ = nodes[0].Invalidate(t.Context(), "t") // there is no master
	origin.reaches(env, 0, h[:]...)
	for _, n := range nodes {
		env.Within(0, "the node finds the new master", func() bool { return n.Invalidate(t.Context(), "other") == nil })
	}
	untagged := kit.Numbered(0) // with the tag, a herd across the end of SettleTime would rightly cost more
	for i, n := range nodes {
		h[i] = cached(n.Door).Handler(untagged)
	}
	kit.Herd(300, func(i int) kit.Reply { return kit.Get(h[i%3], "/cold") })
	untagged.WantRuns(t, 1)
}

func TestAClusterFailoverOfTheLogsMaster(t *testing.T) {
	t.Parallel()
	env := redistest.ClusterWithReplica(t).Impatient()
	namespace, client := "shop", env.Client()
	for client.ClusterKeySlot(t.Context(), namespace+":1:log").Val() > redistest.VictimSlots {
		namespace += "x"
	}
	origin, a, b := newSource(), join(t, env, namespace), join(t, env, namespace)
	h := cached(b.Door).Handler(origin)
	origin.reaches(env, 0, h)
	env.Kill()
	origin.version.Add(1)
	_ = a.Invalidate(t.Context(), "t") // there is no master
	origin.reaches(env, 0, h)          // sooner than the minute after which go-redis looks by itself
}

// A roaming client talks to whichever server it is pointed at.
type roaming struct {
	redis.UniversalClient
	at atomic.Pointer[redis.UniversalClient]
}

func (r *roaming) Process(ctx context.Context, cmd redis.Cmder) error {
	return (*r.at.Load()).Process(ctx, cmd)
}

func (r *roaming) Pipeline() redis.Pipeliner { return (*r.at.Load()).Pipeline() }

func TestANodeThatLingersOnTheOldMaster(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		oldMaster, newMaster := env.Client(), fakeredis.New(t).Client()
		origin := newSource()
		var clients [2]roaming
		var h [2]http.Handler
		var doors [2]*doorstep.Door
		for i := range clients {
			clients[i].UniversalClient = oldMaster
			clients[i].at.Store(&oldMaster)
			doors[i] = kit.Door(t, doorstep.Config{Shared: redisstore.New(&clients[i], "shop")})
			h[i] = cached(doors[i]).Handler(origin)
		}
		time.Sleep(time.Second)
		clients[1].at.Store(&newMaster)
		time.Sleep(time.Second)
		origin.reaches(env, 0, h[:]...)
		origin.version.Add(1)
		if err := doors[0].Invalidate(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(20*time.Second + time.Millisecond) // just after a poll, and in no tie with one
		clients[0].at.Store(&newMaster)
		origin.reaches(env, time.Second, h[:]...)
	})
}
