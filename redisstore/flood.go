package redisstore

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
)

const (
	// A route's score is its cold misses that were refused, less those that were
	// admitted. It is forgotten refusalPeriod after the latest refusal.
	refusalPeriod = time.Second
	floodScore    = 16
	maxScore      = 64

	// A listing takes about a twentieth of Redis's time, and then rests ten times as long.
	scanCount    = 1000
	scanPause    = 20 * time.Millisecond
	maxScanPages = 2000
	restFactor   = 10
	minRest      = 2 * time.Second
)

var errListingGivenUp = errors.New("the flood is over, or Redis has too many keys to list")

// A floodGuard keeps requests that will be refused from costing Redis anything.
//
// While a route refuses most of its cold misses, they take no leases. But only
// Redis knows whether one of them is a hit there, which needs no token. So in a
// flood the node lists the entries that Redis holds, and looks up only those.
type floodGuard struct {
	conn    *conn
	listing atomic.Pointer[keySet] // nil unless a complete one is recent

	mu        sync.Mutex // guards the fields below
	routes    map[string]refusals
	floodedAt time.Time
	listed    bool // keepListing is running
}

type refusals struct {
	score int
	at    time.Time
}

func (r refusals) current() int {
	if time.Since(r.at) >= refusalPeriod {
		return 0
	}
	return r.score
}

func (g *floodGuard) refusing(route string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.routes[route].current() > 0
}

// record notes what became of a cold miss.
func (g *floodGuard) record(route string, refused bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.routes[route]
	if refused {
		r = refusals{min(r.current()+1, maxScore), time.Now()}
	} else {
		r.score = max(r.score-1, 0)
	}
	g.routes[route] = r
	if refused && r.score >= floodScore {
		g.floodedAt = r.at
		if !g.listed {
			g.listed = true
			go g.keepListing() // Close does not wait for it, since a SCAN has only the client's time-out
		}
	}
}

// worthLookingUp reports whether Redis may hold the key. The second request for
// a key always looks, since another node may have stored it after the listing.
func (g *floodGuard) worthLookingUp(key string) bool {
	listing := g.listing.Load()
	return listing == nil || listing.add(key)
}

func (g *floodGuard) flooded() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.floodedAt) < refusalPeriod
}

func (g *floodGuard) keepListing() {
	for g.flooded() {
		began := time.Now()
		g.listing.Store(g.list())
		if !sleep(g.conn.life, max(minRest, restFactor*time.Since(began))) {
			break
		}
	}
	g.listing.Store(nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listed = false
}

// list returns the names of the fleet's entries, or nil. Without them every miss is looked up.
func (g *floodGuard) list() *keySet {
	c, keys := g.conn, new(keySet)
	if c.BreakerOpen() || c.eachMaster(func(server redis.Cmdable) error { return g.scan(server, keys) }) != nil {
		return nil
	}
	return keys
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (g *floodGuard) scan(server redis.Cmdable, keys *keySet) error {
	c, cursor := g.conn, uint64(0)
	for range maxScanPages {
		names, next, err := server.Scan(c.life, cursor, escapeGlob.Replace(c.prefix)+"e:*", scanCount).Result()
		for _, name := range names {
			keys.add(name)
		}
		if cursor = next; err != nil || cursor == 0 {
			return err
		}
		if !sleep(c.life, scanPause) || !g.flooded() {
			break
		}
	}
	return errListingGivenUp
}

// A keySet is a Bloom filter with one hash, in 1 MiB. With a million keys in
// it, it takes one other key in nine for a member.
type keySet [1 << 17]atomic.Uint64

// add reports whether the key may have been a member already.
func (s *keySet) add(key string) bool {
	hash := xxhash.Sum64String(key)
	bit := uint64(1) << (hash % 64)
	return s[hash/64%uint64(len(s))].Or(bit)&bit != 0
}
