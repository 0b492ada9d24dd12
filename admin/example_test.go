package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/admin"
)

// A script purges a tag through the page's JSON.
func ExampleHandler() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		panic(err)
	}
	defer door.Close()
	products := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).
		Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			doorstep.Tag(r.Context(), "products")
			fmt.Fprint(w, "tea, coffee")
		}))
	products.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/products", nil))

	// Serve the page on an internal port, since it answers whoever reaches it.
	page := admin.Handler(door, admin.Options{Authorize: func(*http.Request) bool { return true }})

	purge := httptest.NewRequest("POST", "/?format=json", strings.NewReader("action=purge&by=tag&target=products"))
	purge.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	reply := httptest.NewRecorder()
	page.ServeHTTP(reply, purge)

	var result struct{ Done string }
	if err := json.Unmarshal(reply.Body.Bytes(), &result); err != nil {
		panic(err)
	}
	fmt.Println(result.Done)
	// Output: Purged the tag "products": 1 matched on this node.
}
