package main

import (
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

// pricePage serves a price that changes without an invalidation.
func pricePage(m mount, door *doorstep.Door, dry bool, price *int) http.Handler {
	chain := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).DryRun(dry)
	return m(chain.Handler, func(func() string) (string, error) { return fmt.Sprint(*price), nil })
}

func TestADryRunForeseesTheHitsAndTheWrongAnswers(t *testing.T) {
	underEachMount(t, func(t *testing.T, m mount) {
		var price int
		door := doortest.NewDoor(t, doorstep.Config{})
		live, dry := pricePage(m, door, false, &price), pricePage(m, door, true, &price)
		var wrong uint64
		for i := range 20 {
			price = i / 15
			if doortest.Do(t, live, doortest.Request("GET /p", "")).Body.String() != doortest.Do(t, dry, doortest.Request("GET /p", "")).Body.String() {
				wrong++
			}
		}
		if s := door.Stats(); s.MemoryHits != 19 || s.DryRun.Hits != 19 || wrong != 5 || s.DryRun.Mismatches != 5 {
			t.Errorf("foresaw %+v, for %d hits and %d wrong answers", s.DryRun, s.MemoryHits, wrong)
		}
	})
}

func TestACheckFindsAWrongAnswer(t *testing.T) {
	underEachMount(t, func(t *testing.T, m mount) {
		var price int
		door := doortest.NewDoor(t, doorstep.Config{Check: 1})
		h := pricePage(m, door, false, &price)
		for i := range 6 {
			price = i / 3
			want(t, doortest.Do(t, h, doortest.Request("GET /p", "")), 200, fmt.Sprintf(`"%d"`, price))
		}
		if s := door.Stats(); s.Mismatched != 1 || s.Bypasses["check"] != 4 {
			t.Errorf("got %+v", s.Counts)
		}
	})
}

func TestACheckThatFailsGivesTheEntry(t *testing.T) {
	for name, fail := range map[string]func() error{"error": func() error { return http.ErrServerClosed }, "panic": func() error { panic("planned") }} {
		t.Run(name, func(t *testing.T) {
			underEachMount(t, func(t *testing.T, m mount) {
				next := func() error { return nil }
				h := m(cached(doortest.NewDoor(t, doorstep.Config{Check: 1, Logger: slog.New(slog.DiscardHandler)})), func(func() string) (string, error) { return "good", next() })
				doortest.Do(t, h, doortest.Request("GET /p", ""))
				next = fail
				want(t, doortest.Do(t, h, doortest.Request("GET /p", "")), 200, `"good"`)
			})
		})
	}
}
