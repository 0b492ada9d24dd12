package middleware_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A crowd starts a service on each node, sends them the requests, and returns the replies.
type crowd func(config doorstep.Config, service func(*doorstep.Door) http.Handler, requests ...*http.Request) []kit.Reply

// everyWay runs test for callers who come in turn and for callers who overlap, on one node and on two that they take turns at.
func everyWay(t *testing.T, name string, test func(*testing.T, crowd)) {
	t.Helper()
	for _, nodes := range []int{1, 2} {
		for _, overlap := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/nodes=%d,overlap=%t", name, nodes, overlap), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					test(t, func(config doorstep.Config, service func(*doorstep.Door) http.Handler, requests ...*http.Request) []kit.Reply {
						handlers := deploy(t, nodes, config, service)
						calls, replies := make([]*kit.Call, len(requests)), make([]kit.Reply, len(requests))
						for i, r := range requests {
							if calls[i] = kit.Start(handlers[i%nodes], r); !overlap {
								calls[i].Wait()
								kit.Pass(50 * time.Millisecond) // for the entry to reach Redis
							}
						}
						for i, call := range calls {
							replies[i] = call.Wait()
						}
						return replies
					})
				})
			})
		}
	}
}

// deploy returns the service on one node alone, or on each node of a fleet.
func deploy(t *testing.T, nodes int, config doorstep.Config, service func(*doorstep.Door) http.Handler) (handlers []http.Handler) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if nodes == 1 {
		return []http.Handler{service(kit.Door(t, config))}
	}
	redis := doortest.NewRedis(t)
	for range nodes {
		handlers = append(handlers, service(redis.NewDoor(config)))
	}
	kit.Pass(5 * time.Second)
	return handlers
}

// cachedPublicly returns the service that has h behind the usual chain.
func cachedPublicly(h http.Handler) func(*doorstep.Door) http.Handler {
	return func(door *doorstep.Door) http.Handler { return kit.Public(door, kit.Minute).Handler(h) }
}

// answering returns an origin that takes 100 ms, and answers with text.
func answering(text func(*http.Request) string, headers ...string) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
		time.Sleep(100 * time.Millisecond)
		kit.Add(w.Header(), headers...)
		kit.Say(w, text(r))
	})
}

// wantBodies fails the test unless the replies are 200s with the bodies.
func wantBodies(t *testing.T, replies []kit.Reply, bodies ...string) {
	t.Helper()
	for i, body := range bodies {
		replies[i].Want(t, http.StatusOK, body)
	}
}

type (
	callerKey struct{}
	account   struct{ name string }
)

// carrying returns a request into whose context outer middleware has put the value.
func carrying(key, value any, headers ...string) *http.Request {
	r := get("/", headers...)
	return r.WithContext(context.WithValue(r.Context(), key, value))
}

func callerValue(r *http.Request) string { return fmt.Sprint(r.Context().Value(callerKey{})) }

func TestAResponseVariesByAPlainValue(t *testing.T) {
	type price struct {
		currency string
		rate     float64
	}
	type namedKey struct{ name string }
	for name, c := range map[string]struct{ key, a, b any }{
		"strings":             {callerKey{}, "EUR", "USD"},
		"absent first":        {callerKey{}, nil, "USD"},
		"absent second":       {callerKey{}, "EUR", nil},
		"absent and empty":    {callerKey{}, nil, ""},
		"numbers":             {callerKey{}, 1, 2},
		"types":               {callerKey{}, 1, int64(1)},
		"bools":               {callerKey{}, false, true},
		"structs":             {callerKey{}, price{"EUR", 1}, price{"EUR", 1.1}},
		"arrays":              {callerKey{}, [2]string{"ab", "c"}, [2]string{"a", "bc"}},
		"a string key":        {"currency", "EUR", "USD"},
		"a pointer for a key": {&namedKey{"currency"}, "EUR", "USD"},
		"a key with no name":  {new(int), "EUR", "USD"},
	} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			describe := func(v any) string { return fmt.Sprintf("%T %v", v, v) }
			origin := answering(func(r *http.Request) string {
				ctx, cancel := context.WithTimeout(r.Context(), time.Second)
				defer cancel()
				return describe(ctx.Value(c.key))
			})
			replies := serve(doorstep.Config{}, cachedPublicly(origin),
				carrying(c.key, c.a), carrying(c.key, c.b), carrying(c.key, c.b), carrying(c.key, c.a))
			wantBodies(t, replies, describe(c.a), describe(c.b), describe(c.b), describe(c.a))
			origin.WantRuns(t, 2)
		})
	}
}

func TestAValueThatIsNotReadCostsNoRun(t *testing.T) {
	everyWay(t, "", func(t *testing.T, serve crowd) {
		origin := kit.Numbered(time.Second)
		wantBodies(t, serve(doorstep.Config{}, cachedPublicly(origin), carrying(callerKey{}, "EUR"), carrying(callerKey{}, &account{})), "v1", "v1")
	})
}

func TestAnUnknownValueStopsSharing(t *testing.T) {
	chains := map[string]func(doorstep.Chain) doorstep.Chain{
		"Public":   func(c doorstep.Chain) doorstep.Chain { return c.For(doorstep.Public).Cache(kit.Minute) },
		"Everyone": func(c doorstep.Chain) doorstep.Chain { return c.For(doorstep.Everyone).Cache(kit.Minute) },
		"zero TTL": func(c doorstep.Chain) doorstep.Chain { return c.For(doorstep.Public).Cache(doorstep.Policy{}) },
		"Coalesce": func(c doorstep.Chain) doorstep.Chain { return c.For(doorstep.Public).Coalesce(doorstep.Flight{}) },
		"OrPublic": func(c doorstep.Chain) doorstep.Chain {
			return c.For(doorstep.PerUser(byHeader("Authorization")).OrPublic()).Cache(kit.Minute)
		},
	}
	for kind, of := range map[string]func(name string) any{
		"pointer":           func(name string) any { return &account{name} },
		"map":               func(name string) any { return map[string]string{"sub": name} },
		"slice in a struct": func(name string) any { return struct{ roles []string }{[]string{name}} },
	} {
		for name, chain := range chains {
			everyWay(t, kind+"/"+name, func(t *testing.T, serve crowd) {
				origin := answering(callerValue, "Cache-Control: max-age=60")
				replies := serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler { return chain(door.Chain()).Handler(origin) },
					carrying(callerKey{}, of("ann")), carrying(callerKey{}, of("bob")), get("/"), carrying(callerKey{}, of("cy")))
				wantBodies(t, replies, fmt.Sprint(of("ann")), fmt.Sprint(of("bob")), "<nil>", fmt.Sprint(of("cy")))
			})
		}
	}
}

func TestAnUnknownTypeIsLoggedOnce(t *testing.T) {
	for _, dry := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var log kit.Log
			h := kit.Public(kit.Door(t, doorstep.Config{Logger: log.Logger()}), kit.Minute).DryRun(dry).Handler(answering(callerValue))
			for range 5 {
				kit.Do(h, carrying(callerKey{}, &account{"a secret name"}))
				kit.Pass(time.Hour)
			}
			text := log.String()
			if strings.Count(text, "HarmlessContext") != 1 || !strings.Contains(text, "*middleware_test.account") || strings.Contains(text, "secret") {
				t.Errorf("dry run %t: the log should name the type once, and not the value:\n%s", dry, text)
			}
		})
	}
}

func TestAHarmlessValueChangesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		key      any
		value    func() any
		harmless []string
	}{
		"a logger":         {key: callerKey{}, value: func() any { return slog.New(slog.DiscardHandler) }},
		"a database":       {key: callerKey{}, value: func() any { return new(sql.DB) }},
		"the server":       {key: http.ServerContextKey, value: func() any { return new(http.Server) }},
		"a request ID":     {key: chimw.RequestIDKey, value: func() any { return fmt.Sprint("host/abcdefghij-", chimw.NextRequestID()) }},
		"a value's type":   {callerKey{}, func() any { return new(account) }, []string{"*middleware_test.account"}},
		"a key's type":     {callerKey{}, func() any { return new(account) }, []string{"middleware_test.callerKey"}},
		"an ID of our own": {callerKey{}, func() any { return chimw.NextRequestID() }, []string{"middleware_test.callerKey"}},
	} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			origin := answering(func(r *http.Request) string { return fmt.Sprint(r.Context().Value(c.key) != nil) })
			replies := serve(doorstep.Config{HarmlessContext: c.harmless}, cachedPublicly(origin), carrying(c.key, c.value()), carrying(c.key, c.value()))
			wantBodies(t, replies, "true", "true")
			origin.WantRuns(t, 1)
		})
	}
}

func TestARequestIDInTheBodyReachesNobodyElse(t *testing.T) {
	everyWay(t, "", func(t *testing.T, serve crowd) {
		origin := answering(func(r *http.Request) string { return chimw.GetReqID(r.Context()) })
		replies := serve(doorstep.Config{}, cachedPublicly(origin), carrying(chimw.RequestIDKey, "host/a-01"), carrying(chimw.RequestIDKey, "host/a-02"))
		wantBodies(t, replies, "host/a-01", "host/a-02")
	})
}

func TestUnderPerUserAnUnknownValueIsTheUsers(t *testing.T) {
	everyWay(t, "", func(t *testing.T, serve crowd) {
		origin := answering(callerValue)
		as := func(name string) *http.Request { return carrying(callerKey{}, &account{name}, "Authorization: "+name) }
		replies := serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
			return door.Chain().For(doorstep.PerUser(byHeader("Authorization"))).Cache(kit.Minute).Handler(origin)
		}, as("ann"), as("bob"), as("bob"), as("ann"))
		wantBodies(t, replies, "&{ann}", "&{bob}", "&{bob}", "&{ann}")
		origin.WantRuns(t, 2)
	})
}

func TestEachOfAUsersDevicesGetsItsOwnToken(t *testing.T) {
	for name, config := range map[string]doorstep.Config{"default": {}, "a hidden cookie": {SessionCookies: []string{"user"}}} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			origin := answering(callerValue)
			on := func(device string) *http.Request {
				return carrying(callerKey{}, &account{device}, "Cookie: user=ann; guard="+device)
			}
			replies := serve(config, func(door *doorstep.Door) http.Handler {
				chain := door.Chain().For(doorstep.PerUser(func(*http.Request) string { return "ann" })).Cache(kit.Minute)
				return around(chain.Handler(origin), func(w http.ResponseWriter, _ *http.Request) { w.Header().Add("Vary", "Cookie") })
			}, on("phone"), on("laptop"), on("laptop"), on("phone"))
			wantBodies(t, replies, "&{phone}", "&{laptop}", "&{laptop}", "&{phone}")
			origin.WantRuns(t, 2)
		})
	}
}

func TestATokenFromBehindATimeOutAndAnOpaqueWriterIsItsOwn(t *testing.T) {
	for name, token := range map[string]func(string) any{"plain": func(s string) any { return s }, "unknown": func(s string) any { return &account{s} }} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			replies := serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
				h := cachedPublicly(answering(callerValue))(door)
				return http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					h.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
				}), time.Minute, "")
			}, carrying(callerKey{}, token("one")), carrying(callerKey{}, token("two")))
			wantBodies(t, replies, fmt.Sprint(token("one")), fmt.Sprint(token("two")))
		})
	}
}

func TestAChainOutsideVariesByWhatAnInnerEntryDoes(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		inner := kit.Public(door, doorstep.Policy{TTL: time.Hour}).Handler(answering(callerValue))
		h := kit.Public(door, kit.Minute).Handler(around(inner, func(http.ResponseWriter, *http.Request) {}))
		for range 2 { // the second time, only the inner entries are left
			kit.Do(h, carrying(callerKey{}, "EUR")).Want(t, 200, "EUR")
			kit.Do(h, carrying(callerKey{}, "USD")).Want(t, 200, "USD")
			kit.Pass(2 * time.Minute)
		}
	})
}

func TestARefreshIsInTheBackgroundOnlyAfterPlainValues(t *testing.T) {
	for name, c := range map[string]struct {
		value any
		waits bool
	}{"plain": {"EUR", false}, "a logger": {slog.Default(), false}, "unknown": {&account{}, true}} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			origin := answering(callerValue)
			h := door.Chain().For(doorstep.PerUser(byHeader("Authorization"))).Cache(lenient).Handler(origin)
			kit.Do(h, carrying(callerKey{}, c.value, "Authorization: ann"))
			kit.Pass(lenient.TTL)
			if reply := kit.Do(h, carrying(callerKey{}, c.value, "Authorization: ann")); reply.Took > 0 != c.waits {
				t.Errorf("the request took %v", reply.Took)
			}
			kit.Pass(time.Second)
			kit.Do(h, carrying(callerKey{}, c.value, "Authorization: ann")).WantStatus(t, 200, "Cache-Status: doorstep; hit")
			origin.WantRuns(t, 2)
		})
	}
}

// As under an old chi, or an adapter that is built once: what the context points to is given to the next request.
func TestAPooledValueIsNeverReadAfterItsRequest(t *testing.T) {
	for name, harmless := range map[string][]string{"unknown": nil, "called harmless": {"*middleware_test.account"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				door, pooled := kit.Door(t, doorstep.Config{HarmlessContext: harmless}), new(account)
				chain := door.Chain().For(doorstep.PerUser(byHeader("Authorization"))).Cache(lenient)
				h := http.TimeoutHandler(chain.Handler(answering(callerValue)), time.Minute, "")
				for range 3 {
					for _, user := range []string{"ann", "bob", "cy"} {
						pooled.name = user
						kit.Do(h, carrying(callerKey{}, pooled, "Authorization: "+user)).Want(t, 200, "&{"+user+"}")
					}
					kit.Pass(lenient.TTL)
				}
			})
		})
	}
}
