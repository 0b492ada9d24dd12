//go:build linux

package main

import (
	"fmt"
	"io"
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

func report(out io.Writer, runs []*history, targets []target) error {
	var text strings.Builder
	text.WriteString("\n\tp50 ms\tp95 ms\tp99 ms\tCPU µs/request\t5xx\t429\thandler runs\tpeak queries\twrong answers\tlate answers\toldest s\tsender's lag ms\t\n")
	for _, h := range runs {
		s := summarise(h)
		fmt.Fprintf(&text, "%v\t%.1f\t%.1f\t%.1f\t%.0f\t%d\t%d\t%d\t%d\t%d\t%d\t%.1f\t%d\t\n", h.way, s.latency(50), s.latency(95), s.latency(99), s.cpu,
			s.count(failed), s.count(throttled), len(s.queries), peak(s.queries), s.wrong, s.late, s.oldest.Seconds(), s.senderLag().Milliseconds())
	}
	fmt.Fprintf(&text, `
%d requests each. Peak queries include those that wait for one of the %d connections.
A late answer misses a write that is over %v old, as another node's may while Redis is away.
Oldest is the longest that any answer had been outdated.
The sender's lag is a p99. If it is tens of ms, the machine was too busy for this -rate.

`, len(runs[0].during(steady, recovery).exchanges), nodes*poolSize, usualDelay)

	text.WriteString("handler runs, 5xx and 429, p99 ms\t")
	for ph := steady; ph < phases; ph++ {
		fmt.Fprintf(&text, "%v\t", ph)
	}
	for _, h := range runs {
		fmt.Fprintf(&text, "\n%v\t", h.way)
		for ph := steady; ph < phases; ph++ {
			w := h.during(ph, ph)
			fmt.Fprintf(&text, "%d %4d %6.1f\t", len(w.queries), w.count(unserved), w.latency(99))
		}
	}
	text.WriteString("\n\n")
	if len(targets) > 0 {
		text.WriteString("doorstep's targets\tmeasured\tat most\t\t\n")
	}
	for _, t := range targets {
		fmt.Fprintf(&text, "%s\t%.3f\t%.3f\t%s\t\n", t.name, t.got, t.limit, map[bool]string{true: "met", false: "MISSED"}[t.met()])
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}
