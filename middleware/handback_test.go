package middleware_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A time-out hands a request back to outer middleware, which may change it while its run goes on.

// outliveTimeout has a leader time out after 1 s, while a follower keeps its run alive.
func outliveTimeout(h http.Handler, target string, headers ...string) {
	leader := kit.StartGet(h, target, headers...)
	kit.Pass(900 * time.Millisecond)
	follower := kit.StartGet(h, target, headers...)
	leader.Wait()
	follower.Wait()
	kit.Pass(5 * time.Second)
}

func TestAHeaderRedactedAfterATimeoutChangesNoVariant(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			tenant := r.Header.Get("X-Tenant")
			if run == 1 {
				time.Sleep(1500 * time.Millisecond)
			}
			kit.Add(w.Header(), "Cache-Control: max-age=60", "Vary: X-Tenant")
			kit.Say(w, "for:"+tenant)
		})
		inner := http.TimeoutHandler(kit.Public(door, doorstep.Policy{}).Handler(origin), time.Second, "")
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			inner.ServeHTTP(w, r)
			r.Header["X-Tenant"][0] = "redacted" // as a logger might
		})
		outliveTimeout(h, "/p", "X-Tenant: acme")
		kit.Get(h, "/p", "X-Tenant: redacted").Want(t, 200, "for:redacted")
	})
}

func TestAPathRestoredAfterATimeoutChangesNoTag(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		var version atomic.Int64
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			if r.Method == http.MethodPut {
				version.Add(1)
				return
			}
			if run == 1 {
				time.Sleep(1500 * time.Millisecond)
			}
			kit.Say(w, "v", int(version.Load()))
		})
		inner := http.TimeoutHandler(kit.Public(door, kit.Minute).Handler(origin), time.Second, "")
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			path := r.URL.Path
			r.URL.Path = strings.TrimPrefix(path, "/v1")
			defer func() { r.URL.Path = path }()
			inner.ServeHTTP(w, r)
		})
		outliveTimeout(h, "/v1/p")
		kit.Do(h, kit.Request(http.MethodPut, "/p"))
		kit.Get(h, "/v1/p").Want(t, 200, "v1")
	})
}

// The leader waits for another node's lease, and times out.
func TestARunThatBeginsAfterItsTimeoutSeesWhatWasKeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis := doortest.NewRedis(t)
		a, b := redis.NewDoor(doorstep.Config{}), redis.NewDoor(doorstep.Config{})
		failing := kit.Public(a, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(1300 * time.Millisecond)
			w.WriteHeader(http.StatusInternalServerError)
		}))
		inner := http.TimeoutHandler(kit.Public(b, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			kit.Say(w, "for:"+r.Header.Get("X-Tenant"))
		})), time.Second, "")
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			inner.ServeHTTP(w, r)
			r.Header.Del("X-Tenant")
		})
		first := kit.StartGet(failing, "/p", "X-Tenant: acme")
		outliveTimeout(h, "/p", "X-Tenant: acme")
		first.Wait()
		kit.Get(h, "/p", "X-Tenant: acme").Want(t, 200, "for:acme")
	})
}
