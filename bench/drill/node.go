//go:build linux

package main

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/pgwatch"
	"github.com/doorstep/doorstep/redisstore"
)

// A way is what stands between the requests and the database.
type way int

const (
	noCache way = iota
	withCacheAside
	withDoorstep
	withPgwatch
)

var ways = [...]way{noCache, withCacheAside, withDoorstep, withPgwatch}

func (w way) String() string {
	return [...]string{"no cache", "cache-aside", "doorstep", "doorstep+pgwatch"}[w]
}

// nodeVariable makes this program a node, and holds its settings as JSON.
const nodeVariable = "DOORSTEP_DRILL_NODE"

type nodeSettings struct {
	Way                     way
	Listen, Redis, Postgres string
}

// startNode runs a node in a process of its own, and returns its address.
func startNode(s nodeSettings) (*child.Server, string, error) {
	addr, err := child.FreeAddr()
	if err != nil {
		return nil, "", err
	}
	s.Listen = addr.String()
	settings, err := json.Marshal(s)
	if err != nil {
		return nil, "", err
	}
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), nodeVariable+"="+string(settings))
	server, err := child.Serve(cmd, addr, syscall.SIGKILL)
	return server, s.Listen, err
}

// serveNode serves until the process is killed.
func serveNode(settings string) error {
	var s nodeSettings
	if err := json.Unmarshal([]byte(settings), &s); err != nil {
		return err
	}
	size := strconv.Itoa(poolSize)
	config, err := pgxpool.ParseConfig(s.Postgres + "&pool_min_conns=" + size + "&pool_max_conns=" + size)
	if err != nil {
		return err
	}
	o := &origin{}
	get, put := handle(o.read), handle(o.write)
	switch s.Way {
	case noCache:
	case withCacheAside:
		c := newCacheAside(o, s.Redis)
		get, put = handle(c.read), handle(c.write)
	case withDoorstep, withPgwatch:
		if get, put, err = behindDoorstep(o, s, config); err != nil {
			return err
		}
	}
	if o.pool, err = pgxpool.NewWithConfig(context.Background(), config); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", get)
	mux.Handle("PUT /products/{id}", put)
	mux.HandleFunc("GET /queries", o.serveQueries)
	return (&http.Server{Addr: s.Listen, Handler: mux, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

func behindDoorstep(o *origin, s nodeSettings, config *pgxpool.Config) (get, put http.Handler, _ error) {
	door, err := doorstep.New(doorstep.Config{Shared: redisstore.New(redis.NewClient(&redis.Options{Addr: s.Redis}), "drill")})
	if err != nil {
		return nil, nil, err
	}
	database := door.Chain().Limit(doorstep.Rate{PerSecond: 500, Burst: 1000}).Adapt(doorstep.Adaptive{})
	catalog := database.For(doorstep.Public).Cache(doorstep.Policy{TTL: ttl, StaleWhileRevalidate: ttl / 4, StaleIfError: 10 * ttl})
	if s.Way == withPgwatch {
		config.ConnConfig.Tracer, err = pgwatch.New(door, s.Postgres, pgwatch.Options{})
		return catalog.Handler(handle(o.read)), database.Handler(handle(o.write)), err
	}

	get = catalog.Handler(handle(func(ctx context.Context, id int) ([]byte, error) {
		doorstep.Tag(ctx, "products")
		return o.read(ctx, id)
	}))
	put = database.Handler(handle(func(ctx context.Context, id int) ([]byte, error) {
		body, err := o.write(ctx, id)
		if id == everything { // any other write invalidates its own URL
			_ = door.Invalidate(ctx, "products") // an error means only that the fleet will hear later
		}
		return body, err
	}))
	return get, put, nil
}
