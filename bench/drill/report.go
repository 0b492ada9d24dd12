//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"text/tabwriter"
)

// A summary is one way's line in the table.
type summary struct {
	window
	audit
	cpu float64 // µs a request
}

func summarise(h *history) summary {
	s := summary{window: h.during(steady, recovery), audit: h.audit()}
	s.cpu = float64(h.cpu.Microseconds()) / float64(len(s.exchanges))
	return s
}

func report(out io.Writer, runs [len(ways)]*history) error {
	var text strings.Builder
	var all [len(ways)]summary
	text.WriteString("\n\tp50 ms\tp95 ms\tp99 ms\tCPU µs/request\t5xx\t429\thandler runs\tpeak queries\twrong answers\tlate answers\toldest s\t\n")
	for i, h := range runs {
		s := summarise(h)
		all[i] = s
		fmt.Fprintf(&text, "%v\t%.1f\t%.1f\t%.1f\t%.0f\t%d\t%d\t%d\t%d\t%d\t%d\t%.1f\t\n", h.way, s.latency(50), s.latency(95), s.latency(99), s.cpu,
			s.count(failed), s.count(throttled), len(s.queries), peak(s.queries), s.wrong, s.late, s.oldest.Seconds())
	}
	fmt.Fprintf(&text, `
%d requests each. Peak queries include those that wait for one of the %d connections.
A late answer misses a write that is over %v old, as another node's may while Redis is away.
Oldest is the longest that any answer had been outdated.

`, len(all[noCache].exchanges), nodes*poolSize, usualDelay)

	text.WriteString("handler runs, and p99 ms\t")
	for ph := steady; ph < phases; ph++ {
		fmt.Fprintf(&text, "%v\t", ph)
	}
	for _, h := range runs {
		fmt.Fprintf(&text, "\n%v\t", h.way)
		for ph := steady; ph < phases; ph++ {
			w := h.during(ph, ph)
			fmt.Fprintf(&text, "%d %6.1f\t", len(w.queries), w.latency(99))
		}
	}
	text.WriteString("\n\n")
	writeTargets(&text, all[withDoorstep], all[noCache], runs[withDoorstep])

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}

func writeTargets(text *strings.Builder, ours, bare summary, h *history) {
	text.WriteString("doorstep's targets\tmeasured\tat most\t\t\n")
	target := func(name string, got, limit float64) {
		verdict := "met"
		if got > limit {
			verdict = "MISSED"
		}
		fmt.Fprintf(text, "%s\t%.3f\t%.3f\t%s\t\n", name, got, limit, verdict)
	}
	target("p95 against no cache", ours.latency(95)/bare.latency(95), 0.1)
	target("handler runs against no cache", float64(len(ours.queries))/float64(len(bare.queries)), 0.05)
	target("CPU against no cache", ours.cpu/bare.cpu, 0.5)
	target("5xx against no cache", float64(ours.count(failed))/float64(max(bare.count(failed), 1)), 0.1)

	away := h.during(redisFrozen, redisKilled)
	reads := away.count(func(x exchange) bool { return x.kind == read })
	lost := away.count(func(x exchange) bool { return x.kind == read && x.status != http.StatusOK })
	target("% of reads that fail without Redis", 100*float64(lost)/float64(reads), 0.1)
	target("p99 ms without Redis", away.latency(99), 2*h.during(steady, steady).latency(99)+5)
	text.WriteString("\n")
}
