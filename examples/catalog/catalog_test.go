package main

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

var quiet = slog.New(slog.DiscardHandler)

// inShop runs test on the real routes, with a new database and a clock of its own.
func inShop(t *testing.T, test func(t *testing.T, s *shop, h http.Handler)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{db: newDatabase(t), door: doortest.NewDoor(t, doorstep.Config{}), log: quiet}
		test(t, s, s.routes())
	})
}

func TestAThousandColdRequestsAreOneQuery(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop, h http.Handler) {
		got := doortest.Overlap(t, 1000, doortest.Request("GET /products/7", ""), h)
		if got.HandlerRuns() != 1 || got.Count(200) != 1000 {
			t.Errorf("%d runs answered %d requests", got.HandlerRuns(), got.Count(200))
		}
		got[999].WantBody(`"name":"Product 7"`)
		doortest.Get(t, s.operatorRoutes(), "/metrics").WantBody(`doorstep_load_multiple{route="/products/{id}"} 1000`)
		doortest.Do(t, h, doortest.Request("HEAD /products/7", "")).Want(200, doorstep.Hit)
	})
}

func TestAWriteReachesTheProductAndEveryPageOnEveryNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, redis := newDatabase(t), doortest.NewRedis(t)
		a := (&shop{db: db, door: redis.NewDoor(doorstep.Config{}), log: quiet}).routes()
		b := (&shop{db: db, door: redis.NewDoor(doorstep.Config{}), log: quiet}).routes()
		doortest.Get(t, a, "/products/21").Want(200, doorstep.Miss)
		doortest.Get(t, b, "/products?page=2").Want(200, doorstep.Miss).WantBody("Product 21")

		doortest.Do(t, a, doortest.Request("PUT /products/21", `{"name":"Teapot","price":5}`)).Want(200, doorstep.Bypass)
		doortest.Get(t, a, "/products/21").WantBody("Teapot")
		doortest.Pass(100 * time.Millisecond)
		doortest.Get(t, b, "/products?page=2").WantBody("Teapot")
	})
}

func TestTheListingFiltersOnAttributes(t *testing.T) {
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		for id, attributes := range map[string]string{
			"1": `{"size":30, "glazed":true, "it's \"odd\"":"50% <é>", "parts":{"lid":1}}`,
			"2": `{"size":"30", "glazed":1}`,
			"4": `{"size":30.0, "glazed":"no", "color":["red"]}`,
		} {
			doortest.Do(t, h, doortest.Request("PUT /products/"+id, `{"name":"Pot","price":1,"attributes":`+attributes+`}`)).Want(200, doorstep.Bypass)
		}
		doortest.Get(t, h, "/products/1").WantBody(`"parts":{"lid":1}`)

		for query, want := range map[string][]int64{
			"attr.size=30":                           {1, 2, 4},
			"attr.size=30&attr.glazed=true":          {1},
			"attr.glazed=1":                          {2},
			"attr.it's+%22odd%22=50%25+%3C%C3%A9%3E": {1},
			"attr.color=red&attr.size=30":            nil,
			"attr.color=red&attr.color=blue":         nil,
			"attr.color='+OR+true--":                 nil,
			"attr.color=red&attr.size=3&page=4":      {912, 927, 942, 957, 972, 987},
		} {
			var products []product
			if err := json.Unmarshal(doortest.Get(t, h, "/products?"+query).Want(200, doorstep.Miss).Body.Bytes(), &products); err != nil {
				t.Fatal(err)
			}
			if !slices.EqualFunc(products, want, func(p product, id int64) bool { return p.ID == id }) {
				t.Errorf("%s: got %v, want the ids %v", query, products, want)
			}
		}
	})
}

func TestVisitorsShareOneCompressedListing(t *testing.T) {
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		first := doortest.Get(t, h, "/products?utm_source=mail", "Cookie: _ga=1; AWSALB=a", "Accept-Encoding: gzip, br").Want(200, doorstep.Miss)
		if coding := first.Header().Get("Content-Encoding"); coding != "gzip" {
			t.Errorf("the coding is %q", coding)
		}
		doortest.Get(t, h, "/products?gclid=7", "Cookie: _ga=2; _fbp=b").Want(200, doorstep.Hit).WantBody("Product 20")
	})
}

func TestBrowsersMayKeepOnlyTheListing(t *testing.T) {
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		for target, want := range map[string]string{"/products": "public, max-age=45, stale-while-revalidate=15", "/products/7": "no-cache, max-age=0"} {
			if got := doortest.Get(t, h, target).Header().Get("Cache-Control"); got != want {
				t.Errorf("%s has Cache-Control %q, want %q", target, got, want)
			}
		}
	})
}

func TestASearchIsARead(t *testing.T) {
	for _, method := range []string{"POST", "QUERY"} {
		inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
			search := func(body string, outcome doorstep.Outcome, want ...int64) {
				t.Helper()
				var products []product
				err := json.Unmarshal(doortest.Do(t, h, doortest.Request(method+" /search", body)).Want(200, outcome).Body.Bytes(), &products)
				if err != nil || !slices.EqualFunc(products, want, func(p product, id int64) bool { return p.ID == id }) {
					t.Errorf("%s %s: got %v and the error %v, want the ids %v", method, body, products, err, want)
				}
			}
			search(`{"name":"DUCT 100"}`, doorstep.Miss, 100, 1000)
			search(`{"name":"DUCT 100","page":2}`, doorstep.Miss)
			search(`{"name":"%"}`, doorstep.Miss)
			search(`{"name":"DUCT 100"}`, doorstep.Hit, 100, 1000)

			doortest.Do(t, h, doortest.Request("PUT /products/3", `{"name":"100% tea\\pot","price":5}`)).Want(200, doorstep.Bypass)
			search(`{"name":"%"}`, doorstep.Miss, 3)
			search(`{"name":"a\\p"}`, doorstep.Miss, 3)
			search(`{"name":"t_a"}`, doorstep.Miss)
		})
	}
}

func TestWithoutTheDatabaseOnlyTheListingAnswers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop, h http.Handler) {
		doortest.Get(t, h, "/products").Want(200, doorstep.Miss)
		doortest.Get(t, h, "/cards/1").Want(200, doorstep.Bypass).WantBody(`{"balance":100}`)
		doortest.Pass(2 * time.Minute)

		s.db.SetMaxOpenConns(1)
		busy, err := s.db.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer busy.Close()
		doortest.Get(t, h, "/products").Want(200, doorstep.Stale).WantBody("Product 1")
		start := time.Now()
		if doortest.Get(t, h, "/cards/1").Want(504, doorstep.Bypass); time.Since(start) != time.Second {
			t.Errorf("the card failed after %v", time.Since(start))
		}
	})
}

func TestUsersAndTenantsAreKeptApart(t *testing.T) {
	const alice, bob, carol = "Authorization: Bearer alice", "Authorization: bearer bob", "Authorization: Bearer carol"
	inShop(t, func(t *testing.T, s *shop, h http.Handler) {
		doortest.NoLeak(t, s.door, h, doortest.Request("GET /me", "", alice), doortest.Request("GET /me", "", carol))
		doortest.NoLeak(t, s.door, h, doortest.Request("GET /report", "", alice), doortest.Request("GET /report", "", bob))
		doortest.Get(t, h, "/me").Want(401, "")

		doortest.Pass(time.Minute)
		for range 3 {
			doortest.Get(t, h, "/report", alice).Want(200, doorstep.Miss).WantBody("north")
		}
		doortest.Get(t, h, "/report", carol).Want(429, doorstep.Refused)
		doortest.Get(t, h, "/report", bob).Want(200, doorstep.Miss).WantBody("south")
	})
}

func TestRedemptionsNeverOverdraw(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop, h http.Handler) {
		got := doortest.Overlap(t, 50, doortest.Request("POST /cards/1/redeem", `{"amount":7}`), h)
		var booked int
		err := s.db.QueryRow(`SELECT sum(amount) FROM ledger`).Scan(&booked)
		if err != nil || booked != 98 || got.Count(200) != 14 || got.Count(422) != 36 {
			t.Errorf("%d succeeded, %d were short and %d was booked; error %v", got.Count(200), got.Count(422), booked, err)
		}
		doortest.Get(t, h, "/cards/1").WantBody(`{"balance":2}`)
	})
}

func TestTelemetryIsWrittenOnlyWhenItChanges(t *testing.T) {
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		send := func(body string) *doortest.Response {
			return doortest.Do(t, h, doortest.Request("POST /telemetry", body))
		}
		send(`{"device":"d1","state":"on","firmware":"1.2","at":"1"}`).Want(200, doorstep.Bypass)
		send(`{"firmware":"1.2","state":"on","device":"d1","at":"2"}`).Want(204, doorstep.Skipped)
		send(`{"device":"d1","state":"off","firmware":"1.2","at":"3"}`).Want(200, doorstep.Bypass)
	})
}

func TestTheDealHasAQuota(t *testing.T) {
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		doortest.Get(t, h, "/deal").Want(200, doorstep.Miss)
		for range 19 {
			doortest.Get(t, h, "/deal").Want(200, doorstep.Hit)
		}
		doortest.Get(t, h, "/deal").Want(429, doorstep.Refused)
		doortest.Get(t, h, "/products/1").Want(200, doorstep.Miss)
	})
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	inShop(t, func(t *testing.T, _ *shop, h http.Handler) {
		for _, c := range []struct {
			line, body string
			status     int
			cause      string
		}{
			{"GET /products/0", "", 404, "no such"},
			{"GET /products/07", "", 404, "no such"},
			{"GET /products?page=x", "", 400, "page"},
			{"GET /products?attr.size=%", "", 400, "escape"},
			{"GET /products?" + strings.Repeat("attr.a=1&", maxFilters+1), "", 400, "at most 8"},
			{"PUT /products/1", `{"name":"x","attributes":[]}`, 400, "attributes"},
			{"PUT /products/1", `{"name":"x","price":1,"attributes":{"a":[[[[[[[[]]]]]]]]}}`, 422, "8 deep"},
			{"PUT /products/1", `{"name":"x","price":1,"attributes":{"a":1e100000}}`, 422, "exponents"},
			{"PUT /products/1", "{\"name\":\"caf\xe9\"}", 400, "UTF-8"},
			{"PUT /products/1", `{"name":"x","price":9223372036854775807}`, 422, "price"},
			{"PUT /products/1", `{"price":"5"}`, 400, "price"},
			{"PUT /products/1", `{"name":"x","price":null}`, 422, "price"},
			{"PUT /products/1", `{"price":5}`, 422, "name"},
			{"PUT /products/9999", `{"name":"x","price":5}`, 404, "no such"},
			{"PUT /products/1", strings.Repeat(" ", maxBody+1), 413, "64 KiB"},
			{"POST /search", `{"name":" "}`, 400, "name"},
			{"QUERY /search", `{"name":"pot","page":-1}`, 400, "page"},
			{"POST /cards/1/redeem", `{"amount":-5}`, 400, "amount"},
			{"POST /cards/999/redeem", `{"amount":5}`, 404, "no such"},
			{"POST /telemetry", `{"state":"off"}`, 400, "device"},
		} {
			if got := doortest.Do(t, h, doortest.Request(c.line, c.body)).WantBody(c.cause); got.Code != c.status {
				t.Errorf("%s: got %d, want %d", c.line, got.Code, c.status)
			}
		}
	})
}
