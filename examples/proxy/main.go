// Command proxy puts a Public chain in front of any HTTP server, so that any
// HTTP tool can try doorstep.
//
//	go run ./examples/proxy -origin http://127.0.0.1:3000 -ttl 10s
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/redisstore"
)

type options struct {
	listen      string
	origin      *url.URL
	policy      doorstep.Policy
	rate        doorstep.Rate
	maxInFlight int
	redis       *redis.Options
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "proxy:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("proxy", flag.ExitOnError)
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `address` to listen on")
	origin := flags.String("origin", "", "the `URL` to forward to (required)")
	flags.DurationVar(&o.policy.TTL, "ttl", 0, "the lifetime of responses that declare none (default: store only those that do)")
	flags.DurationVar(&o.policy.StaleWhileRevalidate, "stale-while-revalidate", 0, "how long to serve an expired response while it is refreshed")
	flags.DurationVar(&o.policy.StaleIfError, "stale-if-error", 0, "how long to serve an expired response in place of an error")
	flags.BoolVar(&o.policy.Compress, "compress", false, "keep responses as gzip, and unpack them for clients that do not accept it")
	flags.Float64Var(&o.rate.PerSecond, "rate", 0, "requests a second to the origin (default: no limit)")
	flags.IntVar(&o.rate.Burst, "burst", 0, "the burst that -rate allows (default: one second's worth)")
	flags.IntVar(&o.maxInFlight, "max-in-flight", 0, "requests at the origin at once (default: no limit)")
	redisURL := flags.String("redis", "", "join the other proxies of this origin through this Redis `URL`, and share -rate with them")
	_ = flags.Parse(args) // exits on an error

	if *redisURL != "" {
		if o.redis, err = redis.ParseURL(*redisURL); err != nil {
			return o, errors.New("-redis needs a URL such as redis://127.0.0.1:6379") // err may quote a password
		}
		o.rate.Fleet = true
	}
	o.origin, err = url.Parse(*origin)
	switch {
	case err != nil || o.origin.Host == "" || o.origin.Scheme != "http" && o.origin.Scheme != "https":
		return o, errors.New("-origin needs a URL such as http://127.0.0.1:3000")
	case o.rate.Burst != 0 && o.rate.PerSecond == 0:
		return o, errors.New("-burst needs -rate")
	case min(o.policy.TTL, o.policy.StaleWhileRevalidate, o.policy.StaleIfError) < 0:
		return o, errors.New("-ttl, -stale-while-revalidate and -stale-if-error cannot be negative")
	case o.rate.PerSecond < 0 || min(o.rate.Burst, o.maxInFlight) < 0:
		return o, errors.New("-rate, -burst and -max-in-flight cannot be negative")
	}
	return o, nil
}

func run() error {
	o, err := parse(os.Args[1:])
	if err != nil {
		return err
	}
	var config doorstep.Config
	if o.redis != nil {
		logging.Disable() // go-redis would log each failed dial; doorstep logs an outage once
		client := redis.NewClient(o.redis)
		defer client.Close()
		// The origin is in the namespace, so that proxies of different origins can share one Redis.
		config.Shared = redisstore.New(client, "proxy:"+o.origin.Scheme+"://"+o.origin.Host+o.origin.EscapedPath())
	}
	door, err := doorstep.New(config)
	if err != nil {
		return err
	}
	defer door.Close()

	// No WriteTimeout: the origin may stream.
	server := &http.Server{Addr: o.listen, Handler: handler(door, o), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	slog.Info("proxying", "listen", o.listen, "origin", o.origin.Host)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		return server.Close() // streams never end by themselves
	}
	return nil
}

func handler(door *doorstep.Door, o options) http.Handler {
	o.policy.HeedCDN = true // the origin's CDN-Cache-Control is meant for a cache such as this
	chain := door.Chain().For(doorstep.Public).Cache(o.policy)
	if o.rate.PerSecond != 0 {
		chain = chain.Limit(o.rate)
	}
	if o.maxInFlight != 0 {
		chain = chain.Ceiling(o.maxInFlight)
	}
	return chain.Handler(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(o.origin)
			r.SetXForwarded()
			r.Out.Host = r.In.Host
		},
		// Left to itself, the transport would ask for gzip and unpack it under the origin's ETag.
		Transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute},
	})
}
