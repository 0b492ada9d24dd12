package doortest

import (
	"bytes"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// NoLeak fails the test if a route gives one user's response to another. a and b
// must be the same read by two users, each of whom is due a 2xx with a body of
// their own. One may be anonymous.
//
// It sends them overlapping and one after the other, in both orders. Before each
// pair it invalidates everything in door, and lets some seconds pass.
func NoLeak(t testing.TB, door *doorstep.Door, h http.Handler, a, b *http.Request) {
	t.Helper()
	needBubble(t)
	if a.Method != b.Method || a.Host != b.Host || a.URL.String() != b.URL.String() {
		t.Fatal("doortest: NoLeak needs two requests for the same URL; others share nothing anyway")
	}
	users, names := [2]repeater{repeat(t, a), repeat(t, b)}, [2]string{"a", "b"}
	for _, how := range [...]string{"while", "after"} {
		for first := range users {
			if err := door.InvalidateAll(t.Context()); err != nil {
				t.Fatal(err)
			}
			Pass(httpcache.HitForPassPeriod) // so that no hit-for-pass marker keeps the requests apart
			var early, late *Response
			if how == "while" {
				early, late = during(t, h, users[first], users[1-first])
			} else {
				early, late = Do(t, h, users[first](func() {})), Do(t, h, users[1-first](func() {}))
			}

			switch outcome := late.Door.Outcome; {
			case outcome == doorstep.Hit || outcome == doorstep.Follower || outcome == doorstep.Stale:
				t.Errorf("%s leaks: %s came %s %s was served, and got %s's response as a %s. Use PerUser, or name the user's header in Config.CredentialHeaders.",
					late.line, names[1-first], how, names[first], names[first], outcome)
			case late.Door.Reason == "dry-run":
				t.Errorf("%s: NoLeak needs the live chain, since a dry run shares nothing", late.line)
			case early.Code/100 != 2 || late.Code/100 != 2:
				t.Errorf("%s: NoLeak needs both users to succeed, but %s got %d and %s got %d", late.line, names[first], early.Code, names[1-first], late.Code)
			case bytes.Equal(early.Body.Bytes(), late.Body.Bytes()):
				t.Errorf("%s: the handler gave a and b the same body, so either it leaks or they are not two users", late.line)
			default:
				continue
			}
			return
		}
	}
}

// during sends the second request once the first has reached its handler, and
// holds the first there until the second has too. If the second is a follower it never
// reaches the handler, so the first is held for a second at most.
func during(t testing.TB, h http.Handler, first, second repeater) (early, late *Response) {
	firstIn, secondIn := make(chan struct{}), make(chan struct{})
	admitFirst, admitSecond := sync.OnceFunc(func() { close(firstIn) }), sync.OnceFunc(func() { close(secondIn) })
	var wg sync.WaitGroup
	wg.Go(func() {
		defer admitFirst()
		early = Do(t, h, first(func() {
			admitFirst()
			select {
			case <-secondIn:
			case <-time.After(time.Second):
			}
		}))
	})
	<-firstIn
	late = Do(t, h, second(admitSecond))
	admitSecond()
	wg.Wait()
	return early, late
}
