package main

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/metrics"
)

type shop struct {
	db   *database
	door *doorstep.Door
	log  *slog.Logger
}

// routes chooses each read's policy by what a stale answer would cost.
func (s *shop) routes() http.Handler {
	// Whatever reaches the database shares one ceiling, and has a bucket for its route.
	origin := s.door.Chain().Limit(doorstep.Rate{PerSecond: 2000, Burst: 4000}).Ceiling(64)
	public := origin.For(doorstep.Public)

	// An old listing is better than none.
	listing := public.Cache(doorstep.Policy{
		TTL:                  45 * time.Second,
		StaleWhileRevalidate: 15 * time.Second,
		StaleIfError:         10 * time.Minute,
		IgnoreQuery:          []string{"utm_*"},
	})
	// A product page states a price, so it is never served past its time.
	product := public.Cache(doorstep.Policy{TTL: 45 * time.Second, IgnoreQuery: []string{"utm_*"}})
	account := origin.For(doorstep.PerUser(userID)).Cache(doorstep.Policy{TTL: 5 * time.Second})
	// A tenant's overlapping requests share one report, and drain only that tenant's bucket.
	report := origin.For(doorstep.PerUser(tenantID)).Coalesce(doorstep.Flight{}).
		Limit(doorstep.Rate{PerSecond: 0.5, Burst: 3, Tenant: tenantID})

	// These three go outside the chain, so that what they turn away spends no token.
	unchanged := s.door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state", "firmware"}})
	oneAtATime := s.door.Lock(doorstep.Lock{Key: func(r *http.Request) string { return "card:" + chi.URLParam(r, "id") }})
	quota := s.door.Quota(doorstep.Quota{Requests: 20, Window: time.Minute, Key: doorstep.ByPeer})

	r := chi.NewRouter()
	r.Use(middleware.Recoverer, middleware.GetHead)

	// A real shop serves this on an internal port.
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(s.door))
	r.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	r.With(listing.Handler).Get("/products", s.handle(s.listProducts))
	r.With(product.Handler).Get("/products/{id}", s.handle(s.getProduct))
	r.With(quota, product.Handler).Get("/deal", s.handle(s.getDeal))
	r.With(authenticate, account.Handler).Get("/me", s.handle(s.me))
	r.With(authenticate, report.Handler).Get("/report", s.handle(s.report))

	// A real shop authenticates these too.
	r.With(origin.Handler).Put("/products/{id}", s.handle(s.putProduct))
	r.With(unchanged.Handler, origin.Handler).Post("/telemetry", s.handle(s.postTelemetry))
	r.With(oneAtATime.Handler, origin.Handler).Post("/cards/{id}/redeem", s.handle(s.redeem))
	// A balance is never cached or coalesced.
	r.With(origin.Handler).Get("/cards/{id}", s.handle(s.getCard))
	return r
}
