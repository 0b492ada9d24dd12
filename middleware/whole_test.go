package middleware_test

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

type secretKey struct{}

// withSecret makes a secret for each request, shows it as show says, and puts it into the context.
func withSecret(next http.Handler, show func(w http.ResponseWriter, secret string) http.ResponseWriter) http.Handler {
	var n atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		secret := fmt.Sprintf("Zm9v+YmFyYmF6%dcXV4/=", n.Add(1))
		next.ServeHTTP(show(w, secret), r.WithContext(context.WithValue(r.Context(), secretKey{}, secret)))
	})
}

func inHeader(format string) func(http.ResponseWriter, string) http.ResponseWriter {
	return func(w http.ResponseWriter, secret string) http.ResponseWriter {
		kit.Add(w.Header(), fmt.Sprintf(format, secret))
		return w
	}
}

// A lateCookie sets its cookie as the header leaves, as session middleware does.
type lateCookie struct {
	http.ResponseWriter
	secret string
}

func (w lateCookie) WriteHeader(status int) {
	w.Header().Set("Set-Cookie", "session="+w.secret)
	w.ResponseWriter.WriteHeader(status)
}

func TestWhatOuterMiddlewareMadeReachesNobodyElse(t *testing.T) {
	for name, show := range map[string]func(http.ResponseWriter, string) http.ResponseWriter{
		"cookie":      inHeader("Set-Cookie: _csrf=masked%.0s"),
		"nonce":       inHeader("Content-Security-Policy: default-src 'self'; script-src 'nonce-%s'"),
		"request ID":  inHeader("X-Request-Id: %s"),
		"token":       inHeader("X-Csrf-Token: %s"),
		"late cookie": func(w http.ResponseWriter, secret string) http.ResponseWriter { return lateCookie{w, secret} },
	} {
		for form, inner := range map[string]func(http.Handler) http.Handler{
			"plain": func(h http.Handler) http.Handler { return h }, "compressed": chimw.Compress(5),
		} {
			for _, flushed := range []bool{false, true} {
				bothWays(t, fmt.Sprint(name, form, flushed), func(t *testing.T, door *doorstep.Door, serve pair) {
					page := func(secret string) string { return strings.ReplaceAll(html.EscapeString(secret), "+", "&#43;") }
					h := withSecret(kit.Public(door, kit.Minute).Handler(inner(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						w.Header().Set("Content-Type", "text/html")
						if kit.Say(w, page(r.Context().Value(secretKey{}).(string))); flushed {
							_ = http.NewResponseController(w).Flush()
						}
						time.Sleep(time.Second)
					}))), show)
					_, b := serve(h, get("/", "Accept-Encoding: gzip"), get("/", "Accept-Encoding: gzip"))
					if got := content(t, b); got != page("Zm9v+YmFyYmF62cXV4/=") {
						t.Errorf("the second visitor got %q", got)
					}
				})
			}
		}
	}
}

func TestOuterValuesThatAreNoSecretCostNoRun(t *testing.T) {
	bothWays(t, "", func(t *testing.T, door *doorstep.Door, serve pair) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
			time.Sleep(time.Second)
			kit.Say(w, "built from 1f3a9c2e77 for cdn.example1234.com")
		})
		h := around(kit.Public(door, kit.Minute).Handler(origin), func(w http.ResponseWriter, _ *http.Request) { kit.Add(w.Header(), "X-Version: 1f3a9c2e77") })
		for _, format := range []string{"X-Request-Id: %s", "Content-Security-Policy: script-src cdn.example1234.com 'nonce-%s'", "Set-Cookie: AWSALB=%s"} {
			h = withSecret(h, inHeader(format))
		}
		_, b := serve(h, get("/"), get("/"))
		b.WantStatus(t, 200, "Vary:")
		origin.WantRuns(t, 1)
	})
}

func TestJSONThatStopsShortIsNotShared(t *testing.T) {
	const whole = `{"items":[{"name":"a \"}]\" \\"},{"b":{}}],"n":[1]}`
	for _, contentType := range []string{"application/json", "Application/Problem+JSON; charset=utf-8", ""} {
		for end := range len(whole) {
			if end == 0 && contentType == "" {
				continue // an empty body of no type is a response
			}
			bothWays(t, fmt.Sprint(contentType, end), func(t *testing.T, door *doorstep.Door, serve pair) {
				origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
					if time.Sleep(time.Second); contentType != "" {
						w.Header().Set("Content-Type", contentType)
					}
					kit.Say(w, map[bool]string{true: whole[:end], false: whole}[run == 1])
				})
				h := kit.Public(door, kit.Minute).Handler(origin)
				_, b := serve(h, get("/"), get("/"))
				b.Want(t, 200, whole)
				kit.Get(h, "/").Want(t, 200, whole, "Cache-Status: doorstep; hit")
			})
		}
	}
	kit.Bubble(t, "a wrapped router that logs and recovers", func(t *testing.T, door *doorstep.Door) {
		r := chi.NewRouter()
		r.Use(chimw.RequestLogger(quiet{}), chimw.Recoverer)
		r.Handle("/", kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if kit.Say(w, `{"a":`); run == 1 {
				panic("boom")
			}
			kit.Say(w, "1}")
		}))
		h := kit.Public(door, kit.Minute).Handler(r)
		kit.Get(h, "/")
		kit.Get(h, "/").Want(t, 200, `{"a":1}`)
	})
}

func (q quiet) NewLogEntry(*http.Request) chimw.LogEntry { return q }

func TestAnErrorIsKeptFiveSecondsAtMost(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if w.Header().Set("Cache-Control", "max-age=3600, stale-while-revalidate=60"); run == 1 {
				panic("boom")
			}
			kit.Say(w, "good")
		})
		recovering := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if recover() != nil {
					http.Error(w, "sorry", http.StatusInternalServerError)
				}
			}()
			origin.ServeHTTP(w, r)
		})
		h := kit.Public(door, kit.Minute).Handler(http.TimeoutHandler(recovering, time.Second, ""))
		kit.Get(h, "/").WantStatus(t, 500)
		kit.Pass(5 * time.Second)
		kit.Get(h, "/").Want(t, 200, "good")
	})
}

func TestAfterSilenceTheCallerCanStillAnswer(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		var kept http.ResponseWriter
		h := kit.Public(door, kit.Minute).Ceiling(1).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if kept = w; run > 1 {
				kit.Say(w, "good")
			}
		}))
		w := httptest.NewRecorder()
		h.ServeHTTP(w, get("/"))
		http.Error(kept, "the handler's error", http.StatusTeapot)
		kit.Reply{ResponseRecorder: w}.Want(t, 418, "the handler's error\n", "X-Content-Type-Options: nosniff")
		kit.Get(h, "/").Want(t, 200, "good")
	})
}

func TestAHandlerThatIsWrappedForOneRequestEndsWithIt(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain, origin := kit.Public(door, lenient), kit.Numbered(time.Second)
		adapter := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var ended atomic.Bool
			defer ended.Store(true)
			chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if origin.ServeHTTP(w, r); ended.Load() {
					t.Error("the handler ran after its request had ended")
				}
			})).ServeHTTP(w, r)
		})
		kit.Get(adapter, "/")
		kit.Pass(time.Minute)
		refreshing := kit.StartGet(adapter, "/")
		kit.Get(adapter, "/").Want(t, 200, "v1")
		refreshing.Wait().Want(t, 200, "v2")
	})
}

func TestHeadsShareOneRun(t *testing.T) {
	content := func(w http.ResponseWriter, r *http.Request, _ int) {
		time.Sleep(time.Second)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	}
	headOnly := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { time.Sleep(time.Second); kit.Say(w, "not the page") })
	for name, c := range map[string]struct {
		route func(doorstep.Chain, http.Handler) http.Handler
		runs  int // of the page's handler, for the HEADs and a GET
	}{
		"plain": {func(c doorstep.Chain, h http.Handler) http.Handler { return c.Handler(h) }, 1},
		"chi with GetHead": {func(c doorstep.Chain, h http.Handler) http.Handler {
			r := chi.NewRouter()
			r.Use(chimw.GetHead)
			r.With(c.Handler).Get("/", h.ServeHTTP)
			return r
		}, 1},
		"chi, any method": {func(c doorstep.Chain, h http.Handler) http.Handler {
			r := chi.NewRouter()
			r.With(c.Handler).Handle("/", h)
			return r
		}, 2},
		"a route for HEAD": {func(c doorstep.Chain, h http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle("GET /", c.Handler(h))
			mux.Handle("HEAD /", c.Handler(headOnly))
			return mux
		}, 1},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			origin := kit.NewOrigin(content)
			h := c.route(kit.Public(door, kit.Minute).Ceiling(1), origin)
			for _, reply := range kit.Herd(400, func(int) kit.Reply { return kit.Do(h, kit.Request("HEAD", "/")) }) {
				if reply.Want(t, 200, ""); name != "a route for HEAD" {
					reply.WantStatus(t, 200, "Content-Length: 10")
				}
			}
			kit.Get(h, "/").Want(t, 200, "0123456789")
			origin.WantRuns(t, c.runs)
		})
	}
}

func TestAPopularVariantDisplacesARareOne(t *testing.T) {
	for _, policy := range []doorstep.Policy{{}, kit.Minute} {
		kit.Bubble(t, policy.TTL.String(), func(t *testing.T, door *doorstep.Door) {
			origin := echo("Accept-Language", "Vary: Accept-Language", "Cache-Control: max-age=3600")
			h := kit.Public(door, policy).Handler(origin)
			ask := func(language string) { kit.Get(h, "/", "Accept-Language: "+language).Want(t, 200, language) }
			for i := range 33 {
				ask(fmt.Sprint("x", i))
			}
			for i := range 400 {
				if ask("de"); i%4 == 3 {
					ask(fmt.Sprint("y", i))
				}
			}
			origin.WantRuns(t, 33+1+100)
		})
	}
}

func TestWhatAHandlerDeclares(t *testing.T) {
	cdn := doorstep.Policy{HeedCDN: true}
	for _, c := range []struct {
		policy     doorstep.Policy
		headers    string
		at59, at61 string
	}{
		{lenient, "Cache-Control: s-maxage=60, stale-while-revalidate", "v1", "v2"},
		{doorstep.Policy{}, "Cache-Control: s-maxage=60, stale-while-revalidate=9", "v1", "v1"},
		{lenient, "Cache-Control: s-maxage=60, stale-while-revalidate=9, must-revalidate", "v1", "v2"},
		{lenient, "Cache-Control: max-age=600|CDN-Cache-Control: No-Store", "v2", "v3"},
		{lenient, "CDN-Cache-Control: private", "v2", "v3"},
		{lenient, "Cache-Control: no-store|CDN-Cache-Control: max-age=600", "v2", "v3"},
		{cdn, "Cache-Control: no-store|CDN-Cache-Control: max-age=60", "v1", "v2"},
		{cdn, "Cache-Control: max-age=60|CDN-Cache-Control: max-age=\"600\"", "v1", "v2"},
		{cdn, "Expires: Sat, 01 Jan 2001 00:00:00 GMT|CDN-Cache-Control: must-revalidate", "v2", "v3"},
	} {
		kit.Bubble(t, c.headers, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, c.policy).Handler(kit.Numbered(0, strings.Split(c.headers, "|")...))
			kit.Get(h, "/")
			kit.Pass(59 * time.Second)
			kit.Get(h, "/").Want(t, 200, c.at59)
			kit.Pass(2 * time.Second)
			kit.Get(h, "/").Want(t, 200, c.at61)
		})
	}
}

func TestARouteHasItsOwnMaxBody(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		for limit, runs := range map[int]int{0: 2, 8 << 20: 1} {
			origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) { kit.Say(w, strings.Repeat("x", 2<<20)) })
			h := kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: limit}).Handler(origin)
			kit.Get(h, fmt.Sprint("/", limit))
			kit.Get(h, fmt.Sprint("/", limit))
			origin.WantRuns(t, runs)
		}
	})
}

func TestASecretFromOutsideABufferIsNotShared(t *testing.T) {
	type tokenKey struct{}
	timeout := func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Minute, "") }
	for between, buffer := range map[string]func(http.Handler) http.Handler{
		"a time-out": timeout, "two": func(h http.Handler) http.Handler { return timeout(timeout(h)) }, "ETag": doorstep.ETag,
	} {
		for where, show := range map[string]func(http.ResponseWriter, string) http.ResponseWriter{
			"a cookie": func(w http.ResponseWriter, token string) http.ResponseWriter {
				w.Header().Set("Set-Cookie", "csrf="+token)
				return w
			},
			"a nonce": func(w http.ResponseWriter, token string) http.ResponseWriter {
				w.Header().Set("Content-Security-Policy", "script-src 'nonce-"+token+"'")
				return w
			},
			"a late cookie": func(w http.ResponseWriter, token string) http.ResponseWriter {
				w.Header().Set("Vary", "Cookie")
				return lateCookie{w, token}
			},
			"nowhere": func(w http.ResponseWriter, _ string) http.ResponseWriter { return w },
		} {
			kit.Bubble(t, where+" outside "+between, func(t *testing.T, door *doorstep.Door) {
				h := buffer(kit.Public(door, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(time.Second)
					kit.Say(w, r.Context().Value(tokenKey{}).(string))
				})))
				for round := range 2 {
					kit.Herd(3, func(i int) kit.Reply {
						token := fmt.Sprint("t0ken", round, i, "0123")
						reply := kit.Get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
							h.ServeHTTP(show(w, token), r.WithContext(context.WithValue(r.Context(), tokenKey{}, token)))
						}), "/")
						reply.Want(t, 200, token)
						return reply
					})
				}
			})
		}
	}
}
