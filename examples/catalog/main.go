// Command catalog is a small shop behind doorstep, made to be copied. Start with
// routes.go, which gives each route its chain.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/redisstore"
)

type options struct {
	listen, admin, sqlite, postgres, redis string
}

func main() {
	var o options
	flag.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `address` to listen on")
	flag.StringVar(&o.admin, "admin", "127.0.0.1:8081", "the `address` for operators, which the public must not reach")
	flag.StringVar(&o.sqlite, "sqlite", ":memory:", "the SQLite `file`")
	flag.StringVar(&o.postgres, "postgres", "", "use the PostgreSQL database at this `DSN`, and not SQLite")
	flag.StringVar(&o.redis, "redis", "", "join a fleet through this Redis `URL`; the nodes must share their database too")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout, slog.Default())
	stop()
	if err != nil {
		slog.Error("stopped", "error", err)
		os.Exit(1)
	}
}

// run serves until ctx ends, and then lets the requests in progress finish.
func run(ctx context.Context, o options, out io.Writer, log *slog.Logger) error {
	open, source := openSQLite, o.sqlite
	if o.postgres != "" {
		open, source = openPostgres, o.postgres
	}
	db, err := open(ctx, source)
	if err != nil {
		return err
	}
	defer db.Close()

	config := doorstep.Config{Logger: log, Languages: []string{"en"}}
	if o.redis != "" {
		redisOptions, err := redis.ParseURL(o.redis)
		if err != nil {
			return errors.New("-redis needs a URL such as redis://127.0.0.1:6379") // err may quote a password
		}
		logging.Disable() // go-redis would log each failed dial; doorstep logs an outage once
		client := redis.NewClient(redisOptions)
		defer client.Close()
		config.Shared = redisstore.New(client, "catalog")
	}
	door, err := doorstep.New(config)
	if err != nil {
		return err
	}
	defer door.Close() // before the database, which its refreshes use

	public, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer public.Close()
	private, err := net.Listen("tcp", o.admin)
	if err != nil {
		return fmt.Errorf("-admin: %w", err)
	}
	fmt.Fprint(out, strings.NewReplacer("URL", "http://"+public.Addr().String(), "ADMIN", "http://"+private.Addr().String()).Replace(tour))

	s := &shop{db: db, door: door, log: log}
	servers, ctx := errgroup.WithContext(ctx)
	servers.Go(func() error { return serve(ctx, public, s.routes()) })
	servers.Go(func() error { return serve(ctx, private, s.operatorRoutes()) })
	return servers.Wait()
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}

const tour = `Listening on URL. Each database query is logged here. Try:

  # 1,000 requests for a cold product are one query
  curl -sZ --parallel-immediate --parallel-max 300 -o /dev/null -w '%header{cache-status}\n' 'URL/products/7#[1-1000]' 2>/dev/null | sort | uniq -c

  # a search is a read, kept once as gzip; send either again for a hit
  curl -sS --compressed -D - -o /dev/null -d '{"name":"product 7"}' URL/search
  curl -sS --compressed -D - -o /dev/null -X QUERY -d '{"name":"product 7"}' URL/search

  # a write invalidates the product, the listing and the searches
  curl -i 'URL/products?attr.color=red&attr.size=3'
  curl -i -X PUT -d '{"name":"Teapot","price":1250,"attributes":{"color":"red","size":3}}' URL/products/7

  # cached for each user; and a bucket for each tenant, which five in a row empty
  curl -i -H 'Authorization: Bearer alice' URL/me
  curl -H 'Authorization: Bearer alice' 'URL/report#[1-5]'

  # never cached; and one redemption at a time
  curl -i URL/cards/1
  curl -d '{"amount":10}' URL/cards/1/redeem

  # a write, and then a skip (204)
  curl -i -d '{"device":"d1","state":"on","firmware":"1.2","at":"12:00"}' 'URL/telemetry#[1-2]'

  # a quota of 20 a minute, cache hits included
  curl 'URL/deal#[1-21]'

  # requests for each handler run
  curl -s ADMIN/metrics | grep ^doorstep_load

The operator's page is ADMIN/door/

`
