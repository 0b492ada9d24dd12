package middleware_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

func TestACredentialInTheQueryIsABypass(t *testing.T) {
	for query, bypasses := range map[string]bool{
		"access_token=a": true, "page=2&api_key=a": true, "accessToken=a": true, "API-KEY=a": true, "access%5Ftoken=a": true,
		"page=2;token=a": true, "token=&token=a": true, "X-Amz-Signature=a": true, "pass=a": true, "PASS=a": true,
		"page=token": false, "page_token=a": false, "q=api_key%3Da": false, "token=": false,
	} {
		everyWay(t, query, func(t *testing.T, serve crowd) {
			origin := kit.Numbered(time.Second)
			replies := serve(doorstep.Config{CredentialParameters: []string{"Pass"}}, cachedPublicly(origin), get("/?"+query), get("/?"+query))
			if !bypasses {
				origin.WantRuns(t, 1)
				return
			}
			for i, reply := range replies {
				reply.Want(t, 200, fmt.Sprint("v", i+1), "Cache-Status: doorstep; fwd=bypass; detail=credentials", "Cache-Control: private")
			}
		})
	}
	everyWay(t, "Everyone hides it", func(t *testing.T, serve crowd) {
		origin := answering(func(r *http.Request) string { return r.RequestURI + " " + r.URL.RawQuery })
		wantBodies(t, serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
			return door.Chain().For(doorstep.Everyone).Cache(kit.Minute).Handler(origin)
		}, get("/?api_key=a&p=1"), get("/?p=1&api_key=b")), "/?p=1 p=1", "/?p=1 p=1")
		origin.WantRuns(t, 1)
	})
}

func TestAnEntryBelongsToItsHandler(t *testing.T) {
	says := func(text string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, text) })
	}
	routed := func(text string) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("GET /report", says(text))
		return mux
	}
	for kind, handler := range map[string]func(string) http.Handler{"functions": says, "routers": routed} {
		for _, oneChain := range []bool{false, true} {
			everyWay(t, fmt.Sprint(kind, ", one chain ", oneChain), func(t *testing.T, serve crowd) {
				wantBodies(t, serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
					first, second := kit.Public(door, kit.Minute), kit.Public(door, kit.Minute)
					if oneChain {
						second = first
					}
					servers := map[string]http.Handler{"in": first.Handler(handler("internal")), "out": second.Handler(handler("public"))}
					return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { servers[r.Header.Get("Via")].ServeHTTP(w, r) })
				}, get("/report", "Via: in"), get("/report", "Via: out"), get("/report", "Via: out"), get("/report", "Via: in")),
					"internal", "public", "public", "internal")
			})
		}
		kit.Bubble(t, kind+", one built while the other serves", func(t *testing.T, door *doorstep.Door) {
			for _, text := range []string{"internal", "public"} {
				kit.Get(cachedPublicly(handler(text))(door), "/report").Want(t, 200, text)
			}
		})
	}
}

func TestAHandlerBuiltWhileItsChainServesHasItsOwnEntries(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, kit.Minute)
		for _, hits := range []bool{false, true} { // as if an adapter made them for each request
			internal := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, "internal") }))
			kit.Get(internal, "/report").Want(t, 200, "internal")
			public := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, "public") }))
			reply := kit.Get(public, "/report")
			if reply.Want(t, 200, "public"); hits {
				reply.WantStatus(t, 200, "Cache-Status: doorstep; hit")
			}
		}
	})
}

func TestAnEntryBelongsToItsVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis, origin := doortest.NewRedis(t), kit.Numbered(0)
		for _, step := range [][2]string{{"", "v1"}, {"a", "v2"}, {"b", "v3"}, {"a", "v2"}, {"", "v1"}} {
			h := cachedPublicly(origin)(redis.NewDoor(doorstep.Config{Version: step[0]}))
			kit.Pass(time.Second)
			kit.Get(h, "/").Want(t, 200, step[1])
		}
	})
}

func TestAProbeSeesThePresentState(t *testing.T) {
	for _, agent := range []string{"kube-probe/1.34", "ELB-HealthChecker/2.0", "GoogleHC/1.0", "Prometheus/3.5.0", "prometheus/2"} {
		kit.Bubble(t, agent, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, lenient).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
				if run > 2 {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				kit.Say(w, "v", run)
			}))
			kit.Get(h, "/readyz").Want(t, 200, "v1")
			kit.Get(h, "/readyz", "User-Agent: "+agent).Want(t, 200, "v2", "Cache-Status: doorstep; fwd=bypass; detail=probe")
			kit.Get(h, "/readyz", "User-Agent: "+agent).Want(t, 503, "v3")
		})
	}
}

func TestExceptKeepsARequestOutOfEveryLayer(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		skip := func(r *http.Request) bool { return r.Header.Get("Via") == "operator" }
		h := door.Chain().Except(skip).For(doorstep.Public).Cache(kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 1}).Handler(kit.Numbered(0))
		kit.Get(h, "/").Want(t, 200, "v1")
		kit.Get(h, "/", "Via: operator").Want(t, 200, "v2", "Cache-Status:")
		kit.Do(h, kit.Request(http.MethodPut, "/", "Via: operator")).Want(t, 200, "v3")
		kit.Get(h, "/").Want(t, 200, "v1")
		kit.Get(h, "/other").WantStatus(t, 429)
	})
}

func TestAPrivateResponseLosesEveryCDNsOwnHeader(t *testing.T) {
	for _, line := range []string{"Cloudflare-CDN-Cache-Control: max-age=60", "Vercel-CDN-Cache-Control: max-age=60", "X-Accel-Expires: 60"} {
		for name, audience := range map[string]doorstep.Audience{"a bypass": doorstep.Public, "an entry": doorstep.PerUser(byHeader("Authorization"))} {
			everyWay(t, line+name, func(t *testing.T, serve crowd) {
				header, _, _ := strings.Cut(line, ":")
				for _, reply := range serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
					return door.Chain().For(audience).Cache(kit.Minute).Handler(kit.Numbered(time.Second, line))
				}, get("/", "Authorization: ann"), get("/", "Authorization: ann")) {
					reply.WantStatus(t, 200, header+":")
				}
			})
		}
	}
}

func TestAHeaderThatSaysWhereOrWhoTheCallerIsIsKeyed(t *testing.T) {
	for _, name := range []string{"Fly-Region", "Cf-Ipcountry", "X-Vercel-Ip-Country", "L5d-Client-Id", "X-Forwarded-Client-Cert"} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			origin := answering(byHeader(name))
			wantBodies(t, serve(doorstep.Config{}, cachedPublicly(origin), get("/", name+": a"), get("/", name+": b"), get("/"), get("/", name+": a")), "a", "b", "", "a")
			origin.WantRuns(t, 3)
		})
	}
	everyWay(t, "a client certificate", func(t *testing.T, serve crowd) {
		with := func(raw string) *http.Request {
			r := get("/")
			r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(raw)}}}
			return r
		}
		origin := answering(func(r *http.Request) string { return string(r.TLS.PeerCertificates[0].Raw) })
		wantBodies(t, serve(doorstep.Config{}, cachedPublicly(origin), with("a"), with("b"), with("b"), with("a")), "a", "b", "b", "a")
		origin.WantRuns(t, 2)
	})
}

func TestAQueryIsKeyedByWhatDescribesItsBody(t *testing.T) {
	for _, name := range []string{"Content-Language", "Content-Type", "Content-Encoding"} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			query := func(value string) *http.Request {
				r := httptest.NewRequest("QUERY", "/", strings.NewReader("gift"))
				r.Header.Set(name, value)
				return r
			}
			origin := answering(byHeader(name), "Cache-Control: max-age=60")
			wantBodies(t, serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
				return kit.Public(door, doorstep.Policy{}).ReadOnly().Handler(origin)
			}, query("en"), query("de"), query("de")), "en", "de", "de")
			origin.WantRuns(t, 2)
		})
	}
}

func TestLanguagesAsBrowsersSendThem(t *testing.T) {
	offers := []string{"en-GB", "en-US", "de", "pt-PT", "pt-BR", "zh-Hant", "zh-Hans"}
	best := map[string]string{
		"": "en-GB", "*": "en-GB", "fr-FR,fr;q=0.9": "en-GB", "de;q=0": "en-GB", ";;,=": "en-GB",
		"en-US,en;q=0.9": "en-US", "en-us": "en-US", "en_US": "en-US", "en-CA,en-US;q=0.9,en;q=0.8": "en-US", "en-US;q=0.9,en-CA": "en-US",
		"de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7": "de", "de,en-US;q=0.7,en;q=0.3": "de", "DE-ch": "de", "en ; q=0.5 , de ; Q=0.8": "de",
		"fr-CH, fr;q=0.9, de;q=0.7, *;q=0.5": "de", "fr|de;q=0.2": "de", "pt-BR,pt;q=0.9": "pt-BR", "pt,de;q=0.9": "pt-PT",
		"zh-CN,zh;q=0.9": "zh-Hans", "zh": "zh-Hans", "zh-Hans-HK": "zh-Hans", "zh-TW,zh;q=0.9": "zh-Hant", "zh-HK": "zh-Hant",
	}
	for name, policy := range map[string]doorstep.Policy{"a TTL": kit.Minute, "none": {}} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			var requests []*http.Request
			var want []string
			for header, language := range best {
				r := get("/")
				if header != "" {
					r.Header["Accept-Language"] = strings.Split(header, "|")
				}
				requests, want = append(requests, r), append(want, language)
			}
			origin := answering(byHeader("Accept-Language"), "Cache-Control: max-age=60", "Vary: Accept-Language")
			wantBodies(t, serve(doorstep.Config{Languages: offers}, func(door *doorstep.Door) http.Handler {
				return kit.Public(door, policy).Handler(origin)
			}, requests...), want...)
			origin.WantRuns(t, len(offers))
		})
	}
}

func TestASecondVisitorHitsOnEachPlatform(t *testing.T) {
	text, err := os.ReadFile("testdata/platforms.txt")
	if err != nil {
		t.Fatal(err)
	}
	// A handler may read CloudFront's viewer headers, and Traefik's cookie has no fixed name.
	needs := map[string]doorstep.Config{
		"[cloudfront-with-viewer-headers]": {IgnoreHeaders: []string{"Cloudfront-Viewer-*"}}, "[traefik-sticky]": {SessionCookies: []string{"session"}},
	}
	for _, section := range strings.Split(strings.TrimSpace(string(text)), "\n\n")[1:] {
		lines := slices.DeleteFunc(strings.Split(section, "\n"), func(line string) bool { return line[0] == '#' })
		visitor := func(n string) *http.Request {
			r, target := kit.Browser("/page?gclid="+n), "/page?gclid="+n
			fill := strings.NewReplacer("{ip}", "203.0.113."+n, "{port}", "5000"+n, "{id}", "4bf92f3577b34da"+n, "{ts}", "179000000"+n, "{n}", n, "{target}", target)
			r.Header.Set("Referer", "https://site"+n+".example/")
			for _, line := range lines[1:] {
				kit.Add(r.Header, fill.Replace(line))
			}
			return r
		}
		t.Run(lines[0], func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				origin := answering(func(*http.Request) string { return "<html></html>" })
				h := kit.Public(kit.Door(t, needs[lines[0]]), doorstep.Policy{TTL: time.Minute, IgnoreQuery: []string{"gclid"}}).Handler(origin)
				kit.Do(h, visitor("1"))
				kit.Do(h, visitor("2")).WantStatus(t, 200, "Cache-Status: doorstep; hit")
			})
		})
	}
}

func TestWhatDiffersForEachCallIsHiddenAndCostsNoRun(t *testing.T) {
	for line, seen := range map[string]string{
		"Connect-Timeout-Ms: 49%d": "", "Grpc-Timeout: 49%dm": "", "X-Original-Url: /?p=1&gclid=%d": "/?p=1", "X-Forwarded-Uri: /?gclid=%d": "/",
	} {
		everyWay(t, line, func(t *testing.T, serve crowd) {
			name, _, _ := strings.Cut(line, ":")
			origin := answering(byHeader(name))
			wantBodies(t, serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
				return kit.Public(door, doorstep.Policy{TTL: time.Minute, IgnoreQuery: []string{"gclid"}}).Handler(origin)
			}, get("/", fmt.Sprintf(line, 1)), get("/", fmt.Sprintf(line, 2))), seen, seen)
			origin.WantRuns(t, 1)
		})
	}
}

func TestFiveNodesRunOnceWithAWrapperBetweenCacheAndCoalesce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		origin := kit.Numbered(time.Second)
		nodes := deploy(t, 5, doorstep.Config{}, func(door *doorstep.Door) http.Handler {
			coalesced := middleware.Coalesce(door.Node(), doorstep.Public, doorstep.Flight{})(origin)
			return middleware.Cache(door.Node(), doorstep.Public, kit.Minute)(around(coalesced, func(http.ResponseWriter, *http.Request) {}))
		})
		for _, reply := range kit.Herd(50, func(i int) kit.Reply { return kit.Get(nodes[i%5], "/") }) {
			reply.Want(t, 200, "v1")
		}
		origin.WantRuns(t, 1)
	})
}
