//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/doorstep/doorstep/bench/internal/machine"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// A stage is the servers on which one way is played.
type stage struct {
	plan
	db      *postgres
	redis   *redistest.Process
	clients [nodes]*client
	began   time.Time
}

// play starts Redis in dir, and the nodes, sends the load through the faults, and stops them again.
func play(ctx context.Context, p plan, w way, db *postgres, dir string) (_ *history, err error) {
	fmt.Printf("%s:", w)
	defer fmt.Println()
	if err := db.prepareFor(ctx, w); err != nil {
		return nil, err
	}
	s := &stage{plan: p, db: db}
	if s.redis, err = redistest.Start(dir); err != nil {
		return nil, err
	}
	defer s.redis.Kill()
	for i := range s.clients {
		node, addr, err := startNode(nodeSettings{Way: w, Redis: s.redis.Addr.String(), Postgres: db.dsn})
		if err != nil {
			return nil, err
		}
		defer node.Stop()
		s.clients[i] = newClient(addr)
		defer s.clients[i].close()
	}

	h, requests := &history{plan: p, way: w}, p.requests()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var load sync.WaitGroup
	s.began = time.Now()
	load.Go(func() { h.exchanges = s.send(ctx, requests) })
	if err = s.direct(ctx, h); err != nil {
		cancel()
	}
	if load.Wait(); err != nil {
		return nil, err
	}
	return h, errors.Join(ctx.Err(), s.collect(h))
}

// direct brings on each phase's fault, and measures the processor time of all the servers.
func (s *stage) direct(ctx context.Context, h *history) error {
	var cpuBefore time.Duration
	for ph := range phases + 1 {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Until(s.began.Add(s.start(ph)))):
		}
		var err error
		switch ph {
		case warmUp, bulkInvalidation:
			err = s.db.setWait(ctx, usualWait)
		case steady:
			_, cpuBefore, err = machine.CPU(os.Getpid())
		case coldBurst, coldSurge: // these are in the load
		case slowDatabase:
			err = s.db.setWait(ctx, slowWait)
		case redisFrozen:
			err = s.redis.Freeze()
		case redisKilled:
			s.redis.Kill()
		case recovery:
			err = s.redis.Mend()
			h.redisBack = time.Since(s.began)
		case phases:
			_, h.cpu, err = machine.CPU(os.Getpid())
			h.cpu -= cpuBefore
			return err
		}
		if err != nil {
			return err
		}
		fmt.Printf(" [%v]", ph)
	}
	return nil
}

func (s *stage) send(ctx context.Context, requests []request) []exchange {
	exchanges := make([]exchange, len(requests))
	var wg sync.WaitGroup
	for i, r := range requests {
		if time.Sleep(time.Until(s.began.Add(r.due))); ctx.Err() != nil {
			break
		}
		wg.Go(func() { exchanges[i] = s.exchange(r) })
	}
	wg.Wait()
	return exchanges
}

func (s *stage) exchange(r request) exchange {
	method, id := http.MethodPut, r.product
	switch r.kind {
	case read:
		method = http.MethodGet
	case writeAll:
		id = everything
	case write:
	}
	x := exchange{request: r, sent: time.Since(s.began)}
	status, body := s.clients[r.node].do(method, fmt.Sprint("/products/", id))
	if x.done, x.status = time.Since(s.began), status; status != http.StatusOK {
		return x
	}
	if r.kind == read {
		body = fmt.Appendf(nil, "[%s]", body)
	}
	if json.Unmarshal(body, &x.answers) != nil {
		x.answers = nil
	}
	return x
}

// collect fetches each node's record of its queries.
func (s *stage) collect(h *history) error {
	for node, c := range s.clients {
		var spans []span
		_, body := c.do(http.MethodGet, "/queries")
		if err := json.Unmarshal(body, &spans); err != nil {
			return fmt.Errorf("node %d gave no record of its queries: %w", node, err)
		}
		for _, q := range spans {
			h.queries = append(h.queries, query{time.Duration(q.From - s.began.UnixNano()), time.Duration(q.To - s.began.UnixNano())})
		}
	}
	return nil
}
