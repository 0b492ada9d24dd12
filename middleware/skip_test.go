package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

var devices = doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state"}}

func event(state string) string { return `{"device":"d1","state":"` + state + `"}` }

// saves echoes its body, and misbehaves as the body says.
var saves = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	switch text := string(body); {
	case strings.Contains(text, "fail"):
		w.WriteHeader(500)
	case strings.Contains(text, "panic"):
		panic("boom")
	}
	_, _ = w.Write(body)
})

func TestWhichWritesAreSkipped(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, _ bool) {
		h := [2]http.Handler{doors[0].SkipUnchanged(devices).Handler(saves), doors[1].SkipUnchanged(devices).Handler(saves)}
		for i, step := range []struct {
			body   string
			status int
		}{
			{event("a"), 200},
			{"{ \"at\": 2, \"state\": \"\\u0061\",\r\n \"device\": \"d1\" }", 204},
			{event("b"), 200},
			{event("a"), 200},
			{`{"device":"d2","state":"a"}`, 200},
			{event("a"), 204},
			{`{"device":"d1","state":"a","state":"b"}`, 200}, // ambiguous: never skipped,
			{`{"device":"d1","state":"a","state":"b"}`, 200},
			{event("a"), 200}, // and it cleared the fingerprint
			{`{"Device":"d1","state":"a"}`, 200},
			{event("a"), 200},
			{`{"device":"d1","state":"b","at":"fail"}`, 500}, // which may have been committed
			{event("a"), 200},
			{`{"device":"d1","state":"b","at":"fail"}`, 500},
			{event("b"), 200},
			{`{"device":7,"state":"b"}`, 200},
			{`{"device":7.0,"state":"b"}`, 204},
			{`{"device":"7","state":"b"}`, 200},
		} {
			if reply := post(h[i%2], step.body); reply.Code != step.status || (reply.Body.String() == step.body) == (step.status == 204) {
				t.Errorf("step %d: got %d %q, want %d", i, reply.Code, reply.Body, step.status)
			}
		}
		if post(h[0], event("panic")).Panic != "boom" {
			t.Error("the panic was lost")
		}
		post(h[1], event("b")).WantStatus(t, 200)
		kit.Do(h[0], httptest.NewRequest("DELETE", "/", strings.NewReader(event("b")))).WantStatus(t, 200)
		for _, target := range []string{"/?dry_run=1", "/", "http://other.test/"} {
			kit.Do(h[0], httptest.NewRequest("POST", target, strings.NewReader(event("b")))).WantStatus(t, 200)
		}
		kit.Do(h[1], httptest.NewRequest("POST", "http://other.test:81/", strings.NewReader(event("b")))).WantStatus(t, 204)
		kit.Get(h[0], "/").WantStatus(t, 200)

		audit := devices
		audit.Name = "audit"
		post(h[0], event("c")).WantStatus(t, 200)
		post(doors[0].SkipUnchanged(audit).Handler(saves), event("c")).WantStatus(t, 200)
		post(h[0], event("c")).WantStatus(t, 204)
	})
}

func TestABodyThatCannotBeUsed(t *testing.T) {
	small := devices
	small.MaxBody = 30
	h := kit.Door(t, doorstep.Config{}).SkipUnchanged(small).Handler(saves)
	wantMention(t, post(h, `{"state":1}`), 400, `\"device\" is missing`)
	wantMention(t, post(h, `{"device":1,"device":2}`), 400, "more than one")
	wantMention(t, post(h, `device=d1`), 400, "not JSON")
	wantMention(t, post(h, ``), 400, "not JSON")
	wantMention(t, post(h, event("too long by far")), 413, "30 bytes")
	unannounced := httptest.NewRequest("POST", "/", io.MultiReader(strings.NewReader(event("too long by far"))))
	wantMention(t, kit.Do(h, unannounced), 413, "30 bytes")
}

func TestKeyAndFieldsByFunction(t *testing.T) {
	h := kit.Door(t, doorstep.Config{}).SkipUnchanged(doorstep.Unchanged{
		Name: "rows",
		KeyFunc: func(_ *http.Request, body []byte) (string, error) {
			key, _, _ := strings.Cut(string(body), ",")
			return key, nil
		},
		FieldsFunc: func(body []byte) ([]string, error) {
			if fields := strings.Split(string(body), ","); len(fields) == 4 {
				return fields[1:3], nil
			}
			return nil, errors.New("not four fields")
		},
	}).Handler(saves)
	for i, body := range []string{"k,ab,c,1 200", "k,ab,c,2 204", "k,a,bc,2 200", "k,short 200", "k,short 200", "k,a,bc,2 200", ",a,b,c 400"} {
		body, want, _ := strings.Cut(body, " ")
		if got := fmt.Sprint(post(h, body).Code); got != want {
			t.Errorf("step %d: got %s, want %s", i, got, want)
		}
	}
}

func TestFingerprintsExpireAndCanBeForgotten(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, exact bool) {
		config, ttl := devices, 15*time.Minute
		if exact && doors[0] != doors[1] { // miniredis is slow to answer a quarter of an hour's polls
			config.TTL, ttl = 10*time.Second, 10*time.Second
		}
		a, b := doors[0].SkipUnchanged(config), doors[1].SkipUnchanged(config)
		forget := func(ctx context.Context) error { return b.Forget(ctx, "d1") }
		want := func(state string, write func(context.Context) error, wantCalled bool) {
			t.Helper()
			if called, err := a.Do(t.Context(), []byte(event(state)), write); called != wantCalled || err != nil {
				t.Errorf("called is %v, error %v", called, err)
			}
		}
		nothing := func(context.Context) error { return nil }
		want("a", nothing, true)
		want("a", nothing, false)
		if err := forget(t.Context()); err != nil {
			t.Error(err)
		}
		want("a", forget, true) // forgotten during the write, too
		want("a", nothing, true)
		if exact {
			time.Sleep(ttl - time.Second)
			want("a", nothing, false)
			time.Sleep(time.Second)
			want("a", nothing, true)
		}
		if _, err := a.Do(t.Context(), []byte(event("b")), func(context.Context) error { return io.EOF }); !errors.Is(err, io.EOF) {
			t.Errorf("the write's error became %v", err)
		}
		want("b", nothing, true)
		if _, err := a.Do(t.Context(), []byte(`{}`), nothing); !errors.Is(err, doorstep.ErrBadEvent) {
			t.Errorf("got error %v", err)
		}
	})
}

func TestWritesToOneResourceWaitTheirTurn(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, _ bool) {
		origin := alone(t, 10*time.Millisecond)
		replies := kit.Herd(20, func(i int) kit.Reply { return post(doors[i%2].SkipUnchanged(devices).Handler(origin), event("a")) })
		wantCount(t, replies, 200, 1)
		wantCount(t, replies, 204, 19)
		wantCount(t, kit.Herd(20, func(i int) kit.Reply {
			return post(doors[i%2].SkipUnchanged(devices).Handler(origin), event(fmt.Sprint(i)))
		}), 200, 20)
	})
}

func TestADisconnectDoesNotFreeTheLock(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.SkipUnchanged(devices).Handler(heedful(time.Second))
		first := kit.Start(h, httptest.NewRequest("POST", "/", strings.NewReader(event("a"))))
		first.Cancel()
		wantTook(t, post(h, event("b")), 2*time.Second)
	})
}

func TestClosingDeliversWhatWasForgotten(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		a, h := join(t, env), join(t, env).SkipUnchanged(devices).Handler(saves)
		post(h, event("a")).WantStatus(t, 200)
		a.cutOff.Store(true)
		if a.SkipUnchanged(devices).Forget(t.Context(), "d1") == nil {
			t.Error("Forget reported no error")
		}
		a.cutOff.Store(false)
		_ = a.Close()
		post(h, event("a")).WantStatus(t, 200)
	})
}

func TestSkippingWithoutRedis(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		willing := devices
		willing.WriteWithoutRedis = true
		a, b := join(t, env), join(t, env)
		careful, bold, other := a.SkipUnchanged(devices).Handler(saves), a.SkipUnchanged(willing).Handler(saves), b.SkipUnchanged(devices).Handler(saves)
		post(careful, event("a")).WantStatus(t, 200)
		a.cutOff.Store(true)
		post(careful, event("a")).WantStatus(t, 503)
		post(bold, event("b")).WantStatus(t, 200)
		post(bold, event("b")).WantStatus(t, 200)
		a.cutOff.Store(false)
		env.Within(3*time.Second, "the fingerprint is cleared", func() bool { return post(other, event("a")).Code == 200 })
	})
}

// Each round is three interleaved writers, each with a fate. When all is calm
// again, a write of the value that the database does not hold must not be skipped.
func TestModelOfSkipping(t *testing.T) {
	t.Parallel()
	for seed := range kit.Seeds(t, 2) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			m := &skipModel{t: t, env: env, admin: env.Client(), rng: rand.New(rand.NewPCG(seed, 0))}
			for i := range m.nodes {
				m.nodes[i] = join(t, env)
			}
			for round := 0; round < 40 && !t.Failed(); round++ {
				m.round()
				if m.rng.IntN(3) == 0 {
					env.Save()
				}
				if changed := 1 - m.database.Load(); !m.write(0, changed, func() error { m.database.Store(changed); return nil }) {
					t.Errorf("seed %d: after round %d a real change was skipped", seed, round)
				}
			}
			if m.skips.Load() < 5 {
				t.Errorf("only %d writes were skipped", m.skips.Load())
			}
		})
	}
}

type skipModel struct {
	t               *testing.T
	env             redistest.Env
	admin           redis.UniversalClient
	rng             *rand.Rand
	nodes           [3]*member
	database, skips atomic.Int64
}

const modelTTL = 500 * time.Millisecond

// write reports whether work ran.
func (m *skipModel) write(node int, value int64, work func() error) bool {
	config := devices
	config.LockTTL = modelTTL
	called, err := m.nodes[node].SkipUnchanged(config).Do(context.Background(), []byte(event(fmt.Sprint(value))),
		func(context.Context) error { return work() }) // heedless of cancellation, like a commit on its way
	if !called && err == nil {
		m.skips.Add(1)
	}
	return called
}

func (m *skipModel) round() {
	upTo := func(d time.Duration) time.Duration { return time.Duration(m.rng.Int64N(int64(d))) }
	var wg sync.WaitGroup
	// A writer that loses its lock, commits and then dies is beyond any lock. So
	// a round with a restart, which takes locks away, has no crashes.
	restarts := m.rng.IntN(3) == 0
	if at := upTo(modelTTL); restarts {
		wg.Go(func() { time.Sleep(at); m.env.Kill(); m.env.Mend() })
	}
	for i, node := range m.nodes {
		value, fate := m.rng.Int64N(2), m.rng.IntN(14)
		start, before, after := upTo(modelTTL/10), upTo(modelTTL/25), upTo(modelTTL/5)
		if fate <= 3 {
			before, after = after, before // a writer that loses its lock is one that was slow to commit
		}
		wg.Go(func() {
			time.Sleep(start)
			m.write(i, value, func() error {
				switch fate {
				case 0: // is cut off until its lock has expired
					node.cutOff.Store(true)
					time.Sleep(modelTTL)
					node.cutOff.Store(false)
				case 1, 2, 3: // finds that it has expired already
					m.admin.Eval(context.Background(), `for _, k in ipairs(redis.call('KEYS', '*:l:*')) do redis.call('DEL', k) end`, nil)
				}
				time.Sleep(before)
				m.database.Store(value)
				time.Sleep(after)
				if fate == 4 {
					return errors.New("failed after its commit")
				}
				node.cutOff.Store((fate == 5 || fate == 6) && !restarts) // crashes
				return nil
			})
		})
	}
	wg.Wait()
	for i, node := range m.nodes {
		if node.cutOff.Load() {
			_ = node.Close()
			m.nodes[i] = join(m.t, m.env)
		}
	}
	for _, node := range m.nodes { // until each has made good what Redis missed
		m.env.Within(3*time.Second, "Redis is back", func() bool { return node.Invalidate(context.Background(), "x") == nil })
	}
	synctest.Wait()
}

// The model meets this interleaving only now and then.
func TestALateWriterSpoilsTheHoldersFingerprint(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		late, holder := join(t, env).SkipUnchanged(devices), join(t, env).SkipUnchanged(devices)
		holding, lateDone := make(chan struct{}), make(chan struct{})
		var wg sync.WaitGroup
		_, _ = late.Do(t.Context(), []byte(event("a")), func(context.Context) error {
			client := env.Client()
			client.Del(t.Context(), client.Keys(t.Context(), "*:l:*").Val()...)
			wg.Go(func() {
				_, _ = holder.Do(t.Context(), []byte(event("b")), func(context.Context) error { close(holding); <-lateDone; return nil })
			})
			<-holding // b is committed, and now a
			return nil
		})
		close(lateDone)
		wg.Wait()
		if called, err := holder.Do(t.Context(), []byte(event("b")), func(context.Context) error { return nil }); !called {
			t.Errorf("a real change was skipped, with error %v", err)
		}
	})
}

// An echo handler's error is written after our middleware has returned.
func TestASilentHandlerIsNotFingerprinted(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, _ bool) {
		skip, chain := doors[0].SkipUnchanged(devices).Handler, kit.Public(doors[0], kit.Minute).Ceiling(1).Handler
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if run%2 == 0 {
				w.WriteHeader(200)
			}
		})
		for i, h := range []http.Handler{skip(origin), skip(chain(origin)), chain(skip(origin))} {
			body := event(fmt.Sprint(i))
			post(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				h.ServeHTTP(w, r)
				http.Error(w, "not saved", 500)
			}), body).Want(t, 500, "not saved\n")
			post(h, body).WantStatus(t, 200)
			post(h, body).WantStatus(t, 204)
		}
	})
}

func TestLargeBodiesThatWaitAreBounded(t *testing.T) {
	const size = 1_000_000
	padding := strings.Repeat(" ", size)
	for name, c := range map[string]struct {
		resources, requests, mostHeld int
	}{"one resource": {1, 400, 16}, "many resources": {8, 120, 8 + 64}} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			open := make(chan struct{})
			h := door.SkipUnchanged(doorstep.Unchanged{
				Name:       "rows",
				KeyFunc:    func(r *http.Request, _ []byte) (string, error) { return r.URL.Path, nil },
				FieldsFunc: func(body []byte) ([]string, error) { return []string{string(body[:4])}, nil },
			}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				<-open
				w.WriteHeader(200)
			}))
			start := func(i int, padding string) *kit.Call {
				body := io.MultiReader(strings.NewReader(fmt.Sprintf("x%03d", i)), strings.NewReader(padding))
				r := httptest.NewRequest("PUT", fmt.Sprint("/", i%c.resources), body)
				r.ContentLength = int64(4 + len(padding))
				return kit.Start(h, r)
			}
			before := liveHeap()
			var calls []*kit.Call
			for i := range c.requests {
				calls = append(calls, start(i, padding))
			}
			if grown := liveHeap() - before; grown > int64(c.mostHeld*size*5/4) {
				t.Errorf("the heap grew by %d MiB", grown>>20)
			}
			small := start(c.requests, "")
			close(open)
			small.Wait().WantStatus(t, 200)
			written := 0
			for _, call := range calls {
				if reply := call.Wait(); reply.Code == 200 {
					written++
				} else if wantMention(t, reply, 503, "too many"); reply.Field("Retry-After") == "" {
					t.Error("a refusal has no Retry-After")
				}
			}
			if written <= c.mostHeld/2 || written > c.mostHeld {
				t.Errorf("%d were written, want up to %d", written, c.mostHeld)
			}
			start(0, padding).Wait().WantStatus(t, 200)
		})
	}
}

func TestLargeBodiesThatAreStillArrivingAreBounded(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, most := door.SkipUnchanged(devices).Handler(saves), strings.Repeat(" ", 1_000_000)
		rest, client := io.Pipe()
		var calls []*kit.Call
		for range 70 {
			calls = append(calls, kit.Start(h, httptest.NewRequest("POST", "/", io.MultiReader(strings.NewReader(most), rest))))
		}
		wantMention(t, calls[69].Wait(), 503, "large bodies")
		post(h, event("a")).WantStatus(t, 200)
		client.CloseWithError(io.ErrUnexpectedEOF)
		for _, call := range calls[:64] {
			wantMention(t, call.Wait(), 400, "whole")
		}
		kit.Pass(0)
		post(h, event("b")+most).WantStatus(t, 200)
	})
}
