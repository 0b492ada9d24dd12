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

func ExampleChain_Limit() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	// Two reports at once, and then one a minute.
	h := door.Chain().Limit(doorstep.Rate{PerSecond: 1.0 / 60, Burst: 2}).Handler(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "report") }))

	for range 3 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest("GET", "/report", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

func ExampleDoor_Quota() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	// The load balancer appends the client's address, and then its own.
	quota := door.Quota(doorstep.Quota{Name: "search", Requests: 2, Window: time.Hour, Key: doorstep.ByForwardedFor(1)})
	h := quota(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "results") }))

	for _, client := range []string{"198.51.100.1", "198.51.100.1", "198.51.100.1", "198.51.100.2"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", "/search", nil)
		r.Header.Set("X-Forwarded-For", client+", 203.0.113.9")
		h.ServeHTTP(w, r)
		fmt.Println(client, w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 198.51.100.1 200 1
	// 198.51.100.1 200 0
	// 198.51.100.1 429 0
	// 198.51.100.2 200 1
}

func ExampleDoor_Lock() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer door.Close()

	lock := door.Lock(doorstep.Lock{
		Key:  func(r *http.Request) string { return "card:" + r.PathValue("id") },
		Wait: doorstep.Off,
	})
	mux := http.NewServeMux()
	mux.Handle("POST /cards/{id}/redeem", lock.Handler(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "redeemed") })))
	redeem := func() int {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest("POST", "/cards/7/redeem", nil))
		return w.Code
	}

	// A job takes the same lock without HTTP.
	err = lock.Do(context.Background(), "card:7", func(context.Context) error {
		fmt.Println("during the job:", redeem())
		return nil
	})
	fmt.Println("after it:", redeem(), err)
	// Output:
	// during the job: 409
	// after it: 200 <nil>
}
