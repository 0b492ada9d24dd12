package main

import (
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/admin"
	"github.com/doorstep/doorstep/metrics"
)

type shop struct {
	db   *database
	door *doorstep.Door
	log  *slog.Logger
}

// routes chooses each read's policy by what a stale answer would cost.
func (s *shop) routes() http.Handler {
	// Whatever reaches the database has a bucket for its route, and shares one ceiling that finds its own limit.
	origin := s.door.Chain().Limit(doorstep.Rate{PerSecond: 2000, Burst: 4000}).Adapt(doorstep.Adaptive{})
	public := origin.For(doorstep.Public)

	// An old listing is better than none. Browsers and CDNs may keep it too, though no write can reach their copies.
	listing := public.Cache(doorstep.Policy{
		TTL:                  45 * time.Second,
		StaleWhileRevalidate: 15 * time.Second,
		StaleIfError:         10 * time.Minute,
		CacheControl:         "public, max-age=45, stale-while-revalidate=15",
		Compress:             true,
		IgnoreQuery:          doorstep.TrackingParameters(),
	})
	// A search comes as a POST or a QUERY, but changes nothing. Its body is part of the key.
	search := listing.ReadOnly()
	// A product page states a price, so it is never served past its time.
	product := public.Cache(doorstep.Policy{TTL: 45 * time.Second, Compress: true, IgnoreQuery: doorstep.TrackingParameters()})
	account := origin.For(doorstep.PerUser(userID)).Cache(doorstep.Policy{TTL: 5 * time.Second})
	// A tenant's overlapping requests share one report, and drain only that tenant's bucket.
	report := origin.For(doorstep.PerUser(tenantID)).Coalesce(doorstep.Flight{}).
		Limit(doorstep.Rate{PerSecond: 0.5, Burst: 3, Tenant: tenantID}).Priority(doorstep.Low)
	// In an overload, reports are refused first and payments last.
	payment := origin.Priority(doorstep.High)

	// These three go outside the chain, so that what they turn away spends no token.
	unchanged := s.door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state", "firmware"}})
	oneAtATime := s.door.Lock(doorstep.Lock{Key: func(r *http.Request) string { return "card:" + chi.URLParam(r, "id") }})
	quota := s.door.Quota(doorstep.Quota{Requests: 20, Window: time.Minute, Key: doorstep.ByPeer})

	r := chi.NewRouter()
	r.Use(middleware.Recoverer, middleware.GetHead)

	r.With(listing.Handler).Get("/products", s.handle(s.listProducts))
	r.With(search.Handler).Post("/search", s.handle(s.search))
	r.With(search.Handler).Query("/search", s.handle(s.search))
	r.With(product.Handler).Get("/products/{id}", s.handle(s.getProduct))
	r.With(quota, product.Handler).Get("/deal", s.handle(s.getDeal))
	r.With(authenticate, account.Handler).Get("/me", s.handle(s.me))
	r.With(authenticate, report.Handler).Get("/report", s.handle(s.report))

	// A real shop authenticates these too.
	r.With(origin.Handler).Put("/products/{id}", s.handle(s.putProduct))
	r.With(unchanged.Handler, origin.NoInvalidate().Handler).Post("/telemetry", s.handle(s.postTelemetry))
	r.With(oneAtATime.Handler, payment.Handler).Post("/cards/{id}/redeem", s.handle(s.redeem))
	// A balance is never cached or coalesced.
	r.With(origin.Handler).Get("/cards/{id}", s.handle(s.getCard))
	return r
}

// operatorRoutes are for a port that the public cannot reach.
func (s *shop) operatorRoutes() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(s.door))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/door/", http.StripPrefix("/door", admin.Handler(s.door, admin.Options{Authorize: isLocal})))
	return mux
}

// isLocal stands in for an operator's login. It checks the Host too, since a web
// page can have its own name resolve to 127.0.0.1, and so send requests from there.
func isLocal(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	return err == nil && peer.Addr().IsLoopback() && (strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback())
}
