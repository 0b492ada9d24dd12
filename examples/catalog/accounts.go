package main

import (
	"context"
	"net/http"
	"strings"
)

type user struct {
	Name   string `json:"name"`
	Tenant string `json:"tenant"`
}

// demoTokens stand in for a session store.
var demoTokens = map[string]user{
	"alice": {"alice", "north"},
	"carol": {"carol", "north"},
	"bob":   {"bob", "south"},
}

type userKey struct{}

// authenticate goes outside the chain: it must run for cache hits too.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		u, ok := demoTokens[strings.TrimSpace(token)]
		if !ok || !strings.EqualFold(scheme, "Bearer") {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeProblem(w, problem{http.StatusUnauthorized, "Send Authorization: Bearer alice, bob or carol."})
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, u)))
	})
}

func userOf(r *http.Request) user {
	u, _ := r.Context().Value(userKey{}).(user)
	return u
}

func userID(r *http.Request) string   { return userOf(r).Name }
func tenantID(r *http.Request) string { return userOf(r).Tenant }

func (s *shop) me(w http.ResponseWriter, r *http.Request) error {
	account := struct {
		user
		Orders int `json:"orders"`
	}{user: userOf(r)}
	s.log.Info("query", "for", "account")
	err := s.db.QueryRowContext(r.Context(), `SELECT count(*) FROM orders WHERE customer = $1`, account.Name).Scan(&account.Orders)
	if err != nil {
		return err
	}
	return writeJSON(w, account)
}

// report reads all of a tenant's orders, so each tenant may ask only so often.
func (s *shop) report(w http.ResponseWriter, r *http.Request) error {
	sales := struct {
		Tenant   string `json:"tenant"`
		Orders   int    `json:"orders"`
		Products int    `json:"products"`
		Revenue  int64  `json:"revenue"`
	}{Tenant: tenantID(r)}
	s.log.Info("query", "for", "report")
	err := s.db.QueryRowContext(r.Context(), `
		SELECT count(*), count(DISTINCT p.id), coalesce(sum(p.price), 0)
		FROM orders o JOIN products p ON p.id = o.product_id
		WHERE o.tenant = $1`, sales.Tenant).Scan(&sales.Orders, &sales.Products, &sales.Revenue)
	if err != nil {
		return err
	}
	return writeJSON(w, sales)
}
