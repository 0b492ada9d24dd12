//go:build linux

// Command drill shows what happens to a database when Redis goes away. It starts
// three nodes, Redis and PostgreSQL on loopback, and sends the same load through
// the same faults three ways: with no cache, with cache-aside, and with doorstep.
//
// It exits with 1 if doorstep gives a wrong answer or exceeds its ceiling.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/doorstep/doorstep/bench/internal/machine"
)

func main() {
	logging.Disable() // go-redis would log each failed dial
	var err error
	if settings := os.Getenv(nodeVariable); settings != "" {
		err = serveNode(settings)
	} else {
		var p plan
		flag.IntVar(&p.rate, "rate", 3000, "requests a second, over all nodes")
		flag.DurationVar(&p.phase, "phase", 2*time.Second, "how long a phase lasts; recovery takes at least 4s")
		svg := flag.String("svg", "drill.svg", "the `file` to write the timeline to")
		flag.Parse()
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		err = drill(ctx, p, *svg)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "drill:", err)
		os.Exit(1)
	}
}

func drill(ctx context.Context, p plan, svg string) error {
	_, noRedis := machine.Find("redis-server", "redis-server")
	initdb, noPostgres := machine.Find("initdb", "postgresql")
	if err := errors.Join(p.check(), noRedis, noPostgres); err != nil {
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

	var runs [len(ways)]*history
	for i, way := range ways {
		fmt.Printf("%s:", way)
		runs[i], err = play(ctx, p, way, db, dir)
		if fmt.Println(); err != nil {
			return err
		}
	}
	if err := report(os.Stdout, runs); err != nil {
		return err
	}
	verdict := runs[withDoorstep].verdict()
	if err := writeTimeline(svg, runs); err != nil {
		return errors.Join(verdict, err)
	}
	fmt.Println("The timeline is in", svg)
	return verdict
}
