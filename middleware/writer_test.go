package middleware_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

const (
	asAlice = "Authorization: Bearer alice"
	asBob   = "Authorization: Bearer bob"
)

var byToken = doorstep.PerUser(byHeader("Authorization"))

// mark makes a write to a path that is neither at nor below any that the tests read.
func mark(chain doorstep.Chain, status int, headers ...string) {
	kit.Do(chain.Handler(writer(status)), kit.Request("POST", "/mark", headers...))
}

func everyone(door *doorstep.Door) doorstep.Chain {
	return door.Chain().For(doorstep.Everyone).Cache(lenient)
}

func TestAWriterGetsNoOlderPageAndOthersStillHit(t *testing.T) {
	for name, audience := range map[string]doorstep.Audience{"PerUser": byToken, "OrPublic": byToken.OrPublic(), "Everyone": doorstep.Everyone} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			chain := door.Chain().For(audience).Cache(lenient)
			unread, labelled := chain.Handler(kit.Numbered(0)), chain.Handler(tagged("t"))
			kit.Get(unread, "/unread", asBob)
			kit.Get(unread, "/unread", asAlice)
			kit.Get(labelled, "/labels", asAlice)
			mark(door.Chain(), 403, asAlice)
			kit.Get(unread, "/unread", asAlice).WantStatus(t, 200, "Cache-Status: doorstep; hit")

			mark(door.Chain(), 204, asAlice)
			kit.Get(unread, "/unread", asBob).Want(t, 200, "v1", "Cache-Status: doorstep; hit")
			kit.Get(labelled, "/labels", asAlice).Want(t, 200, "v1")
			kit.Get(unread, "/unread", asAlice).WantStatus(t, 200, "Cache-Status: doorstep; fwd=uri-miss; stored; detail=invalidated")
			kit.Get(unread, "/unread", asAlice).WantStatus(t, 200, "Cache-Status: doorstep; hit")
			kit.Pass(30 * time.Second) // past SettleTime, which is for the writer alone
			kit.Get(unread, "/unread", asBob).WantStatus(t, 200, "Cache-Status: doorstep; hit")
		})
	}
}

func TestWhoCountsAsTheWriter(t *testing.T) {
	const session, other = "sid=4f1c9a7e2b6d8035aa", "sid=90be21c7d3f4a65811"
	var jar strings.Builder
	for i := range 100 {
		fmt.Fprintf(&jar, "c%d=%020d; ", i, i)
	}
	for name, c := range map[string]struct {
		write, read []string
		same        bool
	}{
		"a token":                     {[]string{"Authorization: Bearer a"}, []string{"Authorization: bearer  a"}, true},
		"another token":               {[]string{"Authorization: Bearer a"}, []string{"Authorization: Bearer b"}, false},
		"a token in another header":   {[]string{"X-Api-Key: a"}, []string{"Authorization: Bearer a"}, true},
		"a configured header":         {[]string{"X-Acme-Key: a"}, []string{"X-Acme-Key: a"}, true},
		"one of two credentials":      {[]string{"Authorization: Bearer a", "Cookie: sid=a"}, []string{"Cookie: sid=a"}, true},
		"cookies in another order":    {[]string{"Cookie: flash=1; " + session}, []string{"Cookie: _ga=1", "Cookie: " + session + ";x=2"}, true},
		"a hundred cookies":           {[]string{"Cookie: " + jar.String() + session}, []string{"Cookie: " + jar.String() + session}, true},
		"only an ignored cookie":      {[]string{"Cookie: _ga=1; sid=a"}, []string{"Cookie: _ga=1; sid=b"}, false},
		"only a preference":           {[]string{"Cookie: lang=en; " + session}, []string{"Cookie: lang=en; " + other}, false},
		"only empty credentials":      {[]string{"X-Api-Key:", "Cookie: sid="}, []string{"X-Api-Key:", "Cookie: sid="}, false},
		"the cookie that a write set": {[]string{"Cookie: sid=old"}, []string{"Cookie: sid=issued"}, true},
		"nobody":                      {nil, nil, false},
	} {
		kit.Bubble(t, name, func(t *testing.T, _ *doorstep.Door) {
			door := kit.Door(t, doorstep.Config{CredentialHeaders: []string{"X-Acme-Key"}})
			read := everyone(door).Handler(kit.Numbered(0))
			kit.Get(read, "/unread", c.read...)
			kit.Do(door.Chain().Handler(writer(204, "Set-Cookie: sid=issued; Path=/")), kit.Request("POST", "/mark", c.write...))
			kit.Get(read, "/unread", c.read...).Want(t, 200, map[bool]string{true: "v2", false: "v1"}[c.same])
		})
	}
	kit.Bubble(t, "a client certificate", func(t *testing.T, door *doorstep.Door) {
		with := func(method, target, certificate string) *http.Request {
			r := kit.Request(method, target)
			r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(certificate)}}}
			return r
		}
		read := everyone(door).Handler(kit.Numbered(0))
		kit.Do(read, with("GET", "/unread", "a"))
		kit.Do(door.Chain().Handler(writer(204)), with("POST", "/mark", "a"))
		kit.Do(read, with("GET", "/unread", "b")).Want(t, 200, "v1")
		kit.Do(read, with("GET", "/unread", "a")).Want(t, 200, "v2")
	})
	for name, through := range map[string]func(doorstep.Chain) doorstep.Chain{
		"no cache":      func(c doorstep.Chain) doorstep.Chain { return c },
		"Cache":         func(c doorstep.Chain) doorstep.Chain { return c.Cache(lenient) },
		"Coalesce":      func(c doorstep.Chain) doorstep.Chain { return c.Coalesce(doorstep.Flight{}) },
		"a dry run":     func(c doorstep.Chain) doorstep.Chain { return c.Cache(lenient).DryRun(true) },
		"InvalidateOwn": doorstep.Chain.InvalidateOwn,
	} {
		kit.Bubble(t, "a user's other device, through "+name, func(t *testing.T, door *doorstep.Door) {
			users := door.Chain().For(doorstep.PerUser(func(r *http.Request) string { return r.Header.Get("Authorization")[:1] }))
			read := users.Cache(lenient).Handler(kit.Numbered(0))
			kit.Get(read, "/unread", "Authorization: a-phone")
			kit.Get(read, "/unread", "Authorization: b-phone")
			mark(through(users), 204, "Authorization: a-laptop")
			kit.Get(read, "/unread", "Authorization: a-phone").Want(t, 200, "v3")
			kit.Get(read, "/unread", "Authorization: b-phone").Want(t, 200, "v2")
		})
	}
}

func TestAWriterDoesNotFollowARunFromBeforeItsWrite(t *testing.T) {
	for _, stores := range []bool{true, false} {
		kit.Bubble(t, fmt.Sprint("stores ", stores), func(t *testing.T, door *doorstep.Door) {
			chain := door.Chain().For(doorstep.Everyone).Coalesce(doorstep.Flight{})
			if stores {
				chain = chain.Cache(lenient)
			}
			read := chain.Handler(kit.Numbered(time.Second))
			leader := kit.StartGet(read, "/unread", asBob)
			mark(door.Chain(), 204, asAlice)
			writer, other := kit.StartGet(read, "/unread", asAlice), kit.StartGet(read, "/unread", asBob)
			leader.Wait().Want(t, 200, "v1")
			other.Wait().Want(t, 200, "v1")
			writer.Wait().Want(t, 200, "v2")
		})
	}
	kit.Bubble(t, "nor starves while it keeps writing", func(t *testing.T, door *doorstep.Door) {
		read := everyone(door).Handler(kit.Numbered(time.Second))
		var calls []*kit.Call
		for range 50 {
			mark(door.Chain(), 204, asAlice)
			calls = append(calls, kit.StartGet(read, "/unread", asAlice))
			kit.Pass(100 * time.Millisecond)
		}
		for _, call := range calls {
			if reply := call.Wait(); reply.Code != 200 || reply.Took > 2*time.Second {
				t.Errorf("status %d after %v", reply.Code, reply.Took)
			}
		}
	})
}

// untagged hides its context from a handler, so that its tags are lost.
func untagged(t *testing.T, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(w, r.WithContext(t.Context())) })
}

func TestAWriterSeesItsWriteOnceAReplicaHasCaughtUp(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		db := new(row)
		read := everyone(door).Handler(untagged(t, db))
		db.commitIn(time.Second)
		mark(door.Chain(), 204, asAlice)
		kit.Get(read, "/unread", asAlice).Want(t, 200, "v0")
		kit.Pass(2 * time.Second)
		kit.Get(read, "/unread", asBob).Want(t, 200, "v0")
		kit.Get(read, "/unread", asAlice).Want(t, 200, "v1")
		kit.Get(read, "/unread", asAlice).Want(t, 200, "v1", "Cache-Status: doorstep; hit")
	})
}

// bothNodes runs test with a read on the node that made an entry, and on one that has it from Redis.
func bothNodes(t *testing.T, test func(t *testing.T, maker, reader *doorstep.Door)) {
	t.Helper()
	for _, same := range []bool{true, false} {
		t.Run(fmt.Sprint("one node ", same), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				redis, config := doortest.NewRedis(t), doorstep.Config{SettleTime: doorstep.Off} // which would hide a fault
				maker, reader := redis.NewDoor(config), redis.NewDoor(config)
				if same {
					reader = maker
				}
				test(t, maker, reader)
			})
		})
	}
}

func TestAnEntryFromRedisIsAsOldAsItsRun(t *testing.T) {
	for _, bobFirst := range []bool{false, true} {
		bothNodes(t, func(t *testing.T, maker, reader *doorstep.Door) {
			origin := kit.Numbered(time.Second)
			run := kit.StartGet(everyone(maker).Handler(origin), "/unread", asBob)
			mark(reader.Chain(), 204, asAlice)
			run.Wait()
			kit.Pass(time.Second)
			read := everyone(reader).Handler(origin)
			if bobFirst { // which brings it into memory, after the write
				kit.Get(read, "/unread", asBob).Want(t, 200, "v1")
			}
			kit.Get(read, "/unread", asAlice).Want(t, 200, "v2")
			kit.Pass(time.Second)
			kit.Get(everyone(maker).Handler(origin), "/unread", asAlice).Want(t, 200, "v2")
		})
	}
}

func TestAfterItsWriteFailsACallerGetsTheOldPageOnlyForErrors(t *testing.T) {
	bothNodes(t, func(t *testing.T, maker, reader *doorstep.Door) {
		db := new(row)
		kit.Get(everyone(maker).Handler(untagged(t, db)), "/unread", asBob)
		kit.Pass(time.Second)
		read := everyone(reader).Handler(untagged(t, db))
		kit.Get(read, "/unread", asBob)
		db.version.Add(1)
		db.down.Store(true)
		mark(reader.Chain(), 500, asAlice)
		kit.Get(read, "/unread", asAlice).Want(t, 200, "v0")
		db.down.Store(false)
		kit.Get(read, "/unread", asBob).Want(t, 200, "v0", "Cache-Status: doorstep; hit")
		kit.Get(read, "/unread", asAlice).Want(t, 200, "v1")
	})
}

func TestAFloodOfWritesHidesNoWriter(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		read := everyone(door).Handler(kit.Numbered(0))
		kit.Get(read, "/unread", asBob)
		mark(door.Chain(), 204, asAlice)
		tags := make([]string, 200_000)
		for i := range tags {
			tags[i] = fmt.Sprint(i)
		}
		mustInvalidate(t, door, tags...)
		kit.Get(read, "/unread", asBob).Want(t, 200, "v1")

		for i := range 4400 { // of 32 credentials each, which is more than the log holds
			r := kit.Request("POST", "/mark")
			for j := range 32 {
				r.Header.Add("X-Api-Key", fmt.Sprint(i, "-", j))
			}
			kit.Do(door.Chain().Handler(writer(204)), r)
		}
		kit.Get(read, "/unread").Want(t, 200, "v1")
		kit.Get(read, "/unread", asAlice).Want(t, 200, "v2")
	})
}

func TestAnEntryThatIsWrittenToRedisAgainDoesNotSeemNewer(t *testing.T) {
	bothNodes(t, func(t *testing.T, maker, reader *doorstep.Door) {
		origin := kit.Numbered(0)
		for range 2 { // so that it is in use
			kit.Get(everyone(maker).Handler(origin), "/unread", asBob)
		}
		mark(maker.Chain(), 204, asAlice)
		tags := make([]string, 25_000)
		for i := range tags {
			tags[i] = fmt.Sprint(i)
		}
		mustInvalidate(t, maker, tags...)
		kit.Pass(time.Second)
		kit.Get(everyone(reader).Handler(origin), "/unread", asAlice).Want(t, 200, "v2")
	})
}

func TestAChainInsideAnotherGivesAWriterNoOlderPage(t *testing.T) {
	for name, inner := range map[string]doorstep.Audience{"Public": doorstep.Public, "Everyone": doorstep.Everyone} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			read := everyone(door).Handler(door.Chain().For(inner).Cache(lenient).Handler(kit.Numbered(0)))
			kit.Get(read, "/unread", asAlice)
			mark(door.Chain(), 204, asAlice)
			kit.Get(read, "/unread", asAlice).Want(t, 200, "v2")
			kit.Get(read, "/unread", asBob).Want(t, 200, "v2")
		})
	}
}
