package middleware_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

const outsider, office, colleague = "198.51.100.9", "203.0.113.5", "10.1.2.3"

// from returns a GET whose peer has the address.
func from(address, target string, headers ...string) *http.Request {
	r := get(target, headers...)
	r.RemoteAddr = net.JoinHostPort(address, "40000")
	return r
}

func peerOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// A way is how a caller's address reaches a handler.
type way struct {
	send func(address string) *http.Request
	read func(*http.Request) string
}

func viaHeader(proxy, name, prefix string) way {
	return way{
		func(address string) *http.Request { return from(proxy, "/", name+": "+prefix+address) },
		func(r *http.Request) string { return strings.TrimPrefix(r.Header.Get(name), prefix) },
	}
}

var ways = map[string]way{
	"peer":            {func(address string) *http.Request { return from(address, "/") }, peerOf},
	"X-Forwarded-For": viaHeader("10.0.0.1", "X-Forwarded-For", ""),
	"X-Real-Ip":       viaHeader("127.0.0.1", "X-Real-Ip", ""),
	"Forwarded":       viaHeader("10.0.0.1", "Forwarded", "for="),
}

// allowing returns an origin that answers "metrics" to the requests that pass the test, and the status to others.
func allowing(allowed func(*http.Request) bool, status int) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
		if time.Sleep(100 * time.Millisecond); allowed(r) {
			kit.Say(w, "metrics")
		} else {
			http.Error(w, "no", status)
		}
	})
}

func TestAnAllowListInsideTheChainStillWorks(t *testing.T) {
	for allowed, statuses := range map[string][]int{"127.0.0.1": {403, 404}, "::1": {404}, colleague: {401, 404, 410}, "fd00::7": {404}, office: {403, 429}} {
		for _, status := range statuses {
			for name, way := range ways {
				everyWay(t, fmt.Sprint(allowed, " ", status, " ", name), func(t *testing.T, serve crowd) {
					origin := allowing(func(r *http.Request) bool { return way.read(r) == allowed }, status)
					callers := []string{allowed, outsider, outsider, allowed, "10.9.9.9"}
					if status%2 == 0 {
						slices.Reverse(callers[:2])
					}
					var requests []*http.Request
					for _, address := range callers {
						requests = append(requests, way.send(address))
					}
					for i, reply := range serve(doorstep.Config{}, cachedPublicly(origin), requests...) {
						if callers[i] == allowed {
							reply.Want(t, 200, "metrics")
						} else {
							reply.Want(t, status, "no\n")
						}
					}
				})
			}
		}
	}
}

func TestARequestThroughAProxyDoesNotPassForALocalOne(t *testing.T) {
	everyWay(t, "", func(t *testing.T, serve crowd) {
		origin := allowing(func(r *http.Request) bool { return peerOf(r) == "127.0.0.1" && r.Header.Get("X-Forwarded-For") == "" }, 404)
		replies := serve(doorstep.Config{IgnoreHeaders: []string{"X-Forwarded-*"}}, cachedPublicly(origin),
			from("127.0.0.1", "/"), from("127.0.0.1", "/", "X-Forwarded-For: "+outsider))
		replies[0].Want(t, 200, "metrics")
		replies[1].WantStatus(t, 404)
	})
}

func TestUnderAZeroTTLAFollowerGetsNoAnswerToAnothersAddress(t *testing.T) {
	for name, way := range ways {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			origin := allowing(func(r *http.Request) bool { return way.read(r) == colleague }, 403)
			replies := serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler { return kit.Public(door, doorstep.Policy{}).Handler(origin) },
				way.send(colleague), way.send(outsider), way.send(outsider))
			replies[0].Want(t, 200, "metrics")
			replies[1].WantStatus(t, 403)
			replies[2].WantStatus(t, 403)
		})
	}
	for name, way := range map[string]way{"peer": ways["peer"], "header": ways["X-Forwarded-For"], "Referer": viaHeader(outsider, "Referer", "")} {
		everyWay(t, "repeated "+name, func(t *testing.T, serve crowd) {
			origin := answering(way.read)
			wantBodies(t, serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler { return kit.Public(door, doorstep.Policy{}).Handler(origin) },
				way.send(office), way.send(outsider), way.send(outsider)), office, outsider, outsider)
		})
	}
}

func TestAnAllowedCallerMayGetAnEmpty200(t *testing.T) {
	everyWay(t, "", func(t *testing.T, serve crowd) {
		wantBodies(t, serve(doorstep.Config{}, cachedPublicly(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if peerOf(r) != office {
				w.WriteHeader(http.StatusForbidden)
			}
		})), from(office, "/")), "")
	})
}

func TestASignInLinkIsUsedOnce(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			http.Redirect(w, r, "/home", http.StatusFound)
		})
		kit.Do(cachedPublicly(origin)(door), from(colleague, "/callback?code=7")).WantStatus(t, 302)
		origin.WantRuns(t, 1)
	})
}

func TestARequestThatIsRunAgainSpendsOneToken(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 1}).Handler(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) }))
		kit.Get(h, "/a").WantStatus(t, 400)
		kit.Get(h, "/b").WantStatus(t, 429)
	})
}

func TestOutsidersShareA404(t *testing.T) {
	everyWay(t, "", func(t *testing.T, serve crowd) {
		origin := allowing(func(*http.Request) bool { return false }, 404)
		send := ways["X-Forwarded-For"].send
		serve(doorstep.Config{}, cachedPublicly(origin), send(outsider), send(office), send("2001:db8::1"))
		origin.WantRuns(t, 1)
	})
}

func TestAnAnswerWithTheCallersAddressIsItsOwn(t *testing.T) {
	for name, way := range ways {
		for place, header := range map[string]string{"body": "", "header": "X-You", "private": "Cache-Control"} {
			everyWay(t, name+"/"+place, func(t *testing.T, serve crowd) {
				replies := serve(doorstep.Config{}, cachedPublicly(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(time.Second)
					switch header {
					case "X-You":
						w.Header().Set(header, way.read(r))
						w.WriteHeader(http.StatusOK)
						return
					case "Cache-Control":
						w.Header().Set(header, "private")
					}
					kit.Say(w, way.read(r))
				})), way.send(office), way.send(outsider), way.send(colleague))
				for i, want := range []string{office, outsider, colleague} {
					if got := replies[i].Body.String() + replies[i].Field("X-You"); got != want {
						t.Errorf("%s got %s", want, got)
					}
				}
			})
		}
	}
}

func TestAHandlerThatNamesTheAddressSeesTheRealOne(t *testing.T) {
	network := func(r *http.Request) string {
		return netip.PrefixFrom(netip.MustParseAddr(r.Header.Get("X-Forwarded-For")), 8).Masked().String()
	}
	for name, c := range map[string]struct{ vary, keyed []string }{
		"in Vary": {vary: []string{"Vary: x-forwarded-for"}}, "in KeyHeaders": {keyed: []string{"X-Forwarded-For"}},
	} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			send := ways["X-Forwarded-For"].send
			wantBodies(t, serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
				return kit.Public(door, doorstep.Policy{TTL: time.Minute, KeyHeaders: c.keyed}).Handler(answering(network, c.vary...))
			}, send(office), send(outsider)), "203.0.0.0/8", "198.0.0.0/8")
		})
	}
}

func TestEachCallerHasItsOwnReferer(t *testing.T) {
	const ours, theirs = "Referer: https://shop.test/cart", "Referer: https://other.test/"
	everyWay(t, "a rule against other sites", func(t *testing.T, serve crowd) {
		origin := allowing(func(r *http.Request) bool { return r.Referer() == "" || strings.Contains(r.Referer(), "shop.test") }, 403)
		for i, reply := range serve(doorstep.Config{}, cachedPublicly(origin), get("/"), get("/", theirs), get("/", ours), get("/", theirs)) {
			reply.WantStatus(t, []int{200, 403}[i%2])
		}
	})
	everyWay(t, "a link back", func(t *testing.T, serve crowd) {
		origin := answering(func(r *http.Request) string { return url.QueryEscape(r.Referer()) })
		wantBodies(t, serve(doorstep.Config{}, cachedPublicly(origin), get("/", ours), get("/"), get("/", theirs)),
			"https%3A%2F%2Fshop.test%2Fcart", "", "https%3A%2F%2Fother.test%2F")
	})
}

func TestARequestIsRoutedAgainUnderChisUse(t *testing.T) {
	for name, place := range map[string]func(root, sub chi.Router, chain func(http.Handler) http.Handler){
		"root":      func(root, _ chi.Router, chain func(http.Handler) http.Handler) { root.Use(chain) },
		"subrouter": func(_, sub chi.Router, chain func(http.Handler) http.Handler) { sub.Use(chain) },
	} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			var patterns sync.Map
			replies := serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
				root, sub := chi.NewRouter(), chi.NewRouter()
				root.Use(func(next http.Handler) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						next.ServeHTTP(w, r)
						patterns.Store(chi.RouteContext(r.Context()).RoutePattern(), true)
					})
				})
				place(root, sub, kit.Public(door, kit.Minute).Handler)
				sub.Route("/jobs", func(r chi.Router) {
					r.Get("/{job}", func(w http.ResponseWriter, r *http.Request) {
						if time.Sleep(time.Second); chi.URLParam(r, "job") != "open" && peerOf(r) != office {
							w.WriteHeader(http.StatusForbidden)
						}
						kit.Say(w, chi.URLParam(r, "team")+" "+chi.URLParam(r, "job"))
					})
				})
				root.Mount("/teams/{team}", sub)
				return root
			}, from(office, "/teams/a/jobs/7"), from(outsider, "/teams/a/jobs/7"), get("/teams/b/jobs/open"), get("/teams/b/jobs/open"))
			for i, status := range []int{200, 403, 200, 200} {
				replies[i].Want(t, status, []string{"a 7", "b open"}[i/2])
			}
			for pattern := range patterns.Range {
				if pattern != "/teams/{team}/jobs/{job}" {
					t.Errorf("a log outside read the pattern %q", pattern)
				}
			}
		})
	}
}

func TestTenantAndKeyFunctionsSeeTheRealAddress(t *testing.T) {
	for name, way := range ways {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			var seen []string
			note := func(r *http.Request) string {
				seen = append(seen, way.read(r))
				return way.read(r)
			}
			quota := door.Quota(doorstep.Quota{Requests: 5, Window: time.Minute, Key: note})
			h := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1, Tenant: note}).Adapt(doorstep.Adaptive{Tenant: note}).
				Handler(http.TimeoutHandler(quota(kit.Numbered(0)), time.Minute, ""))
			kit.Do(h, way.send(office)).Want(t, 200, "v1")
			if want := []string{office, office, office}; !slices.Equal(seen, want) {
				t.Errorf("they saw %v, want %v", seen, want)
			}
			kit.Do(h, way.send(outsider)).Want(t, 200, "v1")
		})
	}
}

func TestHTMLVariesByTheClassOfDevice(t *testing.T) {
	agents := []string{
		"Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36", // a tablet
		"Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Mobile Safari/537.36",
		"Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1",
		"Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
		"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
	}
	requests := func() (all []*http.Request) {
		for _, agent := range agents {
			all = append(all, get("/", "User-Agent: "+agent))
		}
		return all
	}
	for _, word := range []string{"Mobile", "Googlebot"} {
		everyWay(t, word, func(t *testing.T, serve crowd) {
			layout := func(r *http.Request) string { return fmt.Sprint("<p>", strings.Contains(r.UserAgent(), word)) }
			origin := answering(layout)
			for i, reply := range serve(doorstep.Config{}, cachedPublicly(origin), requests()...) {
				reply.Want(t, 200, layout(requests()[i]))
			}
			origin.WantRuns(t, 4)
		})
	}
	for name, c := range map[string]struct {
		body    string
		ignored []string
	}{"JSON": {body: "{}"}, "ignored": {"<p>", []string{"user-agent"}}} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			origin := answering(func(*http.Request) string { return c.body })
			serve(doorstep.Config{IgnoreHeaders: c.ignored}, cachedPublicly(origin), requests()...)
			origin.WantRuns(t, 1)
		})
	}
	everyWay(t, "repeated", func(t *testing.T, serve crowd) {
		wantBodies(t, serve(doorstep.Config{}, cachedPublicly(answering((*http.Request).UserAgent)), requests()...), agents...)
	})
}
