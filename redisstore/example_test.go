package redisstore_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/redisstore"
)

// Two nodes with one namespace share a quota, as they do pages, locks and invalidations.
func ExampleNew() {
	server, err := miniredis.Run() // in place of your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	for _, node := range []string{"a", "b"} {
		store := redisstore.New(rdb, "shop")
		store.Timeout = 5 * time.Second // the default is 150 ms
		door, err := doorstep.New(doorstep.Config{Shared: store})
		if err != nil {
			fmt.Println(err)
			return
		}
		quota := door.Quota(doorstep.Quota{Name: "search", Requests: 20, Window: time.Minute})

		w := httptest.NewRecorder()
		quota(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest("GET", "/search", nil))
		fmt.Println("node", node, "leaves", w.Header().Get("X-RateLimit-Remaining"))
		_ = door.Close()
	}
	// Output:
	// node a leaves 19
	// node b leaves 18
}
