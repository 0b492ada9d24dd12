package main

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	oldchi "github.com/go-chi/chi"
	"github.com/gorilla/mux"
	adapter "github.com/gwatts/gin-adapter"
	"github.com/labstack/echo/v4"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/middleware"
)

const office, outsider = "203.0.113.5", "198.51.100.9"

// A guarded router serves its id at /jobs/{id} to the office alone, and nothing but a 200 for the id "quiet".
type guarded func(wrapper) http.Handler

func answer(id string) string { return map[bool]string{false: id}[id == "quiet"] }

func guardedGin(adapt func(wrapper) gin.HandlerFunc) guarded {
	return func(wrap wrapper) http.Handler {
		r := gin.New()
		r.GET("/jobs/:id", func(c *gin.Context) { c.Set("outer", true) }, adapt(wrap), func(c *gin.Context) {
			if c.ClientIP() != office || c.GetBool("refused") || !c.GetBool("outer") {
				c.Set("refused", true)
				c.AbortWithStatusJSON(403, "no")
			}
		}, func(c *gin.Context) {
			if text := answer(c.Param("id")); text != "" {
				c.String(200, text)
			}
		})
		return r
	}
}

func guardedHandler(id func(*http.Request) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Forwarded-For") != office {
			w.WriteHeader(403)
			return
		}
		fmt.Fprint(w, answer(id(r)))
	}
}

func TestAnAllowListInsideTheChainStillWorks(t *testing.T) {
	for name, router := range map[string]guarded{
		"gin": guardedGin(forGin),
		"echo": func(wrap wrapper) http.Handler {
			e := echo.New()
			e.GET("/jobs/:id", func(c echo.Context) error {
				if c.Request().Header.Get("X-Forwarded-For") != office {
					return echo.ErrForbidden
				}
				return c.String(200, answer(c.Param("id")))
			}, forEcho(wrap))
			return e
		},
		"gorilla": func(wrap wrapper) http.Handler {
			r := mux.NewRouter()
			r.Use(wrap)
			r.Handle("/jobs/{id}", guardedHandler(func(r *http.Request) string { return mux.Vars(r)["id"] }))
			return r
		},
		"chi v4": func(wrap wrapper) http.Handler {
			r := oldchi.NewRouter()
			r.Use(wrap)
			r.Route("/jobs", func(r oldchi.Router) {
				r.Get("/{id}", guardedHandler(func(r *http.Request) string { return oldchi.URLParam(r, "id") }))
			})
			return r
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			h := router(cached(doortest.NewDoor(t, doorstep.Config{})))
			for _, id := range []string{"7", "7", "quiet"} {
				want(t, doortest.Get(t, h, "/jobs/"+id, "X-Forwarded-For: "+office), 200, answer(id))
				doortest.Get(t, h, "/jobs/"+id, "X-Forwarded-For: "+outsider).Want(403, doorstep.Miss)
			}
		})
	}
}

func TestAnAdapterThatCannotRunAgainKeepsTheRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guardedGin(adapter.Wrap)(cached(doortest.NewDoor(t, doorstep.Config{})))
		want(t, doortest.Get(t, h, "/jobs/7", "X-Forwarded-For: "+outsider), 403, `"no"`)
		want(t, doortest.Get(t, h, "/jobs/7", "X-Forwarded-For: "+office), 200, "7")
	})
}

// chi before v5 gives a request's parameters to the next request as soon as it has ended.
func TestUnderChiV4EachAnswerIsForItsOwnParameter(t *testing.T) {
	page := func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Millisecond)
		fmt.Fprint(w, oldchi.URLParam(r, "id"))
	}
	for name, place := range map[string]func(oldchi.Router, wrapper){
		"With": func(r oldchi.Router, wrap wrapper) { r.With(wrap).Get("/accounts/{id}", page) },
		"Use":  func(r oldchi.Router, wrap wrapper) { r.Use(wrap); r.Get("/accounts/{id}", page) },
	} {
		inBubble(t, name, func(t *testing.T) {
			r, policy := oldchi.NewRouter(), doorstep.Policy{TTL: 10 * time.Millisecond, StaleWhileRevalidate: time.Hour}
			place(r, doortest.NewDoor(t, doorstep.Config{}).Chain().For(doorstep.Public).Cache(policy).Handler)
			var wg sync.WaitGroup
			for id := range 8 {
				wg.Go(func() {
					for range 10 {
						for _, outcome := range []doorstep.Outcome{doorstep.Miss, doorstep.Hit} {
							want(t, doortest.Get(t, r, fmt.Sprint("/accounts/", id)).Want(200, outcome), 200, fmt.Sprint(id))
						}
						time.Sleep(policy.TTL)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestCacheAndCoalesceUnderAnAdapterThatCannotRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, r := doortest.NewDoor(t, doorstep.Config{}).Node(), gin.New()
		r.GET("/",
			adapter.Wrap(middleware.Cache(node, doorstep.Public, doorstep.Policy{TTL: time.Minute})),
			adapter.Wrap(middleware.Coalesce(node, doorstep.Public, doorstep.Flight{})),
			func(c *gin.Context) { c.String(http.StatusOK, "page") })
		for range 2 {
			want(t, doortest.Get(t, r, "/"), 200, "page")
		}
	})
}
