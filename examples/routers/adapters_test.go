package main

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gorilla/mux"
	adapter "github.com/gwatts/gin-adapter"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/redisstore"
)

// These tests join the chain to a router in the other ways that programs do.

type wrapper = func(http.Handler) http.Handler

// An endpoint gives the text of a JSON answer. user is read from the router's pooled context, each time it is called.
type endpoint func(user func() string) (string, error)

// A mount serves an endpoint on every path, behind wrap.
type mount func(wrap wrapper, serve endpoint) http.Handler

func userOf(r *http.Request) string { return r.Header.Get("Authorization") }

func onGin(adapt func(wrapper) gin.HandlerFunc) mount {
	return func(wrap wrapper, serve endpoint) http.Handler {
		r := gin.New()
		r.Use(gin.Recovery(), func(c *gin.Context) { c.Set("user", userOf(c.Request)) }, adapt(wrap))
		r.Any("/:page", func(c *gin.Context) {
			if text, err := serve(func() string { return c.GetString("user") }); err != nil {
				c.JSON(500, err.Error())
			} else {
				c.JSON(200, text)
			}
		})
		return r
	}
}

func onEcho(adapt func(wrapper) echo.MiddlewareFunc) mount {
	return func(wrap wrapper, serve endpoint) http.Handler {
		e := echo.New()
		e.Logger.SetOutput(io.Discard)
		e.Use(middleware.Recover(), func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				c.Set("user", userOf(c.Request()))
				return next(c)
			}
		}, adapt(wrap))
		e.Any("/:page", func(c echo.Context) error {
			text, err := serve(func() string { return fmt.Sprint(c.Get("user")) })
			if err != nil {
				return err
			}
			return c.JSON(200, text)
		})
		return e
	}
}

func unwrapped(h http.Handler) http.Handler { return h }

func around(inside mount) mount {
	return func(wrap wrapper, serve endpoint) http.Handler { return wrap(inside(unwrapped, serve)) }
}

// bodyOnly is a gin adapter as they are often written: the status and the header go past the middleware.
func bodyOnly(wrap wrapper) gin.HandlerFunc {
	return func(c *gin.Context) {
		wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			client := c.Writer
			defer func() { c.Writer = client }()
			c.Writer, c.Request = bodyWriter{client, w}, r
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	}
}

type bodyWriter struct {
	gin.ResponseWriter
	body io.Writer
}

func (w bodyWriter) Write(p []byte) (int, error) { return w.body.Write(p) }

var mounts = map[string]mount{
	"forGin":                 onGin(forGin),
	"gin-adapter built once": onGin(adapter.Wrap),
	"gin-adapter built for each request": onGin(func(wrap wrapper) gin.HandlerFunc {
		return func(c *gin.Context) { adapter.Wrap(wrap)(c) }
	}),
	"gin with only the body adapted": onGin(bodyOnly),
	"around gin":                     around(onGin(forGin)),
	"forEcho":                        onEcho(forEcho),
	"echo.WrapMiddleware":            onEcho(echo.WrapMiddleware),
	"around echo":                    around(onEcho(forEcho)),
}

func underEachMount(t *testing.T, test func(*testing.T, mount)) {
	for name, m := range mounts {
		inBubble(t, name, func(t *testing.T) { test(t, m) })
	}
}

func cached(door *doorstep.Door) wrapper {
	return door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).Handler
}

func want(t *testing.T, res *doortest.Response, status int, body string) {
	t.Helper()
	if got := strings.TrimSpace(res.Body.String()); res.Code != status || got != body {
		t.Errorf("a %s got %d %s, want %d %s", res.Door.Outcome, res.Code, got, status, body)
	}
}

// fourUsers has each ask for their own page at once, again and again, and calls between before each round.
func fourUsers(t *testing.T, m mount, door *doorstep.Door, policy doorstep.Policy, between func()) {
	var version atomic.Int64
	h := m(door.Chain().For(doorstep.PerUser(userOf)).Cache(policy).Handler, func(user func() string) (string, error) {
		time.Sleep(10 * time.Millisecond) // in which a request that has ended gives its context to another
		return fmt.Sprint(user(), " ", version.Load()), nil
	})
	for round := range 4 {
		between()
		version.Store(int64(round))
		var wg sync.WaitGroup
		for _, user := range []string{"alice", "bob", "carol", "dave"} {
			wg.Go(func() {
				for i := range 4 {
					res := doortest.Get(t, h, "/me", "Authorization: "+user)
					if i == 3 {
						want(t, res, 200, fmt.Sprintf(`"%s %d"`, user, round))
					} else if body := res.Body.String(); res.Code != 200 || !strings.HasPrefix(body, `"`+user+" ") {
						t.Errorf("%s got %d %s as a %s", user, res.Code, body, res.Door.Outcome)
					}
					time.Sleep(7 * time.Millisecond)
				}
			})
		}
		wg.Wait()
	}
}

func TestFourUsersInAStaleWindowEachGetTheirOwn(t *testing.T) {
	underEachMount(t, func(t *testing.T, m mount) {
		policy := doorstep.Policy{TTL: time.Second, StaleWhileRevalidate: time.Hour}
		fourUsers(t, m, doortest.NewDoor(t, doorstep.Config{}), policy, func() { doortest.Pass(2 * time.Second) })
	})
}

// TimeoutHandler's goroutine hides gin from the chain.
func TestFourUsersBehindATimeOutEachGetTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := onGin(func(wrap wrapper) gin.HandlerFunc {
			return adapter.Wrap(func(h http.Handler) http.Handler { return http.TimeoutHandler(wrap(h), time.Minute, "") })
		})
		policy := doorstep.Policy{TTL: time.Second, StaleWhileRevalidate: time.Hour}
		fourUsers(t, m, doortest.NewDoor(t, doorstep.Config{}), policy, func() { doortest.Pass(2 * time.Second) })
	})
}

func TestFourUsersAfterFlushAllEachGetTheirOwn(t *testing.T) {
	underEachMount(t, func(t *testing.T, m mount) {
		redis := fakeredis.New(t)
		door := doortest.NewDoor(t, doorstep.Config{Shared: redisstore.New(redis.Client(), "shop"), Logger: slog.New(slog.DiscardHandler)})
		operator := redis.Client()
		fourUsers(t, m, door, doorstep.Policy{TTL: time.Hour}, func() {
			if err := operator.FlushAll(t.Context()).Err(); err != nil {
				t.Fatal(err)
			}
			doortest.Pass(6 * time.Second)
		})
	})
}

// failOnce returns an endpoint whose first call fails, and the count of its successes.
func failOnce(fail func() error) (endpoint, *atomic.Int64) {
	var failed atomic.Bool
	successes := new(atomic.Int64)
	return func(func() string) (string, error) {
		if !failed.Swap(true) {
			return "", fail()
		}
		successes.Add(1)
		return "done", nil
	}, successes
}

var failures = map[string]func() error{
	"an error": func() error { return errDown },
	"a panic":  func() error { panic(errDown) },
}

func TestAFailedReadIsA500AndThenTheBody(t *testing.T) {
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			underEachMount(t, func(t *testing.T, m mount) {
				serve, _ := failOnce(fail)
				h := m(cached(doortest.NewDoor(t, doorstep.Config{})), serve)
				if res := doortest.Get(t, h, "/page"); res.Code != 500 {
					t.Errorf("the failure left as %d %s", res.Code, res.Body)
				}
				want(t, doortest.Get(t, h, "/page"), 200, `"done"`)
				want(t, doortest.Get(t, h, "/page"), 200, `"done"`)
			})
		})
	}
}

func TestAFailedWriteIsA500AndItsRetryIsSaved(t *testing.T) {
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			underEachMount(t, func(t *testing.T, m mount) {
				door := doortest.NewDoor(t, doorstep.Config{})
				unchanged := door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state"}})
				serve, saves := failOnce(fail)
				h := m(func(h http.Handler) http.Handler { return unchanged.Handler(door.Chain().Handler(h)) }, serve)
				send := func() *doortest.Response {
					return doortest.Do(t, h, doortest.Request("POST /telemetry", `{"device":"d1","state":"on"}`))
				}
				if res := send(); res.Code != 500 {
					t.Errorf("the failure left as %d %s", res.Code, res.Body)
				}
				want(t, send(), 200, `"done"`)
				if send(); saves.Load() != 1 {
					t.Errorf("%d saves, want 1", saves.Load())
				}
			})
		})
	}
}

func TestJSONKeepsItsContentType(t *testing.T) {
	underEachMount(t, func(t *testing.T, m mount) {
		h := m(cached(doortest.NewDoor(t, doorstep.Config{})), func(func() string) (string, error) { return "<html>", nil })
		for _, line := range []string{"GET /page", "GET /page", "PUT /page"} {
			res := doortest.Do(t, h, doortest.Request(line, ""))
			if got := res.Result().Header.Get("Content-Type"); !strings.HasPrefix(got, "application/json") {
				t.Errorf("%s, a %s, has the type %q", line, res.Door.Outcome, got)
			}
		}
	})
}

func TestAroundARouterBucketsNeedConfigRoute(t *testing.T) {
	ok := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204) })
	g, e, m := gin.New(), echo.New(), mux.NewRouter()
	g.GET("/products/:id", gin.WrapH(ok))
	g.GET("/healthz", gin.WrapH(ok))
	e.GET("/products/:id", echo.WrapHandler(ok))
	e.GET("/healthz", echo.WrapHandler(ok))
	m.Handle("/products/{id}", ok)
	m.Handle("/healthz", ok)

	// The functions are those of docs/routers.md.
	for name, c := range map[string]struct {
		router http.Handler
		route  func(*http.Request) string
	}{
		"gin": {g, func(r *http.Request) string {
			if strings.HasPrefix(r.URL.Path, "/products/") {
				return "/products/*"
			}
			return "/*"
		}},
		"echo": {e, func(r *http.Request) string {
			c := e.NewContext(r, nil)
			e.Router().Find(r.Method, echo.GetPath(r), c)
			return c.Path()
		}},
		"gorilla": {m, func(r *http.Request) (pattern string) {
			if match := new(mux.RouteMatch); m.Match(r, match) && match.Route != nil {
				pattern, _ = match.Route.GetPathTemplate()
			}
			return pattern
		}},
	} {
		inBubble(t, name, func(t *testing.T) {
			try := func(route func(*http.Request) string) (healthz, warnings int) {
				var log bytes.Buffer
				door := doortest.NewDoor(t, doorstep.Config{Route: route, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				h := door.Chain().Limit(doorstep.Rate{PerSecond: 2}).Handler(c.router)
				for id, status := range []int{204, 204, 429, 429} {
					if got := doortest.Get(t, h, fmt.Sprint("/products/", id)).Code; got != status {
						t.Errorf("product %d got %d", id, got)
					}
				}
				return doortest.Get(t, h, "/healthz").Code, strings.Count(log.String(), "Config.Route")
			}
			if healthz, warnings := try(c.route); healthz != 204 || warnings != 0 {
				t.Errorf("with Config.Route, /healthz got %d and there were %d warnings", healthz, warnings)
			}
			if healthz, warnings := try(nil); healthz != 429 || warnings != 1 {
				t.Errorf("without it, /healthz got %d and there were %d warnings", healthz, warnings)
			}
		})
	}
}

func TestAHandlerForHEADDoesNotAnswerGET(t *testing.T) {
	exists := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204) })
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") })
	for name, build := range map[string]func(wrapper) http.Handler{
		"gin": func(wrap wrapper) http.Handler {
			r := gin.New()
			r.HEAD("/page", forGin(wrap), gin.WrapH(exists))
			r.GET("/page", forGin(wrap), gin.WrapH(page))
			return r
		},
		"echo": func(wrap wrapper) http.Handler {
			e := echo.New()
			e.HEAD("/page", echo.WrapHandler(exists), forEcho(wrap))
			e.GET("/page", echo.WrapHandler(page), forEcho(wrap))
			return e
		},
		"gorilla": func(wrap wrapper) http.Handler {
			r := mux.NewRouter()
			r.Handle("/page", wrap(exists)).Methods("HEAD")
			r.Handle("/page", wrap(page)).Methods("GET")
			return r
		},
		"a router of the program's own": func(wrap wrapper) http.Handler {
			byMethod := map[string]http.Handler{"HEAD": wrap(exists), "GET": wrap(page)}
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { byMethod[r.Method].ServeHTTP(w, r) })
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			h := build(cached(doortest.NewDoor(t, doorstep.Config{})))
			want(t, doortest.Do(t, h, doortest.Request("HEAD /page", "")), 204, "")
			want(t, doortest.Get(t, h, "/page"), 200, "the page")
		})
	}
}

func TestFirstRequestsThatAreWrappedAtOnceShareOneRun(t *testing.T) {
	for _, name := range []string{"forGin", "forEcho", "echo.WrapMiddleware"} {
		inBubble(t, name, func(t *testing.T) {
			chain := cached(doortest.NewDoor(t, doorstep.Config{}))
			h := mounts[name](func(next http.Handler) http.Handler {
				defer time.Sleep(time.Millisecond) // so that each has its layers before any is served
				return chain(next)
			}, func(func() string) (string, error) { return "page", nil })
			if runs := doortest.Overlap(t, 5, doortest.Request("GET /page", ""), h).HandlerRuns(); runs != 1 {
				t.Errorf("the handler ran %d times", runs)
			}
		})
	}
}
