package middleware_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

type (
	adviceKey struct{}
	visitor   struct{ name string }
)

func withValue(value any, r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), adviceKey{}, value))
}

// A site is a handler, and its traffic over thousands of URLs.
type site struct {
	// chosen returns what the body holds beside the product.
	chosen func(r *http.Request) string
	// visit returns the i-th request, for a target that ends in a query.
	visit func(target string, i int, random *rand.Rand) *http.Request
}

const products, visits = 2000, 16_000

// A setup is what a line of advice can change.
type setup struct {
	config   doorstep.Config
	policy   doorstep.Policy
	audience doorstep.Audience
}

// play checks that each request gets the body that it would without the door. It returns the hit rate, the advice and the log.
func (s site) play(t *testing.T, u setup, target string, dry bool) (hitRate float64, advice []doorstep.Advice, logged string) {
	body := func(r *http.Request) string {
		if s.chosen == nil {
			return r.URL.Path + r.URL.Query().Get("id")
		}
		return r.URL.Path + r.URL.Query().Get("id") + s.chosen(r)
	}
	synctest.Test(t, func(t *testing.T) {
		var log kit.Log
		u.config.Logger = log.Logger()
		door := kit.Door(t, u.config)
		h := door.Chain().For(u.audience).Cache(u.policy).DryRun(dry).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { kit.Say(w, body(r)) }))
		random, sink := rand.New(rand.NewPCG(1, 2)), new(kit.Sink)
		for i := range visits {
			r := s.visit(fmt.Sprintf(target, random.IntN(products)), i, random)
			if sink.Serve(h, r); sink.Body.String() != body(r) {
				t.Fatalf("request %d got %q, want %q", i, &sink.Body, body(r))
			}
		}
		stats := door.Stats()
		hitRate, advice, logged = max(stats.HitRate(), stats.DryRun.HitRate()), door.Advice(), log.String()
	})
	return hitRate, advice, logged
}

var quotedName = regexp.MustCompile(`"([^"]*)"`)

// with returns the setup with a line of advice pasted in.
func (u setup) with(t *testing.T, line string) setup {
	var names []string
	for _, match := range quotedName.FindAllStringSubmatch(line, -1) {
		names = append(names, match[1])
	}
	switch setting, _, _ := strings.Cut(line, ":"); setting {
	case "Policy{IgnoreQuery":
		u.policy.IgnoreQuery = names
	case "Policy{IgnoreHeaders":
		u.policy.IgnoreHeaders = names
	case "Policy{IgnoreCookies":
		u.policy.IgnoreCookies = names
	case "Policy{TTL":
		u.policy.TTL = time.Minute
	case "Config{HarmlessContext":
		u.config.HarmlessContext = names
	case "chain.For(doorstep.PerUser(userID).OrPublic())":
		u.audience = doorstep.PerUser(func(r *http.Request) string { return r.Header.Get("Authorization") }).OrPublic()
	default:
		t.Fatalf("cannot apply %q", line)
	}
	return u
}

func currencyOf(r *http.Request) string { return cookieOf(r, "currency") }

// onHalf gives every other request the header line or the parameters that part returns.
func onHalf(part func(i int, random *rand.Rand) string) func(string, int, *rand.Rand) *http.Request {
	return func(target string, i int, random *rand.Rand) *http.Request {
		switch text := part(i, random); {
		case i%2 == 1:
			return kit.Request("GET", target)
		case text[0] == '&':
			return kit.Request("GET", target+text)
		default:
			return kit.Request("GET", target, text)
		}
	}
}

func unique(prefix string) func(int, *rand.Rand) string {
	return func(i int, _ *rand.Rand) string { return fmt.Sprint(prefix, i) }
}

func oneOf(n int, prefix string) func(int, *rand.Rand) string {
	return func(_ int, random *rand.Rand) string { return fmt.Sprint(prefix, random.IntN(n)) }
}

// spellings asks for English or German, in 120 ways.
func spellings(target string, _ int, random *rand.Rand) *http.Request {
	if random.IntN(3) == 0 {
		return kit.Request("GET", target, "Accept-Language: en-US,en;q=0.9")
	}
	return kit.Request("GET", target, fmt.Sprintf("Accept-Language: %s,fr;q=0.%d", []string{"en", "de"}[random.IntN(2)], 10+random.IntN(60)))
}

func TestEachLineOfAdviceHelpsAndChangesNoAnswer(t *testing.T) {
	readsValue := func(r *http.Request) string { _ = r.Context().Value(adviceKey{}); return "" }
	for _, c := range []struct {
		name, fix string
		logged    bool
		share     float64 // of the requests that it keeps from the cache; 0 where that is just the gain
		site
	}{
		{"clickid", "IgnoreQuery", false, 0.5, site{nil, onHalf(unique("&clickid="))}},
		{"a, b, c, gclid, utm_source", "IgnoreQuery", false, 0.5, site{nil, onHalf(func(i int, _ *rand.Rand) string {
			return fmt.Sprintf("&utm_source=%d&gclid=%d&a=1&b=%[2]d&c=%d", i%5, i, i%7)
		})}},
		{"Acme-Hop", "IgnoreHeaders", true, 0.5, site{nil, onHalf(unique("Acme-Hop: "))}},
		{"X-Build", "IgnoreHeaders", false, 0, site{nil, onHalf(oneOf(8, "X-Build: "))}},
		{"sidebar_state", "IgnoreCookies", false, 0.5, site{nil, onHalf(oneOf(2, "Cookie: sidebar_state="))}},
		{"guide_seen, user_consent", "IgnoreCookies", false, 0.5, site{nil, onHalf(oneOf(1, "Cookie: guide_seen=1; user_consent="))}},
		{"Authorization", "PerUser", false, 0.5, site{func(r *http.Request) string { return r.Header.Get("Authorization") }, onHalf(oneOf(1, "Authorization: "))}},
		{"middleware_test.adviceKey", "HarmlessContext", true, 1, site{readsValue, func(target string, i int, _ *rand.Rand) *http.Request {
			return withValue(fmt.Sprint("request ", i), kit.Request("GET", target))
		}}},
		{"*middleware_test.visitor", "HarmlessContext", true, 1, site{readsValue, func(target string, _ int, _ *rand.Rand) *http.Request {
			return withValue(new(visitor), kit.Request("GET", target))
		}}},
		{"Accept-Language", "Languages", true, 0, site{nil, spellings}},
	} {
		for target, dry := range map[string]bool{"/p/%d?v=1": false, "/p?id=%d": false, "/dry/%d?v=1": true} {
			if dry && !c.logged && c.fix != "IgnoreCookies" { // the others take no path of their own
				continue
			}
			t.Run(c.name+" "+target, func(t *testing.T) {
				u := setup{policy: kit.Minute, audience: doorstep.Public}
				before, advice, log := c.play(t, u, target, dry)
				if len(advice) != 1 || advice[0].Name != c.name || !strings.Contains(advice[0].Fix, c.fix) {
					t.Fatalf("got %+v, want one line with %s", advice, c.fix)
				}
				if logged := strings.Count(log, c.name) == 1 && strings.Count(log, "\n") == 1 && strings.Contains(log, c.fix); logged != c.logged || !logged && log != "" {
					t.Errorf("the log is %q", log)
				}
				after, left, _ := c.play(t, u.with(t, advice[0].Fix), target, false)
				if gain := after - before; gain < 0.25 || math.Abs(advice[0].Share-cmp.Or(c.share, gain)) > 0.15 || len(left) > 0 {
					t.Errorf("the hit rate went from %.2f to %.2f for %+v, and left %+v", before, after, advice, left)
				}
			})
		}
	}
}

func TestNoLineForWhatChoosesTheResponse(t *testing.T) {
	// A token is new each time, and begins with its user. Most requests are one user's, so most pairs have equal bodies.
	token := func(i int, random *rand.Rand) string { return fmt.Sprint(random.IntN(10)/8, "-", i) }
	userIn := func(read func(*http.Request) string) func(*http.Request) string {
		return func(r *http.Request) string { user, _, _ := strings.Cut(read(r), "-"); return user }
	}
	for _, c := range []struct {
		test, named string
		site
	}{
		{"a header", "X-Who", site{userIn(func(r *http.Request) string { return r.Header.Get("X-Who") }), func(target string, i int, random *rand.Rand) *http.Request {
			return kit.Request("GET", target, "X-Who: "+token(i, random))
		}}},
		{"a parameter beside a harmless one", "", site{userIn(func(r *http.Request) string { return r.FormValue("who") }), func(target string, i int, random *rand.Rand) *http.Request {
			return kit.Request("GET", fmt.Sprint(target, "&who=", token(i, random), "&clickid=", i))
		}}},
		{"a context value", "middleware_test.adviceKey", site{userIn(func(r *http.Request) string { return r.Context().Value(adviceKey{}).(string) }),
			func(target string, i int, random *rand.Rand) *http.Request {
				return withValue(token(i, random), kit.Request("GET", target))
			}}},
		{"an unknown value", "*middleware_test.visitor", site{userIn(func(r *http.Request) string { return r.Context().Value(adviceKey{}).(*visitor).name }),
			func(target string, i int, random *rand.Rand) *http.Request {
				return withValue(&visitor{token(i, random)}, kit.Request("GET", target))
			}}},
		{"a cookie", "currency", site{currencyOf, onHalf(oneOf(3, "Cookie: currency="))}},
		{"a cookie with one value", "currency", site{currencyOf, onHalf(oneOf(1, "Cookie: currency="))}},
		{"a cookie beside a harmless one", "currency", site{currencyOf, onHalf(func(i int, random *rand.Rand) string {
			return fmt.Sprint("Cookie: theme=", i%3, "; currency=", random.IntN(2))
		})}},
		{"a cookie beside a session", "sessionid", site{currencyOf, onHalf(oneOf(2, "Cookie: sessionid=1; currency="))}},
	} {
		for _, target := range []string{"/p/%d?v=1", "/p?id=%d"} {
			t.Run(c.test+" "+target, func(t *testing.T) {
				_, advice, _ := c.play(t, setup{policy: kit.Minute, audience: doorstep.Public}, target, false)
				named := c.named == ""
				for _, a := range advice {
					if named = named || a.Name == c.named; a.Fix != "" {
						t.Errorf("got %+v", a)
					}
				}
				if !named {
					t.Errorf("got %+v, want %s named", advice, c.named)
				}
			})
		}
	}
}

func TestATTLIsAdvisedOnlyForPagesThatStayTheSame(t *testing.T) {
	visit := func(target string, i int, _ *rand.Rand) *http.Request {
		return kit.Request("GET", target, fmt.Sprint("Via: ", i%4))
	}
	u, steady := setup{audience: doorstep.Public}, site{nil, visit}
	_, advice, _ := steady.play(t, u, "/p/%d", false)
	if len(advice) != 1 {
		t.Fatalf("got %+v", advice)
	}
	if hitRate, _, _ := steady.play(t, u.with(t, advice[0].Fix), "/p/%d", false); hitRate < 0.85 {
		t.Errorf("the hit rate is %.2f", hitRate)
	}
	_, advice, _ = site{func(r *http.Request) string { return r.Header.Get("Via") }, visit}.play(t, u, "/p/%d", false)
	if len(advice) != 1 || advice[0].Cause != "no-ttl" || advice[0].Fix != "" {
		t.Errorf("got %+v, want the cause alone", advice)
	}
}

func TestAdviceGivesTheTrueReason(t *testing.T) {
	refuse := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusUnauthorized) })
	for _, c := range []struct {
		cause, name, header string
		handler             http.Handler
	}{
		{"status", "401", "Accept: */*", refuse},
		{"status", "401", "Authorization: wrong", refuse},
		{"age", "", "Accept: */*", kit.Numbered(0, "Age: 100")},
	} {
		for _, dry := range []bool{false, true} {
			kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
				h := kit.Public(door, kit.Minute).DryRun(dry).Handler(c.handler)
				for i := range 100 {
					kit.Get(h, fmt.Sprint("/", i%10), c.header)
				}
				if a := door.Advice(); len(a) != 1 || a[0].Cause != c.cause || a[0].Name != c.name || a[0].Fix != "" || a[0].Share != 1 || !strings.Contains(a[0].Problem, c.name) {
					t.Errorf("dry %v: got %+v, want %s %s and no line", dry, a, c.cause, c.name)
				}
			})
		}
	}
}

func TestOneDifferentResponseWithdrawsALineForGood(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { kit.Say(w, r.Header.Get("X-Who")[:3]) }))
		for round, offered := range []bool{true, false, false} {
			for i := range 1000 {
				kit.Get(h, fmt.Sprint("/", i%3), fmt.Sprint("X-Who: ann-", round, "-", i))
			}
			if a := door.Advice(); len(a) != 1 || a[0].Name != "X-Who" || (a[0].Fix != "") != offered {
				t.Errorf("round %d: got %+v", round, a)
			}
			if offered {
				kit.Get(h, "/0", "X-Who: bob")
				kit.Get(h, "/1", "X-Who: bob") // in case two pages share a cell
			}
			kit.Pass(time.Hour)
		}
	})
}

func TestAdviceAfterThreeVisitsToEachProduct(t *testing.T) {
	for name, visit := range map[string]func(target string, i int) *http.Request{
		"clickid": func(target string, i int) *http.Request {
			return kit.Request("GET", fmt.Sprint(target, "?clickid=", i))
		},
		"Acme-Hop": func(target string, i int) *http.Request {
			return kit.Request("GET", target, fmt.Sprint("Acme-Hop: ", i))
		},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, kit.Minute).Handler(http.HandlerFunc(page))
			for i := range 3000 {
				kit.Do(h, visit(fmt.Sprint("/p/", i%1000), i))
			}
			if a := door.Advice(); len(a) != 1 || a[0].Name != name || a[0].Fix == "" || a[0].Share < 0.5 {
				t.Errorf("got %+v", a)
			}
		})
	}
}

func TestWithoutLanguagesTheLogSaysSoOnce(t *testing.T) {
	bilingual := site{func(r *http.Request) string { return r.Header.Get("Accept-Language")[:2] }, spellings}
	u := setup{policy: kit.Minute, audience: doorstep.Public}
	before, advice, log := bilingual.play(t, u, "/p/%d", false)
	if len(advice) != 1 || advice[0].Name != "Accept-Language" || advice[0].Fix != "" || !strings.Contains(advice[0].Problem, "Config.Languages") {
		t.Errorf("got %+v, want the cause and no line", advice)
	}
	if strings.Count(log, "\n") != 1 || !strings.Contains(log, "Config.Languages") || strings.Contains(log, "IgnoreHeaders") {
		t.Errorf("the log is %q", log)
	}
	u.config.Languages = []string{"en", "de"}
	if after, advice, log := bilingual.play(t, u, "/p/%d", false); after < before+0.25 || len(advice) > 0 || log != "" {
		t.Errorf("with Languages the hit rate went from %.2f to %.2f, and left %+v and the log %q", before, after, advice, log)
	}
}

func TestAdviceForWhatAPlatformAdds(t *testing.T) {
	for name, lines := range map[string]func(visitor int) []string{
		"Cloudfront-Viewer-Asn, Cloudfront-Viewer-Latitude, Cloudfront-Viewer-Postal-Code": func(n int) []string {
			return []string{
				fmt.Sprintf("Cloudfront-Viewer-Address: 203.0.113.%d:%d", n%250, n), "Cloudfront-Viewer-Country: US", "Cloudfront-Is-Mobile-Viewer: false",
				fmt.Sprint("Cloudfront-Viewer-Asn: ", n%7), fmt.Sprint("Cloudfront-Viewer-Postal-Code: ", n%300), fmt.Sprint("Cloudfront-Viewer-Latitude: 34.", n%300),
			}
		},
		"_23300": func(n int) []string { return []string{fmt.Sprint("Cookie: _23300=2b66d85fa6a2c6f", n%3)} }, // one of Traefik's three servers
	} {
		t.Run(name, func(t *testing.T) {
			s := site{nil, func(target string, _ int, random *rand.Rand) *http.Request {
				return kit.Request("GET", target, lines(random.IntN(5000))...)
			}}
			u := setup{policy: kit.Minute, audience: doorstep.Public}
			before, advice, _ := s.play(t, u, "/p/%d", false)
			if len(advice) != 1 || advice[0].Name != name || advice[0].Fix == "" {
				t.Fatalf("got %+v", advice)
			}
			if after, _, _ := s.play(t, u.with(t, advice[0].Fix), "/p/%d", false); before > 0.1 || after < 0.85 {
				t.Errorf("the hit rate went from %.2f to %.2f for %+v", before, after, advice)
			}
		})
	}
}

func TestTheSameTrafficGivesTheSameAdvice(t *testing.T) {
	s, u := site{nil, onHalf(oneOf(8, "X-Build: "))}, setup{policy: kit.Minute, audience: doorstep.Public}
	_, first, _ := s.play(t, u, "/p/%d", false)
	if _, second, _ := s.play(t, u, "/p/%d", false); len(first) == 0 || !slices.Equal(first, second) {
		t.Errorf("got %+v, and then %+v", first, second)
	}
}

func TestALineIsWithdrawnHoweverManyInputsChooseTheResponse(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(answering(func(r *http.Request) string { return r.URL.RawQuery + r.Header.Get("X-Who")[:3] }))
		for i := range 100 {
			kit.Get(h, fmt.Sprint("/", i), "X-Who: ann")
			kit.Get(h, fmt.Sprint("/", i, "?filter", i, "=1"), "X-Who: ann")
		}
		for i := range 2000 {
			kit.Get(h, "/me", fmt.Sprint("X-Who: ", []string{"ann", "bob"}[i/1500], i))
		}
		if a := door.Advice(); slices.ContainsFunc(a, func(a doorstep.Advice) bool { return a.Fix != "" }) {
			t.Errorf("got %+v, want no line", a)
		}
	})
}
