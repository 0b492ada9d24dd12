package main

import (
	"encoding/json"
	"net/http"

	"github.com/gorilla/mux"
)

func gorillaRoutes(s shop) http.Handler {
	healthz := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }
	get := func(w http.ResponseWriter, r *http.Request) {
		p, err := s.product(r.Context(), mux.Vars(r)["id"])
		if err != nil {
			w.WriteHeader(statusOf(err))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(p) // fails only if the client has gone
	}
	rename := func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 64<<10)
		if err := s.rename(r.Context(), mux.Vars(r)["id"], r.PostFormValue("name")); err != nil {
			w.WriteHeader(statusOf(err))
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}

	r := mux.NewRouter()
	r.Handle("/healthz", s.origin.Handler(http.HandlerFunc(healthz))).Methods(http.MethodGet)
	r.Handle("/products/{id}", s.pages.Handler(http.HandlerFunc(get))).Methods(http.MethodGet)
	r.Handle("/products/{id}/rename", s.origin.Handler(http.HandlerFunc(rename))).Methods(http.MethodPost)
	return r
}

// gorillaRoute is the door's Config.Route, which gives each route its own bucket and statistics.
func gorillaRoute(r *http.Request) string {
	route := mux.CurrentRoute(r)
	if route == nil {
		return ""
	}
	pattern, _ := route.GetPathTemplate() // "" for a route that has no path
	return pattern
}
