package redisstore_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// An outage is when invalidations cannot cross between nodes.
type outage struct{ from, to time.Time }

func TestModelOfInvalidationInAFleet(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, env redistest.Env, seed uint64, steps int) {
		var outages []outage
		model := &kit.Model{Seed: seed, Steps: steps, TTL: []time.Duration{3 * time.Second, time.Hour, time.Hour}[seed%3]}
		if seed%4 == 3 {
			model.Lag = 400 * time.Millisecond
		}
		for range 3 {
			model.Doors = append(model.Doors, join(t, env, "shop").Door)
		}
		over, calm := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(calm)
			outages = causeFaults(t, env, rand.New(rand.NewPCG(seed, 99)), over)
		}()
		stop := sync.OnceFunc(func() { close(over); <-calm })
		defer stop()
		model.Binding = func(finished time.Time) time.Time {
			stop()
			lag, recovery := time.Second, 3*time.Second
			if env.Real {
				lag, recovery = 2*lag, recovery+time.Second // for the longer time-out
			}
			binding := finished.Add(lag)
			for _, o := range outages {
				if o.from.Before(binding) && o.to.Add(recovery).After(binding) {
					binding = o.to.Add(recovery)
				}
			}
			return binding
		}
		if model.Run(t); t.Failed() {
			for _, o := range outages {
				t.Log("an outage from", o.from, "to", o.to)
			}
		}
	}
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		for seed := range kit.Seeds(t, 4) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				if seed%2 == 0 {
					loseMessages(t, env)
				}
				run(t, env, seed, 40)
			})
		}
	})
	t.Run("redis-server", func(t *testing.T) {
		t.Parallel()
		run(t, redistest.Single(t).Impatient(), 1, 8)
	})
}

func causeFaults(t *testing.T, env redistest.Env, rng *rand.Rand, over <-chan struct{}) (outages []outage) {
	client := env.Client()
	upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
	for {
		env.Save()
		select {
		case <-over:
			return outages
		case <-time.After(2*time.Second + upTo(5*time.Second)):
		}
		o := outage{from: time.Now()}
		switch rng.IntN(4) {
		case 0:
			env.Freeze()
			time.Sleep(upTo(4 * time.Second))
		case 1:
			env.Kill()
			time.Sleep(upTo(4 * time.Second))
		case 2:
			client.FlushAll(t.Context())
		case 3:
			client.Del(t.Context(), "shop:1:log")
		}
		env.Mend()
		o.to = time.Now()
		outages = append(outages, o)
	}
}
