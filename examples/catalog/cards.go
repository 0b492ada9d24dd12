package main

import (
	"context"
	"net/http"
	"time"
)

type card struct {
	Balance int64 `json:"balance"`
}

// getCard fails rather than answer late: by then the balance may have changed.
func (s *shop) getCard(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	id, err := pathID(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	s.log.Info("query", "for", "card")
	var c card
	if err := s.db.QueryRowContext(ctx, `SELECT balance FROM cards WHERE id = $1`, id).Scan(&c.Balance); err != nil {
		return err
	}
	return writeJSON(w, c)
}
