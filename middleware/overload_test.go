package middleware_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestAFloodOfNewURLsLeavesTokensForPagesInUse(t *testing.T) {
	for name, c := range map[string]struct {
		rate    doorstep.Rate
		seconds int
	}{
		"a third of the rate": {doorstep.Rate{PerSecond: 60, Burst: 180}, 6},
		"most of the rate":    {doorstep.Rate{PerSecond: 25, Burst: 50}, 16},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			mux := http.NewServeMux()
			mux.Handle("/p/{id}", kit.Public(door, doorstep.Policy{TTL: 2 * time.Second}).Limit(c.rate).Handler(kit.Numbered(0)))
			var sink kit.Sink
			r, rng := get("/"), rand.New(rand.NewPCG(1, 2))
			ask := func(page int, query string) int {
				r.URL.Path, r.URL.RawQuery = fmt.Sprint("/p/", page), query
				r.RequestURI = r.URL.RequestURI()
				sink.Serve(mux, r)
				return sink.Status
			}
			const pages, warmUp = 40, 400 // each page needs a token every two seconds
			reads := 200 * c.seconds
			var refused, floodRefused int
			for i := range warmUp + reads {
				time.Sleep(5 * time.Millisecond)
				if i < warmUp {
					ask(rng.IntN(pages), "")
					continue
				}
				for range 10 { // 2,000 a second
					if ask(0, fmt.Sprint("q=", rng.Uint64())) == 429 {
						floodRefused++
					}
				}
				if ask(rng.IntN(pages), "") != 200 {
					refused++
				}
			}
			if t.Logf("%d of %d popular reads were refused, and %d of the flood", refused, reads, floodRefused); refused >= reads/20 || floodRefused < 9*reads {
				t.Fail()
			}
		})
	}
}
