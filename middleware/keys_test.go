package middleware_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

// sharers returns a chain of each kind that lets the given callers share.
func sharers(door *doorstep.Door) map[string]doorstep.Chain {
	account := doorstep.PerUser(func(*http.Request) string { return "one account" })
	return map[string]doorstep.Chain{
		"public":    kit.Public(door, kit.Minute),
		"everyone":  door.Chain().For(doorstep.Everyone).Cache(kit.Minute),
		"per user":  door.Chain().For(account).Cache(kit.Minute),
		"or public": door.Chain().For(doorstep.PerUser(byHeader("X-None")).OrPublic()).Cache(kit.Minute),
		"coalesced": door.Chain().For(doorstep.Public).Coalesce(doorstep.Flight{}),
		"no TTL":    kit.Public(door, doorstep.Policy{}),
	}
}

func TestAnUnknownHeaderIsInTheKey(t *testing.T) {
	for _, name := range []string{"X-User-Id", "X-Tenant-Id", "Accept", "Accept-Language", "Origin", "Cf-Ipcountry", "X-Envoy-Internal"} {
		bothWays(t, name, func(t *testing.T, door *doorstep.Door, serve pair) {
			for kind, chain := range sharers(door) {
				h, target := chain.Handler(echo(name)), "/"+url.PathEscape(kind)
				a, b := serve(h, get(target, name+": a"), get(target, name+": b"))
				a.Want(t, 200, "a")
				b.Want(t, 200, "b")
				kit.Get(h, target).Want(t, 200, "")
			}
		})
	}
}

func TestWithoutATTLTheHandlersVaryDecides(t *testing.T) {
	bothWays(t, "", func(t *testing.T, door *doorstep.Door, serve pair) {
		origin := echo("X-Lang", "Cache-Control: max-age=60", "Vary: X-Lang")
		h := kit.Public(door, doorstep.Policy{}).Handler(origin)
		_, b := serve(h, get("/", "X-Lang: de", "X-Other: 1"), get("/", "X-Lang: de", "X-Other: 2"))
		b.Want(t, 200, "de", "Vary: X-Lang")
		origin.WantRuns(t, 1)
		kit.Get(h, "/", "X-Lang: en").Want(t, 200, "en")
	})
}

func TestASitesVisitorsShareOneRun(t *testing.T) {
	cookies := []string{"_ga=GA1.1.%d; _ga_X7=%[1]d", "__utma=%d", " _fbp=%d;", "AWSALB=%d; AWSALBCORS=%[1]d", "mp_1f_mixpanel=%d"}
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		for kind, chain := range sharers(door) {
			origin := echo("Cookie")
			h := chain.Limit(doorstep.Rate{PerSecond: 1}).Handler(origin)
			for _, reply := range kit.Herd(400, func(i int) kit.Reply {
				r := kit.Browser("/" + url.PathEscape(kind))
				kit.Add(r.Header, "Cookie: "+fmt.Sprintf(cookies[i%len(cookies)], i), "X-Forwarded-Proto: https", "Cache-Control: max-age=0")
				for _, name := range strings.Fields("User-Agent Referer X-Forwarded-For X-Request-Id X-Amzn-Trace-Id Traceparent Baggage X-B3-Spanid Cf-Ray Via") {
					r.Header.Set(name, fmt.Sprint(i))
				}
				return kit.Do(h, r)
			}) {
				reply.Want(t, 200, "")
			}
			origin.WantRuns(t, 1)
		}
	})
}

func TestASessionCookieIsNeverTakenForAnalytics(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(echo("Cookie"))
		for _, cookie := range []string{"_gateway_session=a", "AWSELBAuthSessionCookie-0=a", "_ga=1; sid=a", "_GA=a", "nameless"} {
			kit.Get(h, "/", "Cookie: "+cookie).Want(t, 200, cookie, "Cache-Control: private")
		}
	})
}

func TestIgnoredHeadersAndOtherCookiesAreHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{IgnoreHeaders: []string{"acme-hop", "X-Edge-*"}, SessionCookies: []string{"sid"}})
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) { kit.Say(w, fmt.Sprint(withoutReferer(r))) })
		policy := doorstep.Policy{TTL: time.Minute, IgnoreHeaders: []string{"X-Mine"}}
		h := kit.Public(door, policy).Handler(origin)
		for _, n := range []string{"1", "2"} {
			kit.Get(h, "/", "Acme-Hop: "+n, "X-Edge-Id: "+n, "X-Mine: "+n, "Cookie: theme="+n).Want(t, 200, "map[]")
		}
		origin.WantRuns(t, 1)
		kit.Get(h, "/", "Cookie: theme=1; sid=a").Want(t, 200, "map[Cookie:[theme=1; sid=a]]")
		mine := door.Chain().For(doorstep.PerUser(byHeader("Cookie"))).Cache(policy).Handler(origin)
		kit.Get(mine, "/", "Cookie: theme=1; sid=a").Want(t, 200, "map[Cookie:[sid=a]]")
	})
}

func TestEveryoneHidesCredentialsAndLeavesAsPrivate(t *testing.T) {
	bothWays(t, "", func(t *testing.T, door *doorstep.Door, serve pair) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			time.Sleep(time.Second)
			kit.Add(w.Header(), "Cache-Control: public, s-maxage=60, max-age=9", "CDN-Cache-Control: max-age=60")
			kit.Say(w, fmt.Sprint(withoutReferer(r), r.TLS.PeerCertificates))
		})
		member := func(name string) *http.Request {
			r := get("/", "Authorization: "+name, "Cookie: sid="+name, "X-Api-Key: "+name)
			r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}
			return r
		}
		a, b := serve(door.Chain().For(doorstep.Everyone).Cache(kit.Minute).Handler(origin), member("a"), member("b"))
		for _, reply := range []kit.Reply{a, b} {
			reply.Want(t, 200, "map[] []", "Cache-Control: private, max-age=9", "CDN-Cache-Control:")
		}
		origin.WantRuns(t, 1)
	})
}

func TestOrPublic(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := echo("Authorization")
		verified := func(r *http.Request) string { return strings.TrimSuffix(r.Header.Get("Authorization"), "forged") }
		h := door.Chain().For(doorstep.PerUser(verified).OrPublic()).Cache(kit.Minute).Handler(origin)
		for range 2 {
			kit.Get(h, "/", "Authorization: a").Want(t, 200, "a", "Cache-Control: private, no-cache")
			kit.Get(h, "/").Want(t, 200, "", "Cache-Control: no-cache, max-age=0", "Vary:")
			kit.Get(h, "/", "Authorization: forged").Want(t, 200, "forged", "Cache-Status: doorstep; fwd=bypass; detail=credentials")
		}
		origin.WantRuns(t, 4)
	})
}

func TestCachesFurtherOnKeepCallersApart(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		perUser := door.Chain().For(doorstep.PerUser(byHeader("X-Api-Key"))).Cache(kit.Minute)
		own := perUser.Handler(kit.Numbered(0, "Cache-Control: max-age=30"))
		outer := around(perUser.Handler(kit.Numbered(0)), func(w http.ResponseWriter, _ *http.Request) { kit.Add(w.Header(), "Cache-Control: public, max-age=9") })
		for range 2 {
			kit.Get(own, "/own", "X-Api-Key: a").WantStatus(t, 200, "Cache-Control: private, max-age=30")
			kit.Get(outer, "/outer", "X-Api-Key: a").WantStatus(t, 200, "Cache-Control: private, max-age=9")
		}
		kit.Get(perUser.Handler(kit.Numbered(0, "Cache-Control: max-age=30", "Trailer: X")), "/passed", "X-Api-Key: a").
			WantStatus(t, 200, "Cache-Control: private, max-age=30")

		kept := doorstep.Policy{TTL: time.Minute, CacheControl: "public, max-age=60"}
		public := kit.Public(door, kept)
		h := public.Handler(kit.Numbered(0))
		kit.Get(h, "/", "X-Api-Key: a").WantStatus(t, 200, "Cache-Control: private")
		kit.Get(public.Handler(kit.Numbered(0, "Cache-Control: public, max-age=5")), "/", "X-Api-Key: a").WantStatus(t, 200, "Cache-Control: public, max-age=5")
		kit.Get(h, "/", "X-User-Id: a", "Accept-Language: de").WantStatus(t, 200, "Vary: Accept, Accept-Language, Origin, X-User-Id, Authorization, Cookie")
		kit.Get(h, "/").WantStatus(t, 200, "Vary: Accept, Accept-Language, Origin, Authorization, Cookie") // whatever others have sent
		kept.OmitVary = true
		kit.Get(kit.Public(door, kept).Handler(kit.Numbered(0)), "/bare", "Accept: */*").WantStatus(t, 200, "Vary:")
	})
}

func TestANodeWithOtherSettingsServesNoEntryOfTheOld(t *testing.T) {
	for name, c := range map[string]struct {
		config doorstep.Config
		policy doorstep.Policy
		want   string
	}{
		"the same":          {doorstep.Config{}, kit.Minute, "v1"},
		"a longer TTL":      {doorstep.Config{}, doorstep.Policy{TTL: time.Hour}, "v1"},
		"a shorter TTL":     {doorstep.Config{}, doorstep.Policy{TTL: time.Second}, "v2"},
		"CredentialHeaders": {doorstep.Config{CredentialHeaders: []string{"Referer"}}, kit.Minute, "v2"},
		"SessionCookies":    {doorstep.Config{SessionCookies: []string{"_ga"}}, kit.Minute, "v2"},
	} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				origin := kit.Numbered(0)
				kit.Get(kit.Public(join(t, env).Door, kit.Minute).Handler(origin), "/")
				kit.Pass(2 * time.Second)
				c.config.Shared = redisstore.New(env.Client(), "shop")
				kit.Get(kit.Public(kit.Door(t, c.config), c.policy).Handler(origin), "/").Want(t, 200, c.want)
			})
		})
	}
}

func TestAGetOfUnknownLength(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			body, _ := io.ReadAll(r.Body)
			kit.Say(w, string(body), run)
		})
		h := kit.Public(door, kit.Minute).Handler(origin)
		for _, c := range [][2]string{{"", "1"}, {"", "1"}, {"body", "body2"}} {
			r := get("/")
			r.ProtoMajor, r.ContentLength, r.Body = 3, -1, io.NopCloser(strings.NewReader(c[0]))
			kit.Do(h, r).Want(t, 200, c[1])
		}
	})
}

// The handler answers from all that it can see of a few headers, cookies and parameters. Each
// caller must get what it would have given that request, once the ignored parts are removed.
func TestEachCallerGetsWhatTheHandlerWouldGiveIt(t *testing.T) {
	headers := []string{"X-User-Id", "X-Tenant", "Accept", "Accept-Language", "x-raw", "Acme-Hop", "Authorization", "X-Api-Key"}
	cookies, parameters := []string{"sid", "theme", "_ga", "AWSALB"}, []string{"id", "page", "utm_source"}
	ignored := []string{"Acme-Hop", "_ga", "AWSALB", "utm_source"}
	describe := func(r *http.Request) string {
		h := withoutReferer(r)
		delete(h, "Cookie")
		return fmt.Sprint(h, r.Cookies(), r.URL.RawQuery)
	}
	build := func(values map[string]string, without []string) *http.Request {
		pairs := func(names []string) (list []string) {
			for _, name := range names {
				if v, ok := values[name]; ok && !slices.Contains(without, name) {
					list = append(list, name+"="+v)
				}
			}
			return list
		}
		r := get(strings.TrimSuffix("/?"+strings.Join(pairs(parameters), "&"), "?"))
		for _, pair := range pairs(headers) {
			name, v, _ := strings.Cut(pair, "=")
			r.Header[name] = strings.Split(v, "|")
		}
		if list := pairs(cookies); list != nil {
			r.Header.Set("Cookie", strings.Join(list, "; "))
		}
		return r
	}
	for seed := range uint64(24) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			door := kit.Door(t, doorstep.Config{IgnoreHeaders: []string{"Acme-Hop"}})
			policy := doorstep.Policy{TTL: 2 * time.Second, StaleWhileRevalidate: time.Second, IgnoreQuery: []string{"utm_*"}}
			chain, hidden := kit.Public(door, policy), ignored
			switch seed % 4 {
			case 1:
				chain, hidden = chain.For(doorstep.Everyone), slices.Concat(ignored, cookies, []string{"Authorization", "X-Api-Key"})
			case 2:
				policy.TTL = 0
				chain = chain.Cache(policy)
			case 3:
				chain = door.Chain().For(doorstep.Public).Coalesce(doorstep.Flight{})
				hidden = ignored[:3]
			}
			origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
				time.Sleep(500 * time.Millisecond)
				kit.Say(w, describe(r))
			})
			h := chain.Handler(origin)
			requests := make([]map[string]string, 300)
			for i := range requests {
				requests[i] = map[string]string{}
				for _, name := range slices.Concat(headers, cookies, parameters) {
					if rng.IntN(12) == 0 {
						requests[i][name] = []string{"a", "b", "", "a|b", "a,b"}[rng.IntN(5)]
					}
				}
			}
			kit.Herd(len(requests), func(i int) kit.Reply {
				time.Sleep(time.Duration(i) * 20 * time.Millisecond)
				reply, without := kit.Do(h, build(requests[i], nil)), hidden
				if strings.Contains(reply.Field("Cache-Status"), "bypass") {
					without = nil
				}
				if want := describe(build(requests[i], without)); reply.Body.String() != want {
					t.Errorf("seed %d: a caller got another's response: %s, want %s", seed, reply.Body, want)
				}
				return reply
			})
			if kit.Pass(time.Second); origin.Runs() > 250 {
				t.Errorf("seed %d: %d of 300 requests ran the handler, which leaves little to check", seed, origin.Runs())
			}
		})
	}
}

// withoutReferer returns a copy of r's header that a response can repeat and still be shared.
func withoutReferer(r *http.Request) http.Header {
	h := maps.Clone(r.Header)
	delete(h, "Referer")
	return h
}

func TestAValueThatTheHandlerEditsChangesNoVariant(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			kit.Add(w.Header(), "Cache-Control: max-age=60", "Vary: X-Tenant")
			kit.Say(w, "for:"+r.Header.Get("X-Tenant"))
			r.Header["X-Tenant"][0] = strings.ToLower(r.Header["X-Tenant"][0])
		}))
		kit.Get(h, "/p", "X-Tenant: ACME")
		kit.Get(h, "/p", "X-Tenant: acme").Want(t, 200, "for:acme")
	})
}
