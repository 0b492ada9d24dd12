//go:build linux

package main

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

const ms = time.Millisecond

// With these phases Redis is away from 50 s to 70 s.
var slowPlan = plan{rate: 100, phase: 10 * time.Second}

func TestTheAuditHoldsEachReadToThePromise(t *testing.T) {
	const healthy, away = 15 * time.Second, 55 * time.Second
	for name, c := range map[string]struct {
		written, asked time.Duration
		node           int
		got            []answer
		wrong, late    int
	}{
		"the new version":               {healthy, healthy + ms, 0, []answer{{7, 2}}, 0, 0},
		"old, before the write's end":   {healthy, healthy - ms, 0, []answer{{7, 1}}, 0, 0},
		"old, on the writer's node":     {healthy, healthy + ms, 0, []answer{{7, 1}}, 1, 0},
		"old, soon after, elsewhere":    {healthy, healthy + 99*ms, 1, []answer{{7, 1}}, 0, 0},
		"old, as after a lost message":  {healthy, healthy + 999*ms, 1, []answer{{7, 1}}, 0, 1},
		"old, for too long":             {healthy, healthy + 1001*ms, 1, []answer{{7, 1}}, 1, 0},
		"old, without Redis":            {away, 72999 * ms, 1, []answer{{7, 1}}, 0, 1},
		"old, on that node, even so":    {away, away + ms, 0, []answer{{7, 1}}, 1, 0},
		"old, long after Redis is back": {away, 73001 * ms, 1, []answer{{7, 1}}, 1, 0},
		"another product":               {healthy, 0, 0, []answer{{8, 2}}, 1, 0},
		"unreadable":                    {healthy, 0, 0, nil, 1, 0},
	} {
		h := history{plan: slowPlan, redisBack: slowPlan.start(recovery), exchanges: []exchange{
			{request: request{kind: writeAll}, done: c.written, status: http.StatusOK, answers: []answer{{6, 9}, {7, 2}}},
			{request: request{node: c.node, product: 7}, sent: c.asked, status: http.StatusOK, answers: c.got},
		}}
		if a := h.audit(); a.wrong != c.wrong || a.late != c.late || a.late > 0 && a.oldest != c.asked-c.written || (h.verdict() != nil) != (c.wrong > 0) {
			t.Errorf("%s: got %+v, and the verdict %v", name, a, h.verdict())
		}
	}
}

func TestTheCeilingIsEachNodes(t *testing.T) {
	var h history
	for range ceiling {
		h.queries = append(h.queries, query{0, 0, ms}, query{0, ms, 2 * ms}, query{1, 0, 2 * ms})
	}
	if err := h.verdict(); err != nil || peak(h.queries) != 2*ceiling {
		t.Errorf("the peak is %d, and the verdict %v", peak(h.queries), err)
	}
	h.queries = append(h.queries, query{1, ms, 3 * ms})
	if err := h.verdict(); err == nil || !strings.Contains(err.Error(), "node 1") {
		t.Errorf("the verdict is %v", err)
	}
}

func TestAServiceThatDoesNotAnswerFails(t *testing.T) {
	for want, x := range map[string]exchange{
		"1 wrong":       {status: http.StatusNotFound},
		"0 of 1 reads":  {status: http.StatusServiceUnavailable},
		"0 of 1 writes": {request: request{kind: write}, status: http.StatusInternalServerError},
	} {
		if err := (&history{exchanges: []exchange{x}}).verdict(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the verdict is %v, want %q", err, want)
		}
	}
}
