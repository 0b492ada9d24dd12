package middleware_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// ceilingsOf returns both ceilings with so many slots, and Adapt with no number.
func ceilingsOf(slots int) map[string]func(doorstep.Chain) doorstep.Chain {
	return map[string]func(doorstep.Chain) doorstep.Chain{
		"Ceiling":   func(c doorstep.Chain) doorstep.Chain { return c.Ceiling(slots) },
		"Adapt Max": func(c doorstep.Chain) doorstep.Chain { return c.Adapt(doorstep.Adaptive{Max: slots}) },
		"Adapt":     func(c doorstep.Chain) doorstep.Chain { return c.Adapt(doorstep.Adaptive{}) },
	}
}

// A tally counts the work in progress, and keeps its peak.
type tally struct{ now, peak atomic.Int64 }

func (c *tally) work(d time.Duration) {
	for n := c.now.Add(1); n > c.peak.Load(); {
		n = max(n, c.peak.Swap(n))
	}
	time.Sleep(d)
	c.now.Add(-1)
}

var largePage = make([]byte, 64<<10)

// transfers reads an upload, or writes 8 MiB for /large, which is more than HTTP/2 sends unasked.
func transfers(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	if r.URL.Path != "/large" {
		kit.Say(w, "body")
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	for range 128 {
		if _, err := w.Write(largePage); err != nil {
			return
		}
	}
}

// stalls are ways for a client to stop half-way, until ctx ends.
var stalls = map[string]func(ctx context.Context, w wire){
	"uploads": func(ctx context.Context, w wire) {
		body, sender := io.Pipe()
		context.AfterFunc(ctx, func() { _ = sender.Close() })
		r, _ := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodPut, w.url+"/upload", body)
		res, err := w.client.Do(r)
		if err != nil || res.Body.Close() != nil || res.StatusCode != 200 {
			w.t.Errorf("an upload got %v, error %v", res, err)
		}
	},
	"readers": func(ctx context.Context, w wire) {
		res, err := w.open(ctx, "/large")
		if <-ctx.Done(); err != nil || res.Body.Close() != nil || res.StatusCode != 200 {
			w.t.Errorf("a reader got %v, error %v", res, err)
		}
	},
}

func TestSlowClientsKeepNobodyOut(t *testing.T) {
	for name, ceiling := range ceilingsOf(20) {
		for kind, stall := range stalls {
			t.Run(name+" "+kind, func(t *testing.T) {
				overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
					w := serve(ceiling(kit.Public(door, kit.Minute)).Handler(http.HandlerFunc(transfers)))
					w.client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
					ctx, cancel := context.WithCancel(t.Context())
					var wg sync.WaitGroup
					for range 20 {
						wg.Go(func() { stall(ctx, w) })
						kit.Pass(time.Microsecond)
					}
					w.want(t.Context(), "/at-once", "body")
					kit.Pass(time.Second)
					if used := door.Stats().CeilingUsed; used != 0 {
						t.Errorf("%d slots are in use", used)
					}
					w.want(t.Context(), "/later", "body")
					cancel()
					wg.Wait()
				})
			})
		}
	}
}

// A trickle gives a byte at each interval.
type trickle struct {
	interval time.Duration
	left     int
}

func (r *trickle) Read([]byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	r.left--
	time.Sleep(r.interval)
	return 1, nil
}

func uploadOf(body io.Reader) *http.Request {
	r := kit.Request("PUT", "/upload")
	r.Body = io.NopCloser(body)
	return r
}

func TestUploadsThatHaveArrivedNeverWaitAndAreCountedAgain(t *testing.T) {
	for _, name := range []string{"Ceiling", "Adapt Max"} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			h := ceilingsOf(3)[name](door.Chain()).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				time.Sleep(2 * time.Second)
			}))
			var uploads []*kit.Call
			for range 30 {
				uploads = append(uploads, kit.Start(h, uploadOf(&trickle{time.Second, 1})))
				kit.Pass(10 * time.Millisecond)
			}
			kit.Pass(time.Second)
			kit.Get(h, "/").WantStatus(t, 503)
			for _, upload := range uploads {
				upload.Wait().WantStatus(t, 200)
				wantTook(t, upload.Wait(), 3*time.Second)
			}
		})
	}
}

func TestAnUploadIsCountedAgainThoughItsDecoderStopsBeforeEOF(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Ceiling(1).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength)
			time.Sleep(2 * time.Second)
		}))
		r := uploadOf(&trickle{time.Second, 1})
		r.ContentLength = 1
		upload := kit.Start(h, r)
		kit.Pass(1500 * time.Millisecond)
		kit.Get(h, "/").WantStatus(t, 503)
		upload.Wait().WantStatus(t, 200)
	})
}

func TestAFlushedResponseOfAnyTypeHasLeft(t *testing.T) {
	for name, ceiling := range ceilingsOf(1) {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			h := ceiling(door.Chain()).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/x-ndjson")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Minute)
			}))
			for range 300 {
				defer kit.StartGet(h, "/").Wait()
			}
			if s := door.Stats(); s.CeilingUsed+s.CeilingWaiting > 0 || s.Running != 300 {
				t.Errorf("%d run: %+v", s.Running, s.CeilingStats)
			}
		})
	}
}

// A slowReader takes 10 ms over each write.
type slowReader struct{ *httptest.ResponseRecorder }

func (w slowReader) Write(p []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return w.ResponseRecorder.Write(p)
}

func TestAnExportThatHoldsAConnectionNeverWaitsForASlot(t *testing.T) {
	for name, ceiling := range ceilingsOf(4) {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			chain, pool := ceiling(door.Chain()), make(chan struct{}, 1)
			query := func(rows int) http.Handler {
				return chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					pool <- struct{}{}
					defer func() { <-pool }()
					for range rows {
						kit.Say(w, "row")
					}
				}))
			}
			var wg sync.WaitGroup
			wg.Go(func() {
				began := time.Now()
				if query(50).ServeHTTP(slowReader{httptest.NewRecorder()}, get("/export")); time.Since(began) != 500*time.Millisecond {
					t.Errorf("the export took %v", time.Since(began))
				}
			})
			replies := sendFor(2, stream{h: query(1), perSecond: 100})[0]
			wg.Wait()
			wantCount(t, replies[60:], 200, 140)
		})
	}
}

func TestARequestToItsOwnRouterUsesTheHandlersSlot(t *testing.T) {
	for _, name := range []string{"Ceiling", "Adapt Max"} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			mux, chain := http.NewServeMux(), ceilingsOf(1)[name](door.Chain())
			var kept context.Context
			mux.Handle("/inner", chain.Handler(kit.Numbered(2*time.Second)))
			mux.Handle("/other", door.Chain().Ceiling(1).Handler(kit.Numbered(time.Minute)))
			mux.Handle("/outer/", chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				kept = context.WithoutCancel(r.Context())
				w.WriteHeader(kit.Do(mux, get(strings.TrimPrefix(r.URL.Path, "/outer")).WithContext(r.Context())).Code)
			})))
			kit.Get(mux, "/outer/inner").WantStatus(t, 200)
			kit.Get(mux, "/outer/outer/inner").WantStatus(t, 200)

			defer kit.StartGet(mux, "/other").Wait()
			kit.Get(mux, "/outer/other").WantStatus(t, 503) // another ceiling's slot is not that handler's
			kit.StartGet(mux, "/inner")
			kit.Do(mux, get("/inner").WithContext(kept)).WantStatus(t, 503) // nor is its own, once it has returned
		})
	}
}

func TestATrickleOfQuickReadsGivesUpItsSlot(t *testing.T) {
	for name, ceiling := range ceilingsOf(1) {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			h := ceiling(door.Chain()).Handler(http.HandlerFunc(transfers))
			upload := kit.Start(h, uploadOf(&trickle{300 * time.Microsecond, 2000}))
			for range 10 {
				kit.Pass(7 * time.Millisecond)
				if reply := kit.Get(h, "/"); reply.Code != 200 || reply.Took > 5*time.Millisecond {
					t.Errorf("a read got %d after %v", reply.Code, reply.Took)
				}
			}
			upload.Wait().WantStatus(t, 200)
		})
	}
}

func TestSlowClientsDoNotLowerTheLimit(t *testing.T) {
	for name, every := range map[string]int{"all": 1, "half": 2, "a few": 15} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			origin := pooled(100)
			h := door.Chain().Adapt(doorstep.Adaptive{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				origin(w, r)
			}))
			wantCount(t, kit.Herd(1200, func(i int) kit.Reply {
				time.Sleep(time.Duration(i) * 10 * time.Millisecond)
				if i < 200 || i%every != 0 {
					return kit.Do(h, uploadOf(http.NoBody))
				}
				return kit.Do(h, uploadOf(&trickle{3 * time.Second, 1}))
			}), 200, 1200)
			if s := door.Stats(); s.CeilingWaits > 0 {
				t.Errorf("%+v", s.CeilingStats)
			}
		})
	}
}

func TestASlotOutlastsAnOuterTimeoutAndNotAPanic(t *testing.T) {
	for _, name := range []string{"Ceiling", "Adapt Max"} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			chain := ceilingsOf(2)[name](door.Chain())
			var database tally
			h := http.TimeoutHandler(chain.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { database.work(time.Second) })), 100*time.Millisecond, "")
			sendFor(3, stream{h: h, perSecond: 20})
			kit.Pass(time.Second)
			kit.Get(chain.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("planned") })), "/")
			if peak, used := database.peak.Load(), door.Stats().CeilingUsed; peak != 2 || used != 0 {
				t.Errorf("%d worked at once, and %d slots are still in use", peak, used)
			}
		})
	}
}

func TestStatsGiveEachCeilingByItself(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		mux, fixed := http.NewServeMux(), door.Chain().Ceiling(2)
		mux.Handle("/full", fixed.Handler(kit.Numbered(time.Second)))
		mux.Handle("/early", fixed.Handler(kit.Numbered(0)))
		mux.Handle("/other", door.Chain().Adapt(doorstep.Adaptive{Max: 1}).Handler(kit.Numbered(time.Second)))
		for _, path := range []string{"/early", "/full", "/full", "/full", "/other", "/other"} {
			kit.StartGet(mux, path)
		}
		want := []doorstep.CeilingState{
			{Limit: 2, Used: 2, Refusals: map[string]uint64{"/early": 0, "/full": 1}},
			{Adaptive: true, Limit: 1, Used: 1, Waiting: 1, Refusals: map[string]uint64{"/other": 0}},
		}
		if got := door.Stats().Ceilings; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		kit.Pass(time.Minute)
	})
}
