//go:build linux

// Command drill shows what happens to a database when Redis goes away. It starts
// three nodes, Redis and PostgreSQL on loopback, and sends the same load through
// the same faults three ways: with no cache, with cache-aside, and with doorstep.
//
// It exits with 1 if doorstep gives a wrong answer or misses a target. With -short only
// doorstep plays, under a light load, and only its answers are checked.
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
		short := flag.Bool("short", false, "check only doorstep's answers, in half a minute")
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
	_, noRedis := machine.Find("redis-server", "redis-server")
	initdb, noPostgres := machine.Find("initdb", "postgresql")
	if err := errors.Join(noRedis, noPostgres); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "doorstep-drill-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	fmt.Println("Starting PostgreSQL")
	db, err := startPostgres(ctx, initdb, dir)
	if err != nil {
		return err
	}
	defer db.stop()

	if short {
		h, err := play(ctx, shortPlan, withDoorstep, db, dir)
		if err != nil {
			return err
		}
		return errors.Join(report(os.Stdout, []*history{h}, nil), h.verdict())
	}
	runs := make([]*history, len(ways))
	for i, way := range ways {
		runs[i], err = play(ctx, p, way, db, dir)
		if err != nil {
			return err
		}
	}
	all := targets(runs[noCache], runs[withCacheAside], runs[withDoorstep])
	return errors.Join(report(os.Stdout, runs, all), writeTimeline(svg, runs), runs[withDoorstep].verdict(), missed(all))
}
