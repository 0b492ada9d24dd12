package doorstep_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/doorstep/doorstep"
)

func Example() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	origin := door.Chain().Limit(doorstep.Rate{PerSecond: 60, Burst: 180}).Ceiling(20)
	catalog := origin.For(doorstep.Public).Cache(doorstep.Policy{TTL: 45 * time.Second})

	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", catalog.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		doorstep.Tag(r.Context(), "products")
		fmt.Fprintln(w, "a teapot")
	})))

	get := func() {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/42", nil))
		fmt.Println(w.Header().Get("Cache-Status"))
	}
	get()
	get()
	_ = door.Invalidate(context.Background(), "products") // fails only in a fleet
	get()
	// Output:
	// doorstep; fwd=uri-miss; stored; detail=cold
	// doorstep; hit
	// doorstep; fwd=uri-miss; stored; detail=invalidated
}

func ExamplePerUser() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	// In a real service this reads what the auth middleware verified.
	userID := func(r *http.Request) string { name, _, _ := r.BasicAuth(); return name }
	account := door.Chain().For(doorstep.PerUser(userID)).Cache(doorstep.Policy{TTL: 5 * time.Second})
	me := account.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "hello ", userID(r))
	}))

	for _, name := range []string{"a", "b", "a"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/me", nil)
		r.SetBasicAuth(name, "")
		me.ServeHTTP(w, r)
		fmt.Printf("%s (%s)\n", w.Body, w.Header().Get("Cache-Status"))
	}
	// Output:
	// hello a (doorstep; fwd=uri-miss; stored; detail=cold)
	// hello b (doorstep; fwd=uri-miss; stored; detail=cold)
	// hello a (doorstep; hit)
}

func ExampleObserve() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	accessLog := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r, result := doorstep.Observe(r)
			next.ServeHTTP(w, r)
			fmt.Println(result().Route, result().Outcome)
		})
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "teapot") })
	h := accessLog(door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).Handler(mux))

	for range 2 {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/42", nil))
	}
	fmt.Println(door.Stats().LoadMultiple(), "requests a handler run")
	// Output:
	// GET /products/{id} miss
	// GET /products/{id} hit
	// 2 requests a handler run
}

func ExampleDoor_SkipUnchanged() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	unchanged := door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state"}})
	for _, message := range []string{
		`{"device":"d1","state":"on","at":1}`,
		`{"device":"d1","state":"on","at":2}`,
		`{"device":"d1","state":"off","at":3}`,
	} {
		_, err := unchanged.Do(context.Background(), []byte(message), func(context.Context) error {
			fmt.Println("writing", message)
			return nil
		})
		if err != nil {
			log.Print(err)
		}
	}
	// Output:
	// writing {"device":"d1","state":"on","at":1}
	// writing {"device":"d1","state":"off","at":3}
}
