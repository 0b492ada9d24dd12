package middleware_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/middleware"
	"github.com/doorstep/doorstep/redisstore"
)

// checkingAll runs test with a door that checks every hit.
func checkingAll(t *testing.T, name string, test func(*testing.T, *doorstep.Door, *kit.Log)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var log kit.Log
			test(t, kit.Door(t, doorstep.Config{Check: 1, Logger: log.Logger()}), &log)
		})
	})
}

func wantMismatches(t *testing.T, door *doorstep.Door, want int) []doorstep.Mismatch {
	t.Helper()
	s := door.Stats()
	if len(s.Mismatches) != want || s.Mismatched != uint64(want) || s.DryRun.Mismatches != 0 {
		t.Fatalf("got %+v, counted as %d and %d dry; want %d", s.Mismatches, s.Mismatched, s.DryRun.Mismatches, want)
	}
	return s.Mismatches
}

func TestChecksAreCountedForEachRoute(t *testing.T) {
	for share, every := range map[float64]int{0: 1000, 0.01: 100, 1.0 / 3: 3, 1: 1, doorstep.Off: math.MaxInt} {
		door := kit.Door(t, doorstep.Config{Check: share})
		mux, origin := http.NewServeMux(), kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) { page(w, r) })
		mux.Handle("/a", kit.Public(door, kit.Minute).Handler(origin))
		mux.Handle("/b", kit.Public(door, kit.Minute).Handler(origin))
		for hits := range 2001 {
			kit.Get(mux, "/a").Want(t, 200, "/a")
			if kit.Get(mux, "/b"); origin.Runs() != 2*(1+hits/every) {
				t.Fatalf("Check %v: %d runs after %d hits of each route", share, origin.Runs(), hits)
			}
		}
		if s := door.Stats(); s.Bypasses["check"] != uint64(origin.Runs()-2) || s.HandlerRuns != uint64(origin.Runs()) || s.Mismatched != 0 {
			t.Errorf("Check %v: got %+v", share, s.Counts)
		}
	}
	for _, share := range []float64{1000, -0.5, math.NaN()} {
		if _, err := doorstep.New(doorstep.Config{Check: share}); err == nil || !strings.Contains(err.Error(), "Config.Check") {
			t.Errorf("Check %v: got the error %v", share, err)
		}
	}
}

func TestACheckFindsAForgottenInvalidation(t *testing.T) {
	checkingAll(t, "public", func(t *testing.T, door *doorstep.Door, log *kit.Log) {
		var version atomic.Int64
		h := kit.Public(door, kit.Minute).Handler(versioned(&version))
		kit.Get(h, "/a%20b?q="+secret, "Via: "+secret)
		kit.Get(h, "/other")
		kit.Pass(7 * time.Second)
		version.Add(1)
		kit.Get(h, "/a%20b?q="+secret, "User-Agent: curl").Want(t, 200, "v1", "Cache-Status: doorstep; fwd=bypass; detail=check")
		want := doorstep.Mismatch{Route: "(unmatched)", Time: time.Now(), Path: "/a%20b", Age: 8 * time.Second, Tags: []string{"t"}, Headers: []string{"User-Agent", "Via"}}
		if got := wantMismatches(t, door, 1)[0]; !reflect.DeepEqual(got, want) || strings.Count(log.String(), "/a%20b") != 1 || strings.Contains(log.String(), secret) {
			t.Errorf("got %+v, want %+v; logged %s", got, want, log)
		}
		kit.Do(h, kit.Request("HEAD", "/other")).WantStatus(t, 200, "Cache-Status: doorstep; hit")
		kit.Pass(3 * time.Second)
		kit.Get(h, "/a%20b?q="+secret).Want(t, 200, "v1")
		version.Add(1) // it is found again, and not taken for a clock
		kit.Get(h, "/a%20b?q="+secret).Want(t, 200, "v2")
		if m := wantMismatches(t, door, 2); m[0].EveryRun || door.Stats().MissReasons["invalidated"] != 1 {
			t.Errorf("got %+v", door.Stats())
		}
	})
	checkingAll(t, "private, and deleted", func(t *testing.T, door *doorstep.Door, log *kit.Log) {
		h := door.Chain().For(doorstep.PerUser(byHeader("Authorization"))).Cache(kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			if run > 2 {
				http.NotFound(w, r)
				return
			}
			doorstep.Tag(r.Context(), "orders", "order:7")
			kit.Say(w, "order")
		}))
		kit.Get(h, "/"+secret, "Authorization: ann")
		kit.Get(h, "/"+secret, "Authorization: bob")
		if reply := kit.Get(h, "/"+secret, "Authorization: ann"); reply.Code != 404 || !strings.Contains(reply.Field("Cache-Control"), "private") {
			t.Errorf("got %d %v", reply.Code, reply.Header())
		}
		if m := wantMismatches(t, door, 1)[0]; m.Path != "" || fmt.Sprint(m.Tags) != "[order:7 orders]" || strings.Contains(log.String(), secret) {
			t.Errorf("got %+v, and logged %s", m, log)
		}
		kit.Do(h, kit.Request("HEAD", "/"+secret, "Authorization: bob")).WantStatus(t, 200, "Cache-Status: doorstep; hit")
	})
}

func TestACheckRunsTheRequestAsItCame(t *testing.T) {
	checkingAll(t, "", func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, IgnoreCookies: []string{"currency"}}).Handler(echo("Cookie", "Cache-Control: max-age=60"))
		kit.Get(h, "/").Want(t, 200, "")
		kit.Get(h, "/", "Cookie: currency=EUR").Want(t, 200, "currency=EUR")
		if m := wantMismatches(t, door, 1)[0]; fmt.Sprint(m.Headers) != "[Cookie]" {
			t.Errorf("got %+v", m)
		}
		kit.Get(h, "/").Want(t, 200, "")
	})
}

func TestAMismatchDropsOnlyItsOwnQueryBody(t *testing.T) {
	checkingAll(t, "", func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
		suffix := ""
		h := kit.Public(door, kit.Minute).ReadOnly().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			query, _ := io.ReadAll(r.Body)
			kit.Say(w, string(query)+suffix)
		}))
		post := func(query, want string) {
			r := kit.Request("POST", "/graphql")
			r.Body, r.ContentLength = io.NopCloser(strings.NewReader(query)), int64(len(query))
			kit.Do(h, r).Want(t, 200, want)
		}
		post("a", "a")
		post("b", "b")
		suffix = "!"
		post("a", "a!")
		post("a", "a!")
		post("b", "b!")
		wantMismatches(t, door, 2)
	})
}

func TestAMismatchIsDroppedFromTheFleet(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		var version atomic.Int64
		node := func(check float64) (*doorstep.Door, http.Handler) {
			door := kit.Door(t, doorstep.Config{Check: check, Shared: redisstore.New(env.Client(), "shop")})
			return door, kit.Public(door, kit.Minute).Handler(versioned(&version))
		}
		door, checking := node(1)
		_, other := node(doorstep.Off)
		kit.Get(other, "/")
		kit.Pass(time.Second)
		version.Add(1)
		kit.Get(checking, "/").Want(t, 200, "v0") // from Redis
		kit.Get(checking, "/").Want(t, 200, "v1")
		if m := wantMismatches(t, door, 1)[0]; fmt.Sprint(m.Tags, m.Headers) != "[t] [(unknown)]" {
			t.Errorf("got %+v", m)
		}
		kit.Get(checking, "/").Want(t, 200, "v1")
		kit.Get(other, "/").Want(t, 200, "v1")
	})
}

func TestAnInvalidationDuringACheckIsNoMismatch(t *testing.T) {
	for name, outdate := range map[string]func(*doorstep.Door, context.Context, ...string) error{"hard": (*doorstep.Door).Invalidate, "soft": (*doorstep.Door).Expire} {
		checkingAll(t, name, func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
			var version atomic.Int64
			h := kit.Public(door, doorstep.Policy{TTL: time.Minute, StaleWhileRevalidate: time.Hour}).Handler(versioned(&version))
			kit.Get(h, "/")
			version.Add(1)
			checked := kit.StartGet(h, "/")
			if err := outdate(door, t.Context(), "t"); err != nil {
				t.Fatal(err)
			}
			checked.Wait().Want(t, 200, "v1")
			wantMismatches(t, door, 0)
		})
	}
}

func TestAPageThatDiffersOnEveryRunIsReportedOnce(t *testing.T) {
	for _, dry := range []bool{false, true} {
		checkingAll(t, fmt.Sprint("dry ", dry), func(t *testing.T, door *doorstep.Door, log *kit.Log) {
			h := kit.Public(door, kit.Minute).DryRun(dry).Handler(kit.Numbered(time.Second))
			for i := range 200 {
				kit.Get(h, "/", fmt.Sprint("X-Request-Id: ", i))
			}
			s := door.Stats()
			if len(s.Mismatches) != 1 || !s.Mismatches[0].EveryRun || s.Mismatched != 1 || strings.Count(log.String(), "every run") != 1 || s.Misses > 6 {
				t.Errorf("got %+v, and logged %s", s, log)
			}
		})
	}
}

func TestALeakIsNotTakenForAClock(t *testing.T) {
	// A shared run sees Via, and does not see the cookie.
	for _, line := range []string{"Via: %d", "Cookie: _ga=%d"} {
		for _, dry := range []bool{false, true} {
			checkingAll(t, fmt.Sprint(line, ", dry ", dry), func(t *testing.T, door *doorstep.Door, log *kit.Log) {
				name, _, _ := strings.Cut(line, ":")
				h := kit.Public(door, kit.Minute).DryRun(dry).Handler(answering(func(r *http.Request) string { return "for " + r.Header.Get(name) }))
				for i := range 40 {
					kit.Get(h, "/", fmt.Sprintf(line, i))
				}
				s := door.Stats()
				if s.Mismatched < 20 || strings.Contains(log.String(), "every run") {
					t.Errorf("counted %d, and logged %s", s.Mismatched, log)
				}
				for _, m := range s.Mismatches {
					if m.EveryRun || fmt.Sprint(m.Headers) != "["+name+"]" {
						t.Fatalf("got %+v", m)
					}
				}
			})
		}
	}
}

func TestAClockIsFoundAmongManyVisitors(t *testing.T) {
	checkingAll(t, "", func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
		h := kit.Public(door, kit.Minute).Handler(kit.Numbered(time.Millisecond))
		for i := range 100 {
			r := kit.Request("GET", "/", fmt.Sprint("User-Agent: browser ", i*i%7), fmt.Sprint("Cookie: _ga=", i))
			r.RemoteAddr = fmt.Sprintf("203.0.113.%d:80", i)
			kit.Do(h, r)
		}
		if s := door.Stats(); len(s.Mismatches) != 1 || !s.Mismatches[0].EveryRun {
			t.Errorf("got %+v", s.Mismatches)
		}
	})
}

func TestACheckReadsAHandlersOwnGzip(t *testing.T) {
	for _, compress := range []bool{false, true} {
		checkingAll(t, fmt.Sprint("compress ", compress), func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
			price := "1"
			h := kit.Public(door, doorstep.Policy{TTL: time.Minute, Compress: compress}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/plain")
				w.Header().Set("Content-Encoding", "gzip")
				packer := gzip.NewWriter(w)
				_, _ = packer.Write([]byte(longText + price))
				_ = packer.Close()
			}))
			kit.Get(h, "/", "Accept-Encoding: gzip")
			kit.Get(h, "/", "Accept-Encoding: gzip")
			wantMismatches(t, door, 0)
			price = "2"
			kit.Get(h, "/", "Accept-Encoding: gzip")
			wantMismatches(t, door, 1)
		})
	}
}

func TestAMismatchCountsTagsWithoutNames(t *testing.T) {
	checkingAll(t, "", func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
		h := kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			doorstep.Tag(r.Context(), "own")
			request.RunOf(r.Context()).Tag([]invalidation.Tag{invalidation.Named("a row"), invalidation.Named("a table")}) // as pgwatch does
			kit.Say(w, fmt.Sprint(run))
		}))
		kit.Get(h, "/")
		kit.Get(h, "/")
		if tags := wantMismatches(t, door, 1)[0].Tags; len(tags) != 2 || tags[0] != "own" || !strings.HasPrefix(tags[1], "(2 from pgwatch") {
			t.Errorf("got %q", tags)
		}
	})
}

func TestChecksTakeNoTokenFromRequests(t *testing.T) {
	checkingAll(t, "", func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
		origin := answering(func(*http.Request) string { return "page" })
		h := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 30}).Handler(origin)
		for range 100 {
			kit.Get(h, "/")
		}
		origin.WantRuns(t, 1+3)
		for i := range 29 {
			kit.Get(h, fmt.Sprint("/", i)).Want(t, 200, "page")
		}
		kit.Get(h, "/one-too-many").WantStatus(t, 429)
	})
}

func TestACheckNeverFailsARequest(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"a 500":       func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", 500) },
		"a large 500": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, longText, 500) },
		"a 429":       func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusTooManyRequests) },
		"silence":     func(http.ResponseWriter, *http.Request) {},
		"a hang":      func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"half a page": func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, "<html><body>") },
		"errors":      func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, `{"errors":["no"]}`) },
		"a short body": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9")
			kit.Say(w, "half")
		},
		"a panic after a flush": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Half", "1")
			kit.Say(w, "half")
			w.(http.Flusher).Flush()
			panic("planned")
		},
	} {
		checkingAll(t, name, func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
				if run == 1 {
					kit.Say(w, "good")
				} else {
					fail(w, r)
				}
			})
			h := kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: 100}).Coalesce(doorstep.Flight{}).Ceiling(1).Handler(origin)
			kit.Get(h, "/")
			kit.Get(h, "/").Want(t, 200, "good", "Cache-Status: doorstep; hit", "X-Half: ")
			kit.Get(http.TimeoutHandler(h, time.Second, ""), "/").Want(t, 200, "good")
			origin.WantRuns(t, 3)
			wantMismatches(t, door, 0)
		})
	}
}

func TestARefusedCheckIsAHitAtOnce(t *testing.T) {
	for name, limit := range map[string]func(doorstep.Chain) doorstep.Chain{
		"bucket":  func(c doorstep.Chain) doorstep.Chain { return c.Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 2}) },
		"ceiling": func(c doorstep.Chain) doorstep.Chain { return c.Ceiling(1) },
		"adapt":   func(c doorstep.Chain) doorstep.Chain { return c.Adapt(doorstep.Adaptive{Max: 1}) },
	} {
		checkingAll(t, name, func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
			h := limit(kit.Public(door, kit.Minute)).Handler(kit.Numbered(100 * time.Millisecond))
			kit.Get(h, "/")
			busy := kit.StartGet(h, "/busy")
			reply := kit.Get(h, "/")
			reply.Want(t, 200, "v1", "Cache-Status: doorstep; hit", "Retry-After: ")
			wantTook(t, reply, 0)
			busy.Wait()
			if s := door.Stats(); s.MemoryHits != 1 || len(s.Refusals) > 0 || s.HandlerRuns != 2 {
				t.Errorf("got %+v", s.Counts)
			}
		})
	}
}

func TestACheckedHitHasTheFormThatWasAskedFor(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"plain": func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, longText) },
		"its own ETag and ranges": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Etag", `"own"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(longText))
		},
		"its own gzip": func(w http.ResponseWriter, r *http.Request) {
			if w.Header().Set("Content-Type", "text/plain"); r.Header.Get("Accept-Encoding") == "" {
				kit.Say(w, longText)
				return
			}
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			_, _ = packer.Write([]byte(longText))
			_ = packer.Close()
		},
	} {
		checkingAll(t, name, func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
			policy := doorstep.Policy{TTL: time.Minute, Compress: true}
			h, unchecked := kit.Public(door, policy).Handler(handler), kit.Public(kit.Door(t, doorstep.Config{Check: doorstep.Off}), policy).Handler(handler)
			kit.Get(unchecked, "/")
			tag := kit.Get(h, "/").Field("Etag")
			for _, method := range []string{"GET", "HEAD"} {
				for _, header := range []string{"Via: 1", "Accept-Encoding: gzip", "If-None-Match: " + tag, `If-None-Match: "old"`, "Range: bytes=2-5"} {
					want := kit.Do(unchecked, kit.Request(method, "/", header))
					kit.Do(h, kit.Request(method, "/", header)).Want(t, want.Code, want.Body.String(),
						"Etag: "+want.Field("Etag"), "Content-Encoding: "+want.Field("Content-Encoding"), "Cache-Control: "+want.Field("Cache-Control"))
				}
			}
			if wantMismatches(t, door, 0); door.Stats().HandlerRuns != 5 {
				t.Errorf("got %+v", door.Stats().Counts)
			}
		})
	}
}

func TestACheckPassesOnWhatCannotBeShared(t *testing.T) {
	checkingAll(t, "", func(t *testing.T, door *doorstep.Door, _ *kit.Log) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: 100}).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if run == 2 {
				w.Header().Set("Set-Cookie", "session=1")
			}
			if kit.Say(w, "page"); run == 4 {
				kit.Say(w, longText)
			}
		}))
		kit.Get(h, "/")
		kit.Get(h, "/").Want(t, 200, "page", "Set-Cookie: session=1")
		kit.Get(h, "/").Want(t, 200, "page", "Set-Cookie: ")
		wantMismatches(t, door, 0)
		kit.Get(h, "/").Want(t, 200, "page"+longText)
		wantMismatches(t, door, 1)
	})
}

func TestACheckJoinsNoFlightInside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, err := middleware.NewNode(middleware.Config{Check: 1, Logger: new(kit.Log).Logger()})
		if err != nil {
			t.Fatal(err)
		}
		defer node.Close()
		inner := middleware.Coalesce(node, middleware.Public, middleware.Flight{})(echo("Via"))
		h := middleware.Cache(node, middleware.Public, kit.Minute)(around(inner, func(http.ResponseWriter, *http.Request) {}))
		kit.Get(h, "/", "Via: ann")
		for i, reply := range kit.Herd(3, func(i int) kit.Reply { return kit.Get(h, "/", fmt.Sprint("Via: ", i)) }) {
			reply.Want(t, 200, fmt.Sprint(i))
		}
	})
}
