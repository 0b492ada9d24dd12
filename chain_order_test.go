package doorstep_test

import (
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

// scarce has two tokens, and gets no more within a test.
var scarce = doorstep.Rate{PerSecond: 1e-4, Burst: 2}

var builderCalls = map[string]func(doorstep.Chain) doorstep.Chain{
	"For":      func(c doorstep.Chain) doorstep.Chain { return c.For(doorstep.Public) },
	"Cache":    func(c doorstep.Chain) doorstep.Chain { return c.Cache(kit.Minute) },
	"Coalesce": func(c doorstep.Chain) doorstep.Chain { return c.Coalesce(doorstep.Flight{}) },
	"Limit":    func(c doorstep.Chain) doorstep.Chain { return c.Limit(scarce) },
	"Ceiling":  func(c doorstep.Chain) doorstep.Chain { return c.Ceiling(1) },
}

func permutations(names []string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		if len(names) == 0 {
			yield(nil)
		}
		for i, name := range names {
			for rest := range permutations(slices.Delete(slices.Clone(names), i, i+1)) {
				if !yield(append(rest, name)) {
					return
				}
			}
		}
	}
}

func TestOrderIsFixedWhateverTheCalls(t *testing.T) {
	tried := 0
	for order := range permutations([]string{"For", "Cache", "Coalesce", "Limit", "Ceiling"}) {
		tried++
		kit.Bubble(t, strings.Join(order, "."), func(t *testing.T, door *doorstep.Door) {
			chain := door.Chain()
			for _, name := range order {
				chain = builderCalls[name](chain)
			}
			origin := kit.Numbered(time.Second)
			h := chain.Handler(origin)

			// Single-flight is before the bucket and the ceiling: 50 misses need one token and one slot.
			herd := kit.Herd(50, func(int) kit.Reply { return kit.Get(h, "/hot") })
			for _, reply := range herd {
				reply.Want(t, 200, "v1")
			}

			// The second and last token goes to a run that also takes the only slot.
			busy := kit.StartGet(h, "/busy")

			// The cache is first: a hit and a 304 need no token and no slot, and wait for no flight.
			hit := kit.Get(h, "/hot")
			hit.Want(t, 200, "v1", "Cache-Status: doorstep; hit")
			unchanged := kit.Get(h, "/hot", "If-None-Match: "+hit.Field("Etag"))
			unchanged.Want(t, 304, "", "Cache-Status: doorstep; hit")
			if hit.Took+unchanged.Took != 0 {
				t.Error("a hit waited")
			}

			// The bucket is before the ceiling: with both exhausted, the bucket refuses.
			kit.Get(h, "/cold").WantStatus(t, 429)
			busy.Wait().Want(t, 200, "v2")
			origin.WantRuns(t, 2)
		})
	}
	if tried != 120 {
		t.Errorf("tried %d orders, want 120", tried)
	}
}

func TestARefusedRequestTakesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{Refuse: func(w http.ResponseWriter, _ *http.Request, r doorstep.Refusal) {
			time.Sleep(time.Second) // a slow client, which would hold a slot if it had one
			w.WriteHeader(r.Status)
		}})
		rate := doorstep.Rate{PerSecond: 1e-4, Burst: 1, Tenant: func(r *http.Request) string { return r.URL.Path }}
		h := door.Chain().Ceiling(1).Limit(rate).Handler(kit.Numbered(0))
		kit.Get(h, "/noisy").WantStatus(t, 200)
		refused := kit.StartGet(h, "/noisy")
		kit.Get(h, "/quiet").WantStatus(t, 200)
		refused.Wait().WantStatus(t, 429)
	})
}

func TestSheddingFirstRefusesWhatOurOrderServes(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		node, err := middleware.NewNode(middleware.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer node.Close()
		coalesce := middleware.Coalesce(node, middleware.Public, middleware.Flight{})
		for _, c := range []struct {
			h      http.Handler
			served int
		}{
			{middleware.Limit(node, scarce)(coalesce(kit.Numbered(time.Second))), 2},
			{middleware.Ceiling(node, 1)(coalesce(kit.Numbered(time.Second))), 1},
			{door.Chain().Limit(scarce).Ceiling(1).For(doorstep.Public).Coalesce(doorstep.Flight{}).Handler(kit.Numbered(time.Second)), 100},
		} {
			herd := kit.Herd(100, func(int) kit.Reply { return kit.Get(c.h, fmt.Sprint("/", c.served)) })
			if got := kit.Count(herd, 200); got != c.served {
				t.Errorf("served %d of 100, want %d", got, c.served)
			}
		}
	})
}
