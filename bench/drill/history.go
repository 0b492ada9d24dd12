//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// A history is all that happened in one way's run. Times count from its start.
type history struct {
	plan
	way       way
	exchanges []exchange
	queries   []query
	redisBack time.Duration
	cpu       time.Duration // of the nodes, Redis and PostgreSQL, after the warm-up
}

type exchange struct {
	request
	sent, done time.Duration
	status     int
	answers    []answer // the product that was read, or those that were written
}

type query struct {
	from, to time.Duration
}

// What doorstep promises of an invalidation on another node.
const (
	usualDelay   = 100 * time.Millisecond
	longestDelay = time.Second     // if a message is lost
	catchUp      = 3 * time.Second // from Redis's return
)

// binding says from when a write must be seen on a node.
func (h *history) binding(w exchange, node int) time.Duration {
	switch {
	case w.node == node:
		return w.done
	case h.way == withPgwatch: // which needs no Redis
	case w.done+longestDelay >= h.start(redisFrozen) && w.done < h.redisBack+catchUp:
		return max(h.redisBack+catchUp, w.done+longestDelay)
	}
	return w.done + longestDelay
}

// An audit is what the reads got, held against the writes.
type audit struct {
	// wrong ones were unreadable, of another product, or older than a write that was binding when they were sent.
	wrong int
	// late ones were not wrong, but missed a write that had been answered more than usualDelay before.
	late int
	// oldest is the longest that any had been outdated, and oldestPopular the same for the popular products.
	oldest, oldestPopular time.Duration
}

func (h *history) audit() (a audit) {
	type version struct {
		number int64
		by     exchange
	}
	versions := map[int][]version{}
	for _, x := range filter(h.exchanges, func(x exchange) bool { return x.kind != read }) {
		for _, made := range x.answers {
			versions[made.ID] = append(versions[made.ID], version{made.Version, x})
		}
	}
	for _, x := range h.exchanges {
		if x.kind != read || unserved(x) {
			continue
		}
		wrong := len(x.answers) != 1 || x.answers[0].ID != x.product
		var outdated time.Duration
		for _, v := range versions[x.product] {
			if len(x.answers) == 1 && v.number > x.answers[0].Version {
				outdated = max(outdated, x.sent-v.by.done)
				wrong = wrong || h.binding(v.by, x.node) < x.sent
			}
		}
		a.oldest = max(a.oldest, outdated)
		if x.product < popular {
			a.oldestPopular = max(a.oldestPopular, outdated)
		}
		if wrong {
			a.wrong++
		} else if outdated > usualDelay {
			a.late++
		}
	}
	return a
}

// peak returns the most queries that were running or waiting for a connection at once.
func peak(queries []query) (most int) {
	type step struct {
		at     time.Duration
		change int
	}
	var steps []step
	for _, q := range queries {
		steps = append(steps, step{q.from, 1}, step{q.to, -1})
	}
	slices.SortFunc(steps, func(a, b step) int { return cmp.Or(cmp.Compare(a.at, b.at), a.change-b.change) })
	now := 0
	for _, s := range steps {
		now += s.change
		most = max(most, now)
	}
	return most
}

// verdict says which of doorstep's promises the run has broken, warm-up included.
func (h *history) verdict() error {
	var broken []error
	if wrong := h.audit().wrong; wrong > 0 {
		broken = append(broken, fmt.Errorf("%v gave %d wrong answers", h.way, wrong))
	}
	// Without reads and writes that succeed, no answer could be found wrong.
	for k, name := range [...]string{read: "reads", write: "writes", writeAll: "bulk writes"} {
		all := filter(h.exchanges, func(x exchange) bool { return x.kind == kind(k) })
		if good := filter(all, func(x exchange) bool { return len(x.answers) > 0 }); 2*len(good) < len(all) {
			broken = append(broken, fmt.Errorf("only %d of %d %s succeeded", len(good), len(all), name))
		}
	}
	return errors.Join(broken...)
}

// A window is the part of a history that began in some stretch of time.
type window struct {
	exchanges []exchange
	queries   []query
	latencies []time.Duration // sorted
}

func (h *history) window(from, to time.Duration) window {
	w := window{
		exchanges: filter(h.exchanges, func(x exchange) bool { return from <= x.due && x.due < to }),
		queries:   filter(h.queries, func(q query) bool { return from <= q.from && q.from < to }),
	}
	for _, x := range w.exchanges {
		w.latencies = append(w.latencies, x.done-x.due) // not from sent, which would hide a queue
	}
	slices.Sort(w.latencies)
	return w
}

// during returns the window from the start of one phase to the end of another.
func (h *history) during(first, last phase) window { return h.window(h.start(first), h.start(last+1)) }

// latency returns a percentile in milliseconds.
func (w window) latency(percentile int) float64 {
	if len(w.latencies) == 0 {
		return 0
	}
	return w.latencies[(len(w.latencies)-1)*percentile/100].Seconds() * 1000
}

// senderLag returns the 99th percentile of how long after they were due the requests were sent.
func (w window) senderLag() time.Duration {
	lags := []time.Duration{0}
	for _, x := range w.exchanges {
		lags = append(lags, x.sent-x.due)
	}
	slices.Sort(lags)
	return lags[(len(lags)-1)*99/100]
}

func (w window) count(is func(exchange) bool) int { return len(filter(w.exchanges, is)) }

func failed(x exchange) bool { return x.status >= http.StatusInternalServerError }

func unserved(x exchange) bool { return failed(x) || throttled(x) }

func throttled(x exchange) bool { return x.status == http.StatusTooManyRequests }

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, v := range all {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}
