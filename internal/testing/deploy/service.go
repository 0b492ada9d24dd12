// Package deploy tests a rolling deploy: the released version and this one on one
// Redis. This file is built into both, so it uses only what both have.
package deploy

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/redisstore"
)

// Requests is the quota of /quota.
const Requests = 6

// User names a request's user.
func User(r *http.Request) string { return r.Header.Get("Authorization") }

// Join returns a door on client. Its time-out is such that a busy machine does not pass for an outage.
func Join(client redis.UniversalClient) (*doorstep.Door, error) {
	store := redisstore.New(client, "shop")
	store.Timeout = 10 * time.Second
	return doorstep.New(doorstep.Config{Shared: store})
}

// Service returns a node's routes. A page's body is the node's name and the number of its run.
func Service(door *doorstep.Door, name string) *http.ServeMux {
	var runs atomic.Int64
	page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		doorstep.Tag(r.Context(), r.URL.Path)
		_, _ = fmt.Fprint(w, name, runs.Add(1))
	})
	policy := doorstep.Policy{TTL: time.Hour}
	mux := http.NewServeMux()
	mux.Handle("/pages/", door.Chain().For(doorstep.Public).Cache(policy).Handler(page))
	mux.Handle("/me/", door.Chain().For(doorstep.PerUser(User)).Cache(policy).Handler(page))
	mux.Handle("/own/", door.Chain().For(doorstep.PerUser(User)).Cache(policy).InvalidateOwn().Handler(page))
	mux.Handle("POST /create", door.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.URL.RawQuery)
		w.WriteHeader(http.StatusCreated)
	})))
	mux.Handle("DELETE /pages/", door.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
	})))
	mux.Handle("DELETE /telemetry", door.Chain().Handler(page))

	call := func(pattern string, f func(*http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := f(r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	call("POST /tag", func(r *http.Request) error { return door.Invalidate(r.Context(), r.URL.RawQuery) })
	call("POST /expire", func(r *http.Request) error { return door.Expire(r.Context(), r.URL.RawQuery) })
	call("POST /url", func(r *http.Request) error { return door.InvalidateURL(r.Context(), r.URL.RawQuery) })
	call("POST /prefix", func(r *http.Request) error { return door.InvalidatePrefix(r.Context(), r.URL.RawQuery) })
	call("POST /all", func(r *http.Request) error { return door.InvalidateAll(r.Context()) })

	// With a query, the holder answers at once and keeps the lock until its body ends.
	lock := door.Lock(doorstep.Lock{Key: func(*http.Request) string { return "card" }, Wait: 50 * time.Millisecond, TTL: time.Minute})
	mux.Handle("POST /lock", lock.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			_ = control.Flush()
			_, _ = io.Copy(io.Discard, r.Body)
		}
	})))

	unchanged := door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state"}})
	mux.Handle("POST /telemetry", unchanged.Handler(door.Chain().Handler(page)))
	call("POST /forget", func(r *http.Request) error { return unchanged.Forget(r.Context(), r.URL.RawQuery) })

	mux.Handle("GET /quota", door.Quota(doorstep.Quota{Requests: Requests, Window: time.Hour, Key: User})(page))
	mux.Handle("GET /named", door.Quota(doorstep.Quota{Name: "named", Requests: Requests, Window: time.Hour, Key: User})(page))
	mux.Handle("GET /peer", door.Quota(doorstep.Quota{Requests: Requests, Window: 2 * time.Hour})(page))
	return mux
}
