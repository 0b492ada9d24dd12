package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alexedwards/scs/v2"
	"github.com/alexedwards/scs/v2/memstore"
	"github.com/gorilla/csrf"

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

func TestEachVisitorGetsTheirOwnGorillaCSRFToken(t *testing.T) {
	for name, c := range map[string]struct {
		config   doorstep.Config
		audience doorstep.Audience
	}{
		"Public":                  {audience: doorstep.Public},
		"Everyone":                {audience: doorstep.Everyone},
		"with its cookie ignored": {doorstep.Config{SessionCookies: []string{"session"}}, doorstep.Public},
	} {
		inBubble(t, name, func(t *testing.T) {
			chain := doortest.NewDoor(t, c.config).Chain().For(c.audience).Cache(doorstep.Policy{TTL: time.Minute})
			eachCanPostItsToken(t, csrf.Protect(csrfKey)(chain.Handler(tokenPage)))
		})
	}
}

// docs/placement.md gives this order.
func TestCSRFMiddlewareGoesBetweenATimeOutAndTheChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		protect, chain := csrf.Protect(csrfKey), cached(doortest.NewDoor(t, doorstep.Config{}))
		eachCanPostItsToken(t, http.TimeoutHandler(protect(chain(tokenPage)), time.Second, ""))
	})
}

func newSessions() *scs.SessionManager {
	return &scs.SessionManager{
		Lifetime: time.Hour, Store: memstore.NewWithCleanupInterval(0), Codec: scs.GobCodec{}, // scs.New starts a goroutine that never ends
		Cookie: scs.SessionCookie{Name: "session", Path: "/"},
	}
}

// scs sets its cookie only as the header leaves.
func TestATokenPutIntoAnSCSSessionIsNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sessions := newSessions()
		eachCanPostItsToken(t, sessions.LoadAndSave(cached(doortest.NewDoor(t, doorstep.Config{}))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Millisecond)
			if !sessions.Exists(r.Context(), "token") {
				sessions.Put(r.Context(), "token", rand.Text())
			}
			token := sessions.GetString(r.Context(), "token")
			if r.Method == "POST" && r.Header.Get("X-CSRF-Token") != token {
				w.WriteHeader(403)
			}
			fmt.Fprint(w, token)
		}))))
	})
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
