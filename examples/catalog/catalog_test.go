package main

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
)

// A testShop is the real routes, on a new database.
type testShop struct {
	*shop
	http.Handler
	t       *testing.T
	logText *bytes.Buffer
}

func inShop(t *testing.T, test func(*testing.T, testShop)) {
	synctest.Test(t, func(t *testing.T) {
		db, err := openSQLite(t.Context(), ":memory:")
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		door, err := doorstep.New(doorstep.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer door.Close()
		var text bytes.Buffer
		s := &shop{db: db, door: door, log: slog.New(slog.NewTextHandler(&text, nil))}
		test(t, testShop{s, s.routes(), t, &text})
	})
}

// want makes a request such as "GET /me", and checks its status and part of its body.
func (s testShop) want(request, token, body string, status int, part string) {
	s.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, strings.NewReader(body))
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	if s.ServeHTTP(w, r); w.Code != status || !strings.Contains(w.Body.String(), part) {
		s.t.Errorf("%s: got %d %s, want %d with %s", request, w.Code, w.Body, status, part)
	}
}

func TestAThousandColdRequestsAreOneQuery(t *testing.T) {
	inShop(t, func(t *testing.T, s testShop) {
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { s.want("GET /products/7", "", "", 200, `"name":"Product 7"`) })
		}
		if wg.Wait(); strings.Count(s.logText.String(), "msg=query") != 1 {
			t.Errorf("the log is %s", s.logText)
		}
	})
}

func TestAWriteReachesTheProductAndEveryPage(t *testing.T) {
	inShop(t, func(_ *testing.T, s testShop) {
		s.want("GET /products/21", "", "", 200, "Product 21")
		s.want("GET /products?page=2", "", "", 200, "Product 21")
		s.want("PUT /products/21", "", `{"name":"Teapot","price":5}`, 200, "Teapot")
		s.want("GET /products/21", "", "", 200, "Teapot")
		s.want("GET /products?page=2", "", "", 200, "Teapot")
	})
}

func TestWithoutTheDatabaseOnlyTheListingAnswers(t *testing.T) {
	inShop(t, func(t *testing.T, s testShop) {
		s.want("GET /products", "", "", 200, "Product 1")
		s.want("GET /cards/1", "", "", 200, `{"balance":100}`)
		time.Sleep(2 * time.Minute)
		busy, err := s.db.Conn(context.Background()) // the only connection
		if err != nil {
			t.Fatal(err)
		}
		defer busy.Close()
		s.want("GET /products", "", "", 200, "Product 1")
		start := time.Now()
		if s.want("GET /cards/1", "", "", 504, "in time"); time.Since(start) != time.Second {
			t.Errorf("the card failed after %v", time.Since(start))
		}
	})
}

func TestUsersAndTenantsAreKeptApart(t *testing.T) {
	inShop(t, func(_ *testing.T, s testShop) {
		s.want("GET /me", "alice", "", 200, "alice")
		s.want("GET /me", "bob", "", 200, "bob")
		s.want("GET /me", "", "", 401, "Authorization")
		for range 3 {
			s.want("GET /report", "alice", "", 200, "north")
		}
		s.want("GET /report", "carol", "", 429, "rate")
		s.want("GET /report", "bob", "", 200, "south")
	})
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	inShop(t, func(_ *testing.T, s testShop) {
		s.want("GET /products/0", "", "", 404, "no such")
		s.want("GET /products/07", "", "", 404, "no such")
		s.want("GET /products?page=x", "", "", 400, "page")
		s.want("PUT /products/1", "", `{"price":"5"}`, 400, "price")
		s.want("PUT /products/1", "", `{"price":5}`, 422, "name")
		s.want("PUT /products/9999", "", `{"name":"x","price":5}`, 404, "no such")
		s.want("PUT /products/1", "", strings.Repeat(" ", maxBody+1), 413, "64 KiB")
	})
}

func TestRedemptionsNeverOverdraw(t *testing.T) {
	inShop(t, func(t *testing.T, s testShop) {
		var wg sync.WaitGroup
		var redeemed atomic.Int64
		for range 50 {
			wg.Go(func() {
				w := httptest.NewRecorder()
				s.ServeHTTP(w, httptest.NewRequest("POST", "/cards/1/redeem", strings.NewReader(`{"amount":7}`)))
				if w.Code == 200 {
					redeemed.Add(7)
				} else if w.Code != 409 && w.Code != 422 {
					t.Errorf("got %d %s", w.Code, w.Body)
				}
			})
		}
		wg.Wait()
		var booked int64
		if err := s.db.QueryRow(`SELECT sum(amount) FROM ledger`).Scan(&booked); err != nil || booked != 98 || redeemed.Load() != 98 {
			t.Errorf("redeemed %d and booked %d, error %v", redeemed.Load(), booked, err)
		}
		s.want("GET /cards/1", "", "", 200, `{"balance":2}`)
		s.want("POST /cards/1/redeem", "", `{"amount":-5}`, 400, "amount")
		s.want("POST /cards/999/redeem", "", `{"amount":5}`, 404, "no such")
	})
}

func TestTelemetryIsWrittenOnlyWhenItChanges(t *testing.T) {
	inShop(t, func(_ *testing.T, s testShop) {
		s.want("POST /telemetry", "", `{"device":"d1","state":"on","firmware":"1.2","at":"1"}`, 200, "on")
		s.want("POST /telemetry", "", `{"firmware":"1.2","state":"on","device":"d1","at":"2"}`, 204, "")
		s.want("POST /telemetry", "", `{"device":"d1","state":"off","firmware":"1.2","at":"3"}`, 200, "off")
		s.want("POST /telemetry", "", `{"state":"off"}`, 400, "device")
	})
}

func TestTheDealHasAQuota(t *testing.T) {
	inShop(t, func(_ *testing.T, s testShop) {
		for range 20 {
			s.want("GET /deal", "", "", 200, "Product")
		}
		s.want("GET /deal", "", "", 429, "quota")
		s.want("GET /products/1", "", "", 200, "Product")
	})
}
