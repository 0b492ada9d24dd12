//go:build linux

// Command loopback plays a site's traffic against doorstep, Varnish, nginx and a static
// server, from a cold start. All get the same requests, in short turns, so that a change
// in the machine's speed meets them all. It exits with 1 if any answer is wrong.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/doorstep/doorstep/bench/internal/site"
)

const rounds = 20

func main() {
	var err error
	if r := os.Getenv(roleVariable); r != "" {
		err = serve(role(r), os.Args[1])
	} else {
		requests := flag.Int("requests", 400_000, "how many to send to each server")
		flag.Parse()
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		err = compare(ctx, *requests)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "loopback:", err)
		os.Exit(1)
	}
}

// A reading is what a contender has used so far.
type reading struct {
	front, origin time.Duration
	runs          int
}

func (f *field) read(ctx context.Context) ([]reading, error) {
	readings := make([]reading, len(f.contenders))
	for i, c := range f.contenders {
		front, origin, noCPU := c.cpu()
		runs, noRuns := c.runs(ctx)
		if err := errors.Join(noCPU, noRuns); err != nil {
			return nil, err
		}
		readings[i] = reading{front, origin, runs}
	}
	return readings, nil
}

func compare(ctx context.Context, requests int) error {
	if requests < 2_000 || requests > 4_000_000 { // the entries last an hour
		return errors.New("give -requests from 2000 to 4000000")
	}
	s, err := site.Load()
	if err != nil {
		return err
	}
	var f field
	defer f.stop()
	if err := f.start(); err != nil {
		return err
	}
	l, next, pages := newLoad(s), site.Popularity(1), make([]int, requests/rounds)
	var readings [3][]reading // at the start, halfway and at the end
	for round := range rounds + 1 {
		if round%(rounds/2) == 0 {
			if readings[round/(rounds/2)], err = f.read(ctx); err != nil {
				return err
			}
		}
		if round == rounds {
			break
		}
		fmt.Fprintf(os.Stderr, "\rRound %d of %d", round+1, rounds)
		for i := range pages {
			pages[i] = next()
		}
		for turn := range f.contenders {
			c := f.contenders[(turn+round)%len(f.contenders)] // nobody always goes first
			if err := l.send(ctx, c.front.addr, pages); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	for _, c := range f.contenders[1:] { // the first is no cache
		if err := l.checkRules(ctx, c); err != nil {
			return err
		}
	}
	return report(f.contenders, readings, len(pages)*rounds)
}

func report(contenders []contender, readings [3][]reading, requests int) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\n\n\tCPU µs/request\tof that, the origin\thandler runs\tsecond half: CPU µs\thandler runs\t\n")
	each := func(d time.Duration, n int) float64 { return float64(d.Microseconds()) / float64(n) }
	for i, c := range contenders {
		start, half, end := readings[0][i], readings[1][i], readings[2][i]
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.2f%%\t%.1f\t%.2f%%\t\n", c.name,
			each(end.front+end.origin-start.front-start.origin, requests), each(end.origin-start.origin, requests),
			100*float64(end.runs-start.runs)/float64(requests),
			each(end.front+end.origin-half.front-half.origin, requests/2), 100*float64(end.runs-half.runs)/float64(requests/2))
	}
	fmt.Fprintf(table, "\n%d requests each, from a cold start. All answers were right.\n", requests)
	return table.Flush()
}
