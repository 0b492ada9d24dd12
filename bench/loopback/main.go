//go:build linux

// Command loopback compares a warm hit with a bare static handler, Varnish and
// nginx. wrk loads each in turn, in many short rounds, so that a change in the
// machine's mood meets them all.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"text/tabwriter"

	"github.com/doorstep/doorstep/bench/internal/machine"
)

var sizes = [...]int{1 << 10, 64 << 10}

func main() {
	var err error
	if role := os.Getenv(roleVariable); role != "" {
		err = serve(role, os.Args[1])
	} else {
		rounds := flag.Int("rounds", 12, "how many seconds to load each server at each size")
		flag.Parse()
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		err = compare(ctx, *rounds)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "loopback:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, rounds int) error {
	if rounds < 1 || rounds > 300 { // the entries last an hour
		return errors.New("give -rounds from 1 to 300")
	}
	wrk, noWrk := machine.Find("wrk", "wrk")
	varnishd, noVarnish := machine.Find("varnishd", "varnish")
	nginx, noNginx := machine.Find("nginx", "nginx-light")
	if err := errors.Join(noWrk, noVarnish, noNginx); err != nil {
		return err
	}
	f, err := startField(ctx, varnishd, nginx)
	if err != nil {
		return err
	}
	defer f.stop()

	var results [len(sizes)][contenders][]result
	for round := range rounds {
		fmt.Printf("\rRound %d of %d", round+1, rounds)
		for s, size := range sizes {
			for turn := range contenders {
				i := (turn + round) % contenders // nobody always goes first
				r, err := load(ctx, wrk, f.servers[i], size)
				if err != nil {
					return err
				}
				results[s][i] = append(results[s][i], r)
			}
		}
	}
	if err := f.allWereHits(ctx); err != nil {
		return err
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\n\nbody\tserver\trequests/s\tagainst bare\tquartiles\tCPU µs/request\t\n")
	for s, size := range sizes {
		for i, server := range f.servers {
			var rates, ratios, costs []float64
			for round, r := range results[s][i] {
				rates, ratios, costs = append(rates, r.rate), append(ratios, r.rate/results[s][0][round].rate), append(costs, r.cost)
			}
			fmt.Fprintf(table, "%d KiB\t%s\t%.0f\t%.2f\t%.2f to %.2f\t%.1f\t\n", size>>10, server.name,
				quartile(rates, 2), quartile(ratios, 2), quartile(ratios, 1), quartile(ratios, 3), quartile(costs, 2))
		}
	}
	fmt.Fprintln(table, "\nEach figure is a median over the rounds, and each ratio is within one round.")
	return table.Flush()
}

func quartile(values []float64, q int) float64 {
	slices.Sort(values)
	below, above := (len(values)-1)*q/4, ((len(values)-1)*q+3)/4
	return (values[below] + values[above]) / 2
}
