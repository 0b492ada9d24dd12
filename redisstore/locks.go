package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// lockHashSize keeps a fingerprint's key within Redis's 32-byte size class.
	// Two resources that collide take turns and clear each other's fingerprint,
	// but cannot match it, since it covers the whole name.
	lockHashSize = 9
	// maxChores bounds the resources that wait for Redis to return. Past it, TTLs do the clearing.
	maxChores = 1 << 16
)

var (
	acquireScript = load("acquire")
	releaseScript = load("release")
)

func (c *conn) lockKeys(key string) []string {
	return []string{c.key("l", key, lockHashSize), c.key("f", key, lockHashSize)}
}

func (c *conn) Acquire(ctx context.Context, claim fleet.Claim) (fleet.Grant, error) {
	// This node must not meet a lock or a fingerprint that it knows to be wrong.
	if err := c.doChores(ctx, claim.Key); err != nil {
		return fleet.Grant{}, err
	}
	reply, err := c.call(ctx, acquireScript, c.lockKeys(claim.Key), claim.Token, millis(claim.TTL), claim.Fingerprint)
	if err != nil {
		if !errors.Is(err, errNotTried) {
			c.chores.add(claim.Key, claim.Token) // the script may yet run
		}
		return fleet.Grant{}, err
	}
	if reply[0] == "granted" {
		return fleet.Grant{Receipt: reply[1]}, nil
	}
	return fleet.Grant{Busy: reply[0] == "busy", Unchanged: reply[0] == "unchanged"}, nil
}

func (c *conn) Renew(claim fleet.Claim) (held bool, _ error) {
	reply, err := c.call(context.Background(), renewScript, c.lockKeys(claim.Key)[:1], claim.Token, millis(claim.TTL))
	return err == nil && reply[0] == "ok", err
}

func (c *conn) Release(ctx context.Context, claim fleet.Claim, receipt string) {
	if _, err := c.call(ctx, releaseScript, c.lockKeys(claim.Key), claim.Token, receipt, millis(claim.Keep)); err != nil {
		c.chores.add(claim.Key, claim.Token)
	}
}

// Forget is a release by someone who never held the lock.
func (c *conn) Forget(ctx context.Context, key string) error {
	err := c.clear(ctx, key, "")
	if err != nil {
		c.chores.add(key, "")
	}
	return err
}

func (c *conn) clear(ctx context.Context, key, token string) error {
	_, err := c.call(ctx, releaseScript, c.lockKeys(key), token, "", "")
	return err
}

// chores are the releases that Redis has missed, by key and token.
type chores struct {
	mu      sync.Mutex // guards the fields below
	tokens  map[string][]*string
	working bool
}

func (ch *chores) add(key, token string) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.tokens == nil {
		ch.tokens = map[string][]*string{}
	}
	if len(ch.tokens) < maxChores || ch.tokens[key] != nil {
		// A repeat is a new chore, so that one in progress is not taken for it.
		others := slices.DeleteFunc(slices.Clone(ch.tokens[key]), func(t *string) bool { return *t == token })
		ch.tokens[key] = append(others, &token)
	}
}

func (ch *chores) of(key string) []*string {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.tokens[key]
}

func (ch *chores) done(key string, token *string) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.tokens[key] = slices.DeleteFunc(slices.Clone(ch.tokens[key]), func(t *string) bool { return t == token }); len(ch.tokens[key]) == 0 {
		delete(ch.tokens, key)
	}
}

func (c *conn) doChores(ctx context.Context, key string) error {
	for _, token := range c.chores.of(key) {
		if err := c.clear(ctx, key, *token); err != nil {
			return err
		}
		c.chores.done(key, token)
	}
	return nil
}

// lastChores makes a last try, even past an open breaker: nobody else will do these.
func (c *conn) lastChores() {
	c.chores.mu.Lock()
	left := c.chores.tokens
	c.chores.tokens = nil
	c.chores.mu.Unlock()
	for key, tokens := range left {
		for _, token := range tokens {
			if _, err := c.bounded(context.Background(), releaseScript, c.lockKeys(key), []string{*token, "", ""}); err != nil {
				c.host.Logger.Error("doorstep: closing with locks or fingerprints that only their TTLs will clear", "error", err)
				return
			}
		}
	}
}

// catchUp does all the chores in the background, now that Redis answers.
func (c *conn) catchUp() {
	c.chores.mu.Lock()
	defer c.chores.mu.Unlock()
	if c.chores.working || len(c.chores.tokens) == 0 {
		return
	}
	c.chores.working = true
	keys := slices.Collect(maps.Keys(c.chores.tokens))
	c.spawn(func() {
		for _, key := range keys {
			if c.doChores(context.Background(), key) != nil {
				break
			}
		}
		c.chores.mu.Lock()
		defer c.chores.mu.Unlock()
		c.chores.working = false
	})
}
