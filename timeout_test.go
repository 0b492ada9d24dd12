package doorstep_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

// docs/placement.md gives this as the reason to put http.TimeoutHandler outside.
func TestOnlyATimeoutHandlerOutsideKeepsTheCount(t *testing.T) {
	type wrapper = func(http.Handler) http.Handler
	timeOut := func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Second, "") }
	lock := func(door *doorstep.Door) wrapper {
		return door.Lock(doorstep.Lock{Key: func(*http.Request) string { return "card" }}).Handler
	}
	for name, oneAtATime := range map[string]func(*testing.T) wrapper{
		"Ceiling": func(t *testing.T) wrapper { return doortest.NewDoor(t, doorstep.Config{}).Chain().Ceiling(1).Handler },
		"Adapt": func(t *testing.T) wrapper {
			return doortest.NewDoor(t, doorstep.Config{}).Chain().Adapt(doorstep.Adaptive{Max: 1}).Handler
		},
		"Lock":            func(t *testing.T) wrapper { return lock(doortest.NewDoor(t, doorstep.Config{})) },
		"Lock in a fleet": func(t *testing.T) wrapper { return lock(doortest.NewRedis(t).NewDoor(doorstep.Config{})) },
	} {
		for side, want := range map[string]int64{"outside": 1, "inside": 3} {
			t.Run(fmt.Sprint(name, ", ", side), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var working atomic.Int64
					release := make(chan struct{})
					h := http.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
						working.Add(1)
						<-release // as a query does that is not given the context
					}))
					if guard := oneAtATime(t); side == "outside" {
						h = timeOut(guard(h))
					} else {
						h = guard(timeOut(h))
					}
					for range 3 {
						if res := doortest.Do(t, h, doortest.Request("POST /redeem", "")); res.Code != 503 {
							t.Errorf("got %d", res.Code)
						}
						doortest.Pass(15 * time.Second) // which is longer than a lock's TTL
					}
					if working.Load() != want {
						t.Errorf("%d handlers work at once, want %d", working.Load(), want)
					}
					close(release)
					doortest.Pass(time.Second)
				})
			})
		}
	}
}

func TestALeadersTimeOutIsNotItsFollowers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := doortest.NewDoor(t, doorstep.Config{}).Chain().For(doorstep.Public).Coalesce(doorstep.Flight{})
		h := http.TimeoutHandler(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(3 * time.Second)
			fmt.Fprint(w, "the context's error is ", r.Context().Err())
		})), 2*time.Second, "")
		leader := make(chan int)
		go func() { leader <- doortest.Get(t, h, "/").Code }()
		doortest.Pass(1500 * time.Millisecond)
		doortest.Get(t, h, "/").Want(200, doorstep.Follower).WantBody("<nil>")
		if status := <-leader; status != 503 {
			t.Errorf("the leader got %d", status)
		}
	})
}
