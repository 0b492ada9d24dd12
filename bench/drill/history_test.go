//go:build linux

package main

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

const ms = time.Millisecond

// With these phases Redis is away from 60 s to 70 s.
var slowPlan = plan{rate: 100, phase: 10 * time.Second, outage: 10 * time.Second}

func TestTheAuditHoldsEachReadToThePromise(t *testing.T) {
	const healthy, away = 15 * time.Second, 65 * time.Second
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

func TestThePeakCountsOnlyQueriesThatOverlap(t *testing.T) {
	if n := peak([]query{{0, ms}, {ms, 2 * ms}, {0, 2 * ms}}); n != 2 {
		t.Errorf("the peak is %d", n)
	}
}

func TestEachTargetCanBeMissed(t *testing.T) {
	away := slowPlan.start(redisFrozen)
	// run has 1,000 reads in the outage, which each take latency.
	run := func(queries int, latency time.Duration) *history {
		h := &history{plan: slowPlan, redisBack: slowPlan.start(recovery)}
		for range 1000 {
			h.exchanges = append(h.exchanges, exchange{request{away, read, 1, 7}, away, away + latency, http.StatusOK, []answer{{7, 1}}})
		}
		h.queries = slices.Repeat([]query{{away, away + ms}}, queries)
		return h
	}
	outdate := func(product int) func(*history) {
		return func(h *history) {
			h.exchanges[0] = exchange{request{away, write, 0, product}, away, away, http.StatusOK, []answer{{product, 2}}}
			h.exchanges[1] = exchange{request{away, read, 1, product}, away + 7001*ms, away + ms, http.StatusOK, []answer{{product, 1}}}
		}
	}
	for _, c := range []struct {
		spoil func(*history)
		want  string
	}{
		{outdate(popular), ""},
		{outdate(popular - 1), "s late"},
		{func(h *history) { h.exchanges[0].status = http.StatusServiceUnavailable }, "5xx and 429"},
		{func(h *history) { h.exchanges[0].status, h.exchanges[1].status = 429, 429 }, "reads that fail"},
		{func(h *history) { h.queries = append(h.queries, h.queries[0]) }, "handler runs"},
		{func(h *history) { *h = *run(1, 11*ms) }, "p95"},
		{func(h *history) { *h = *run(1, 6*ms) }, "p99"},
	} {
		ours := run(300, ms)
		c.spoil(ours)
		err := missed(targets(run(1000, 100*ms), run(900, ms), ours, run(300, ms)))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	watched := run(300, ms)
	outdate(popular)(watched)
	if err := missed(targets(run(1000, 100*ms), run(900, ms), run(300, ms), watched)); err == nil || !strings.Contains(err.Error(), "pgwatch") {
		t.Errorf("a late answer with pgwatch gives %v", err)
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
