package middleware

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
)

// A Refusal describes a request that a layer turned away.
type Refusal struct {
	// Status is the status to send.
	Status int
	// Layer is "flight", "bucket", "ceiling", "quota", "lock" or "skip".
	Layer string
	// Detail is a sentence for the client. It names the limit or the cause.
	Detail string
	// RetryAfter is when to come back, or zero if a retry would not help.
	RetryAfter time.Duration
}

func (x exchange) refuse(refusal Refusal) {
	x.state.SetOutcome(counters.Refused, refusal.Layer)
	x.sendRefusal(refusal)
}

func (x exchange) sendRefusal(refusal Refusal) {
	h := x.w.Header()
	h.Set("Cache-Control", "no-store")
	if refusal.RetryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(ceilSeconds(refusal.RetryAfter), 10))
	}
	t := &intercept.Writer{Client: x.w, BeforeSend: func(t *intercept.Writer) {
		if t.Status < http.StatusBadRequest { // a refusal must never pass for a response
			t.Status = refusal.Status
		}
	}}
	switch {
	case x.state.Background, request.DemandOf(x.r.Context()).Check: // no client was refused
	case x.node == nil:
		writeProblem(t, x.r, refusal)
	default:
		x.node.config.Refuse(t, x.r, refusal)
	}
	if t.Status == 0 {
		t.WriteHeader(refusal.Status)
	}
}

// overloaded returns a 503 whose Retry-After is jittered, so that clients who
// were refused together do not return together.
func overloaded(layer, detail string) Refusal {
	wait := time.Duration(1+rand.N(3)) * time.Second
	return Refusal{Status: http.StatusServiceUnavailable, Layer: layer, Detail: detail, RetryAfter: wait}
}

func ceilSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

func writeProblem(w http.ResponseWriter, _ *http.Request, refusal Refusal) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(refusal.Status)
	_ = json.NewEncoder(w).Encode(struct { // nothing can be done for a client that has gone
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{http.StatusText(refusal.Status), refusal.Status, refusal.Detail})
}
