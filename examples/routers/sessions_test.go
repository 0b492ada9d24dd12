package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alexedwards/scs/v2"
	"github.com/alexedwards/scs/v2/memstore"
	"github.com/gorilla/csrf"
	"github.com/justinas/nosurf"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

// A visitor keeps the last cookie that it was given.
type visitor struct{ cookie string }

func (v *visitor) do(t *testing.T, h http.Handler, line string, headers ...string) *doortest.Response {
	if v.cookie != "" {
		headers = append(headers, "Cookie: "+v.cookie)
	}
	res := doortest.Do(t, h, doortest.Request(line, "", headers...))
	for _, cookie := range res.Result().Cookies() {
		v.cookie = cookie.Name + "=" + cookie.Value
	}
	return res
}

// eachCanPostItsToken has new visitors, and then the same ones, load a page that is a token and send that back.
func eachCanPostItsToken(t *testing.T, h http.Handler) {
	visit := func(v *visitor) {
		token := v.do(t, h, "GET https://shop.test/form").Body.String()
		if res := v.do(t, h, "POST https://shop.test/order", "X-CSRF-Token: "+token, "Origin: https://shop.test"); res.Code != 200 {
			t.Errorf("the token %q got %d", token, res.Code)
		}
	}
	visitors := make([]visitor, 6)
	for range 2 {
		var wg sync.WaitGroup
		for i := range 4 {
			wg.Go(func() { visit(&visitors[i]) })
		}
		wg.Wait()
		visit(&visitors[4])
		visit(&visitors[5])
	}
}

var csrfKey = []byte(strings.Repeat("k", 32))

var tokenPage = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Millisecond)
	fmt.Fprint(w, csrf.Token(r))
})

func TestEachVisitorGetsItsOwnTokenWithTheCookieHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := cached(doortest.NewDoor(t, doorstep.Config{SessionCookies: []string{"session"}}))
		eachCanPostItsToken(t, csrf.Protect(csrfKey)(chain(tokenPage)))
	})
}

var nosurfPage = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Millisecond)
	fmt.Fprint(w, nosurf.Token(r))
})

// scsPage keeps a token in the session. scs sets its cookie only as the header leaves.
func scsPage(sessions *scs.SessionManager) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Millisecond)
		if !sessions.Exists(r.Context(), "token") {
			sessions.Put(r.Context(), "token", rand.Text())
		}
		token := sessions.GetString(r.Context(), "token")
		if r.Method == "POST" && r.Header.Get("X-CSRF-Token") != token {
			w.WriteHeader(403)
		}
		fmt.Fprint(w, token)
	}
}

// hiding keeps from the chain all that middleware outside does to the response.
func hiding(h http.Handler) http.Handler {
	return http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
	}), time.Minute, "")
}

func TestEachVisitorAndEachDeviceGetsItsOwnToken(t *testing.T) {
	sessions := newSessions()
	for library, c := range map[string]struct {
		protect wrapper
		page    http.Handler
	}{
		"gorilla/csrf": {csrf.Protect(csrfKey), tokenPage}, "nosurf": {nosurf.NewPure, nosurfPage}, "scs": {sessions.LoadAndSave, scsPage(sessions)},
	} {
		for name, audience := range map[string]doorstep.Audience{
			"Public": doorstep.Public, "Everyone": doorstep.Everyone, "one user": doorstep.PerUser(func(*http.Request) string { return "alice" }),
		} {
			for place, between := range map[string]wrapper{"adjacent": unwrapped, "hidden": hiding} {
				inBubble(t, library+"/"+name+"/"+place, func(t *testing.T) {
					chain := quietDoor(t).Chain().For(audience).Cache(minute).NoInvalidate() // or each POST would hide a fault
					eachCanPostItsToken(t, c.protect(between(chain.Handler(c.page))))
				})
			}
		}
	}
}

func TestAPageWithoutATokenHits(t *testing.T) {
	for library, protect := range map[string]wrapper{"gorilla/csrf": csrf.Protect(csrfKey), "nosurf": nosurf.NewPure, "scs": newSessions().LoadAndSave} {
		inBubble(t, library, func(t *testing.T) {
			h := protect(quietDoor(t).Chain().For(doorstep.Everyone).Cache(minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, "about us")
			})))
			var first, second visitor
			first.do(t, h, "GET https://shop.test/")
			first.do(t, h, "GET https://shop.test/") // now that no cookie is being set
			second.do(t, h, "GET https://shop.test/").Want(200, doorstep.Hit)
		})
	}
}

func newSessions() *scs.SessionManager {
	return &scs.SessionManager{
		Lifetime: time.Hour, Store: memstore.NewWithCleanupInterval(0), Codec: scs.GobCodec{}, // scs.New starts a goroutine that never ends
		Cookie: scs.SessionCookie{Name: "session", Path: "/"},
	}
}

func TestUnderSCSAnonymousVisitorsShareAndMembersDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sessions := newSessions()
		user := func(r *http.Request) string { return sessions.GetString(r.Context(), "user") }
		// An anonymous visitor's session is empty. If the handler writes to it, its new cookie stops sharing.
		config := doorstep.Config{HarmlessContext: []string{"*scs.sessionData"}}
		chain := doortest.NewDoor(t, config).Chain().For(doorstep.PerUser(user).OrPublic()).Cache(doorstep.Policy{TTL: time.Minute})
		mux := http.NewServeMux()
		mux.HandleFunc("POST /login/{user}", func(_ http.ResponseWriter, r *http.Request) { sessions.Put(r.Context(), "user", r.PathValue("user")) })
		mux.HandleFunc("GET /home", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "hello, %q", user(r)) })
		h := sessions.LoadAndSave(chain.Handler(mux))

		visitors := map[string]*visitor{"": {}, "alice": {}, "bob": {}}
		visitors["alice"].do(t, h, "POST /login/alice")
		visitors["bob"].do(t, h, "POST /login/bob")
		for _, outcome := range []doorstep.Outcome{doorstep.Miss, doorstep.Hit} {
			for name, v := range visitors {
				v.do(t, h, "GET /home").Want(200, outcome).WantBody(fmt.Sprintf("%q", name))
			}
		}
	})
}

func TestNoAdviceCallsASessionHarmless(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		sessions, door := newSessions(), doortest.NewDoor(t, doorstep.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		h := sessions.LoadAndSave(door.Chain().For(doorstep.Everyone).Cache(minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "hello, %q", sessions.GetString(r.Context(), "user"))
		})))
		for range 100 { // all anonymous so far, so every response is equal
			new(visitor).do(t, h, "GET /home")
		}
		if a := door.Advice(); len(a) != 1 || a[0].Name != "*scs.sessionData" || a[0].Fix != "" {
			t.Errorf("got %+v, want the type and no line", a)
		}
		if text := log.String(); !strings.Contains(text, "*scs.sessionData") || strings.Contains(text, "HarmlessContext") {
			t.Errorf("the log is %q", text)
		}
	})
}

func TestARefusalThatRunsTwiceKeepsItsFlashMessage(t *testing.T) {
	for address, answer := range map[string]string{outsider: "403 no entry", office: "200 welcome"} {
		synctest.Test(t, func(t *testing.T) {
			sessions := newSessions()
			chain := doortest.NewDoor(t, doorstep.Config{}).Chain().
				For(doorstep.PerUser(func(*http.Request) string { return "alice" })).Cache(doorstep.Policy{TTL: time.Minute})
			h := sessions.LoadAndSave(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.Method == "POST":
					sessions.Put(r.Context(), "flash", "no entry")
				case r.Header.Get("X-Forwarded-For") == office:
					fmt.Fprint(w, "welcome")
				default:
					w.WriteHeader(403)
					fmt.Fprint(w, sessions.PopString(r.Context(), "flash"))
				}
			})))
			var v visitor
			v.do(t, h, "POST /")
			res := v.do(t, h, "GET /", "X-Forwarded-For: "+address)
			if got := fmt.Sprint(res.Code, " ", res.Body); got != answer {
				t.Errorf("%s got %q, want %q", address, got, answer)
			}
		})
	}
}
