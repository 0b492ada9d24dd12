package middleware_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A person is all that can differ between two requests for one page.
type person struct{ address, referer, agent, tenant, cookie, token, language, device string }

func randomPerson(rng *rand.Rand) person {
	// Most are alike, so that there is much to share.
	pick := func(usual string, others ...string) string {
		if rng.IntN(5) > 0 {
			return usual
		}
		return others[rng.IntN(len(others))]
	}
	return person{
		address:  pick(outsider, office, colleague, "2001:db8::1"),
		referer:  pick("", "https://shop.test/", "https://other.test/"),
		agent:    pick("Mozilla/5.0 (X11)", "Mozilla/5.0 (Macintosh)", "Mozilla/5.0 (iPhone) Mobile"),
		tenant:   pick("", "acme"),
		cookie:   pick("", "_ga=1", "user=ann", "user=bob"),
		token:    pick("", "", "", "key"),
		language: pick("en-US,en;q=0.9", "de-AT", "en"),
		device:   pick("laptop", "tablet"),
	}
}

func (p person) request(page string) *http.Request {
	r := from("10.0.0.1", page+"?api_key="+p.token, "X-Forwarded-For: "+p.address, "User-Agent: "+p.agent, "Accept-Language: "+p.language)
	for name, value := range map[string]string{"Referer": p.referer, "X-Tenant": p.tenant, "Cookie": p.cookie} {
		if value != "" {
			r.Header.Set(name, value)
		}
	}
	if strings.HasPrefix(p.cookie, "user") {
		r.Header.Add("Cookie", "device="+p.device)
	}
	return r
}

func cookieOf(r *http.Request, name string) string {
	if c, err := r.Cookie(name); err == nil {
		return c.Value
	}
	return ""
}

type modelKey string

// outerMiddleware is what may stand before the chain. Each returns the value that it puts into the context, or nil.
var outerMiddleware = []struct {
	key   modelKey
	value func(http.ResponseWriter, *http.Request) any
}{
	{"currency", func(_ http.ResponseWriter, r *http.Request) any {
		return map[string]any{office: "EUR", colleague: "GBP"}[r.Header.Get("X-Forwarded-For")]
	}},
	{"campaign", func(_ http.ResponseWriter, r *http.Request) any { return struct{ referred bool }{r.Referer() != ""} }},
	{"account", func(_ http.ResponseWriter, r *http.Request) any {
		if user := cookieOf(r, "user"); user != "" {
			return &account{user}
		}
		return nil
	}},
	{"session", func(w http.ResponseWriter, r *http.Request) any {
		w.Header().Add("Vary", "Cookie")
		return &account{cookieOf(r, "device")}
	}},
}

// A reading is one input that a page is made from. It returns "" to refuse the caller.
type reading func(*http.Request) string

func readings(seesCredentials bool) []reading {
	all := []reading{
		func(r *http.Request) string { return "tenant " + r.Header.Get("X-Tenant") },
		func(r *http.Request) string { return r.Header.Get("Accept-Language")[:2] },
		func(r *http.Request) string { return r.Header.Get("X-Forwarded-For") },
		func(r *http.Request) string { return "from " + r.Referer() },
		func(r *http.Request) string { return fmt.Sprint(strings.Contains(r.UserAgent(), "Mobile")) },
		(*http.Request).UserAgent,
		func(r *http.Request) string {
			return map[string]string{colleague: "in"}[r.Header.Get("X-Forwarded-For")]
		},
		func(r *http.Request) string {
			return map[string]string{"": "in", "https://shop.test/": "in"}[r.Referer()]
		},
	}
	for _, m := range outerMiddleware {
		all = append(all, func(r *http.Request) string { return fmt.Sprint(r.Context().Value(m.key)) })
	}
	if seesCredentials {
		all = append(all, func(r *http.Request) string { return "user " + cookieOf(r, "user") })
	}
	return all
}

// A modelSite has random pages behind random outer middleware.
type modelSite struct {
	pages [][]reading
	outer []int
	// buffered puts a goroutine, a buffer and a writer without Unwrap between that middleware and the chain.
	buffered bool
	// keyChecks counts the runs for a caller with an API key, which may be revoked at any time.
	runs, keyChecks atomic.Int64
}

func (s *modelSite) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.runs.Add(1)
	if r.URL.Query().Get("api_key") != "" {
		s.keyChecks.Add(1)
	}
	time.Sleep(100 * time.Millisecond)
	page, body := int(r.URL.Path[1]-'0'), "<p>"
	for _, read := range s.pages[page] {
		text := read(r)
		if text == "" {
			// A 404 counts as a refusal only for a private address, so only the rule by address may give one.
			w.WriteHeader(map[bool]int{true: 404, false: 403}[page%2 == 0 && isByAddress(read)])
			return
		}
		body += text + " "
	}
	kit.Say(w, body)
}

// isByAddress tells the two access rules apart: only the one by address refuses a bare request.
func isByAddress(read reading) bool { return read(get("/")) == "" }

func (s *modelSite) behindMiddleware(inner http.Handler) http.Handler {
	h := inner
	if s.buffered {
		h = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			outer := w.Header().Clone()
			http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header()["Vary"] = outer["Vary"]
				inner.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
			}), time.Minute, "").ServeHTTP(w, r)
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		for _, i := range s.outer {
			ctx = context.WithValue(ctx, outerMiddleware[i].key, outerMiddleware[i].value(w, r))
		}
		h.ServeHTTP(w, r.WithContext(ctx))
	})
}

// Each caller must get the status and the body that the same site gives it without the door.
func TestModelOfSharing(t *testing.T) {
	var requests, runs int64
	for seed := range kit.Seeds(t, 16) {
		synctest.Test(t, func(t *testing.T) {
			n, ran := playSharing(t, seed)
			requests, runs = requests+n, runs+ran
		})
	}
	if !t.Failed() && runs >= requests {
		t.Errorf("%d requests made %d runs, so nothing was shared", requests, runs)
	}
}

func playSharing(t *testing.T, seed uint64) (requests, runs int64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	audience := []doorstep.Audience{
		doorstep.Public, doorstep.Everyone, doorstep.PerUser(func(r *http.Request) string { return cookieOf(r, "user") }).OrPublic(),
	}[seed%3]
	policy := doorstep.Policy{TTL: 3 * time.Second, StaleWhileRevalidate: time.Duration(rng.IntN(2)) * time.Minute}
	stores, nodes := rng.IntN(5) > 0, 1+int(seed%2)
	site := &modelSite{outer: rng.Perm(len(outerMiddleware))[rng.IntN(2):], buffered: rng.IntN(2) == 0}
	all := readings(audience != doorstep.Everyone)
	for _, i := range rng.Perm(len(all))[:6] {
		site.pages = append(site.pages, []reading{all[i], all[rng.IntN(len(all))]}[:1+rng.IntN(2)])
	}
	handlers := deploy(t, nodes, doorstep.Config{Languages: []string{"en", "de"}}, func(door *doorstep.Door) http.Handler {
		chain := door.Chain().For(audience).Coalesce(doorstep.Flight{})
		if stores {
			chain = chain.Cache(policy)
		}
		return site.behindMiddleware(chain.Handler(site))
	})
	bare := site.behindMiddleware(&modelSite{pages: site.pages})

	const clients, steps = 12, 25
	var withKey atomic.Int64
	kit.Herd(clients, func(client int) (reply kit.Reply) {
		rng := rand.New(rand.NewPCG(seed, 1+uint64(client)))
		for range steps {
			p, page := randomPerson(rng), fmt.Sprint("/", rng.IntN(len(site.pages)))
			if p.token != "" && audience == doorstep.Public {
				withKey.Add(1)
			}
			time.Sleep(time.Duration(rng.IntN(200)) * time.Millisecond)
			reply = kit.Do(handlers[rng.IntN(nodes)], p.request(page))
			if want := kit.Do(bare, p.request(page)); reply.Code != want.Code || reply.Body.String() != want.Body.String() {
				t.Errorf("seed %d: a caller got another's response: %+v got %d %q (%s), want %d %q",
					seed, p, reply.Code, reply.Body, reply.Field("Cache-Status"), want.Code, want.Body)
				break
			}
		}
		return reply
	})
	if kit.Pass(time.Second); site.keyChecks.Load() < withKey.Load() {
		t.Errorf("seed %d: a caller got another's response: %d requests had an API key, and %d runs saw one", seed, withKey.Load(), site.keyChecks.Load())
	}
	return clients * steps, site.runs.Load()
}
