package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	gin.DefaultErrorWriter = io.Discard
	m.Run()
}

// inBubble runs a subtest on a clock of its own.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

var errDown = errors.New("the database is down")

// A served shop is one router's real routes, on a store that can fail.
type served struct {
	http.Handler
	*shelf
	router string
	down   atomic.Bool
}

func (s *served) load(id string) (product, error) {
	time.Sleep(time.Millisecond)
	if s.down.Load() {
		return product{}, errDown
	}
	return s.shelf.load(id)
}

func underEachRouter(t *testing.T, test func(*testing.T, *served)) {
	for name, router := range routers {
		inBubble(t, name, func(t *testing.T) {
			s := &served{shelf: newShelf(), router: name}
			s.Handler = router.routes(newShop(doortest.NewDoor(t, router.config), s))
			test(t, s)
		})
	}
}

func TestOverlappingReadsAreOneRun(t *testing.T) {
	underEachRouter(t, func(t *testing.T, s *served) {
		got := doortest.Overlap(t, 50, doortest.Request("GET /products/1", ""), s)
		if got.HandlerRuns() != 1 || got.Count(200) != 50 {
			t.Errorf("%d runs answered %d requests", got.HandlerRuns(), got.Count(200))
		}
		for _, res := range append(got, doortest.Get(t, s, "/products/1").Want(200, doorstep.Hit)) {
			body, kind := strings.TrimSpace(res.Body.String()), res.Result().Header.Get("Content-Type")
			if body != `{"name":"Teapot"}` || !strings.HasPrefix(kind, "application/json") {
				t.Fatalf("a %s got %s as %q", res.Door.Outcome, body, kind)
			}
		}
	})
}

func TestAStaleAnswerIsGivenWhileItIsRefreshed(t *testing.T) {
	underEachRouter(t, func(t *testing.T, s *served) {
		doortest.Get(t, s, "/products/1").Want(200, doorstep.Miss)
		s.products["1"] = product{"Kettle"}
		doortest.Pass(50 * time.Second)

		got := doortest.Overlap(t, 10, doortest.Request("GET /products/1", ""), s)
		for _, res := range got {
			if res.Door.HandlerRan {
				res.Want(200, doorstep.Miss).WantBody("Kettle")
			} else {
				res.Want(200, doorstep.Stale).WantBody("Teapot")
			}
		}
		if want := map[string]int{"gin": 1, "echo": 1, "gorilla": 0}[s.router]; got.HandlerRuns() != want {
			t.Errorf("%d requests waited for the refresh, want %d", got.HandlerRuns(), want)
		}
		doortest.Pass(time.Second)
		doortest.Get(t, s, "/products/1").Want(200, doorstep.Hit).WantBody("Kettle")
	})
}

func TestAnErrorIsCoveredByAStaleAnswerAndNotStored(t *testing.T) {
	underEachRouter(t, func(t *testing.T, s *served) {
		doortest.Get(t, s, "/products/1").Want(200, doorstep.Miss)
		s.down.Store(true)
		doortest.Pass(2 * time.Minute)
		if got := doortest.Get(t, s, "/products/1").Want(200, doorstep.Stale).Body.String(); strings.TrimSpace(got) != `{"name":"Teapot"}` {
			t.Errorf("the stale answer is %s", got)
		}
		doortest.Get(t, s, "/products/2").Want(500, doorstep.Miss)
		s.down.Store(false)
		doortest.Get(t, s, "/products/2").Want(200, doorstep.Miss).WantBody("Cup")

		doortest.Get(t, s, "/products/3").Want(404, doorstep.Miss)
		doortest.Get(t, s, "/products/3").Want(404, doorstep.Hit)
	})
}

func TestAWriteInvalidatesItsTag(t *testing.T) {
	underEachRouter(t, func(t *testing.T, s *served) {
		rename := func(form string) *doortest.Response {
			return doortest.Do(t, s, doortest.Request("POST /products/1/rename", form, "Content-Type: application/x-www-form-urlencoded"))
		}
		doortest.Get(t, s, "/products/1").Want(200, doorstep.Miss)
		doortest.Get(t, s, "/products/2").Want(200, doorstep.Miss)
		rename("").Want(400, doorstep.Bypass)
		doortest.Get(t, s, "/products/1").Want(200, doorstep.Hit)
		rename("name=Kettle").Want(204, doorstep.Bypass)
		doortest.Get(t, s, "/products/1").Want(200, doorstep.Miss).WantBody("Kettle")
		doortest.Get(t, s, "/products/2").Want(200, doorstep.Hit)
	})
}

func TestEachRouteHasItsBucket(t *testing.T) {
	underEachRouter(t, func(t *testing.T, s *served) {
		for id := range 30 {
			doortest.Get(t, s, fmt.Sprint("/products/", 100+id)).Want(404, doorstep.Miss)
		}
		if got := doortest.Get(t, s, "/products/1").Want(429, doorstep.Refused); strings.Contains(got.Body.String(), "Teapot") {
			t.Error("the handler ran after the refusal")
		}
		if got := doortest.Get(t, s, "/healthz").Want(204, doorstep.Bypass).Door.Route; got != "/healthz" {
			t.Errorf("the route is %q", got)
		}
	})
}
