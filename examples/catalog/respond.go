package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-chi/chi/v5"
)

// A problem is an error that is the client's to read.
type problem struct {
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func (p problem) Error() string { return p.Detail }

var errNotFound = problem{http.StatusNotFound, "There is no such resource."}

// handle gives a handler its time-out, and turns its error into a response. The
// time-out is inside the chain, so it bounds shared runs and background refreshes too.
func (s *shop) handle(handler func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		err := handler(w, r.WithContext(ctx))
		var p problem
		switch {
		case err == nil:
			return
		case errors.As(err, &p):
		case errors.Is(err, sql.ErrNoRows):
			p = errNotFound
		case isBadValue(err):
			p = problem{http.StatusBadRequest, "The database cannot hold this value: " + err.Error()}
		case errors.Is(err, context.DeadlineExceeded), ctx.Err() != nil:
			p = problem{http.StatusGatewayTimeout, "The database did not answer in time."}
		default:
			s.log.Error("request failed", "route", r.Pattern, "error", err)
			p = problem{http.StatusInternalServerError, "The request failed."}
		}
		writeProblem(w, p)
	}
}

func writeProblem(w http.ResponseWriter, p problem) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the client has gone
}

func writeJSON[T any](w http.ResponseWriter, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(body, '\n')) // fails only if the client has gone
	return nil
}

const maxBody = 64 << 10

func readJSON[T any](w http.ResponseWriter, r *http.Request) (value T, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return value, problem{http.StatusRequestEntityTooLarge, "The body is over 64 KiB."}
	}
	if err == nil && !utf8.Valid(body) {
		err = errors.New("it is not UTF-8")
	}
	if err == nil {
		err = json.Unmarshal(body, &value)
	}
	if err != nil {
		return value, problem{http.StatusBadRequest, "The body cannot be read: " + err.Error()}
	}
	return value, nil
}

// pathID accepts one spelling of each id, so that "/cards/01" is not a second
// name for a card, with a lock of its own.
func pathID(r *http.Request) (int64, error) {
	text := chi.URLParam(r, "id")
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || strconv.FormatInt(id, 10) != text {
		return 0, errNotFound
	}
	return id, nil
}
