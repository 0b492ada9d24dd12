//go:build linux

// Command drill shows what happens to a database when Redis goes away. It starts
// three nodes, Redis and PostgreSQL on loopback, and sends the same load through
// the same faults four ways: with no cache, with cache-aside, with doorstep, and with doorstep and pgwatch.
//
// It exits with 1 if doorstep gives a wrong answer or misses a target. With -short only
// the last two play, under a light load, and only their answers are checked.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/doorstep/doorstep/bench/internal/machine"
)

func main() {
	logging.Disable() // go-redis would log each failed dial
	var err error
	if settings := os.Getenv(nodeVariable); settings != "" {
		err = serveNode(settings)
	} else {
		short := flag.Bool("short", false, "check only doorstep's answers, in a minute")
		p := fullPlan
		flag.IntVar(&p.rate, "rate", p.rate, "requests a second, over all nodes")
		svg := flag.String("svg", "drill.svg", "the `file` to write the timeline to")
		flag.Parse()
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		err = drill(ctx, p, *short, *svg)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "drill:", err)
		os.Exit(1)
	}
}

func drill(ctx context.Context, p plan, short bool, svg string) error {
	if p.rate < 100 || p.rate > 20_000 {
		return errors.New("give a -rate from 100 to 20000")
	}
	if _, err := machine.Find("redis-server", "redis-server"); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "doorstep-drill-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	fmt.Println("Starting PostgreSQL")
	db, err := startPostgres(ctx, dir)
	if err != nil {
		return err
	}
	defer db.stop()

	players := ways[:]
	if short {
		p, players = shortPlan, ways[withDoorstep:]
	}
	var runs []*history
	var broken []error
	for _, way := range players {
		h, err := play(ctx, p, way, db, dir)
		if err != nil {
			return err
		}
		if runs = append(runs, h); way >= withDoorstep {
			broken = append(broken, h.verdict())
		}
	}
	if short {
		return errors.Join(report(os.Stdout, runs, nil), errors.Join(broken...))
	}
	all := targets(runs[noCache], runs[withCacheAside], runs[withDoorstep], runs[withPgwatch])
	return errors.Join(report(os.Stdout, runs, all), writeTimeline(svg, runs), errors.Join(broken...), missed(all))
}
