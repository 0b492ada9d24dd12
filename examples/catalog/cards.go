package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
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

// redeem runs under the card's lock, which makes redemptions take turns. What
// keeps the books right is the transaction, and its check of the balance.
func (s *shop) redeem(w http.ResponseWriter, r *http.Request) error {
	id, err := pathID(r)
	if err != nil {
		return err
	}
	order, err := readJSON[struct {
		Amount int64 `json:"amount"`
	}](w, r)
	if err != nil {
		return err
	}
	if order.Amount <= 0 {
		return problem{http.StatusBadRequest, "amount must be a whole number, 1 or more."}
	}

	ctx := r.Context()
	s.log.Info("query", "for", "redemption")
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after Commit
	var c card
	err = tx.QueryRowContext(ctx,
		`UPDATE cards SET balance = balance - $1 WHERE id = $2 AND balance >= $1 RETURNING balance`, order.Amount, id).Scan(&c.Balance)
	if errors.Is(err, sql.ErrNoRows) {
		if err = tx.QueryRowContext(ctx, `SELECT balance FROM cards WHERE id = $1`, id).Scan(&c.Balance); err == nil {
			err = problem{http.StatusUnprocessableEntity, fmt.Sprintf("The balance is only %d.", c.Balance)}
		}
	}
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO ledger (card_id, amount) VALUES ($1, $2)`, id, order.Amount); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	return writeJSON(w, c)
}
