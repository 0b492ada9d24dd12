package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"strconv"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// firstPoll and lastPoll bound the pauses of a node that waits for another's run.
	firstPoll = 2 * time.Millisecond
	lastPoll  = 32 * time.Millisecond
	// maxHolders is how many runs on other nodes a leader waits for. If those
	// keep failing or being invalidated, it must not starve.
	maxHolders = 2
)

var seekScript = load("seek")

func (c *conn) entryKeys(key string) []string {
	return []string{c.key("e", key, sha256.Size), c.key("r", key, sha256.Size)}
}

func (c *conn) GetOrLease(ctx context.Context, s fleet.Search) (fleet.Answer, fleet.Lease) {
	var token string
	if s.Hold > 0 {
		token = rand.Text()
	}
	answer, granted := fleet.Run, false
	if c.ready(ctx) {
		answer, granted = c.seek(ctx, s, token)
	}
	l := c.newLease(s.Key)
	if granted {
		l.hold(token, s.Hold)
	}
	return answer, l
}

// ready lets a node's first requests wait for its first look at the log, so that it starts warm.
func (c *conn) ready(ctx context.Context) bool {
	select {
	case <-c.log.tried:
		return c.log.inStep()
	default:
	}
	if !c.worthTrying(ctx) {
		return false
	}
	select {
	case <-c.log.tried:
	case <-time.After(c.timeout):
	}
	if !c.log.inStep() {
		fleet.BudgetOf(ctx).MarkRedisFailed()
	}
	return c.log.inStep()
}

func (c *conn) seek(ctx context.Context, s fleet.Search, token string) (_ fleet.Answer, granted bool) {
	var (
		keys                = c.entryKeys(s.Key)
		began, pause        = time.Now(), firstPoll
		rejected, holder    string
		holders, rejections int
	)
	for {
		reply, err := c.call(ctx, seekScript, keys, rejected, strconv.Itoa(idSize-1), token, millis(leaseLifetime))
		switch {
		case err != nil || reply[0] == "none":
			return fleet.Run, false
		case reply[0] == "granted":
			return fleet.Run, true
		case reply[0] == "entry":
			if c.offer(s, reply[1], reply[2]) {
				return fleet.Accepted, false
			}
			if rejections++; token == "" || rejections > maxHolders {
				return fleet.Run, false
			}
			rejected = reply[1][:min(idSize, len(reply[1]))]
			continue
		case reply[1] == markUnshareable:
			return fleet.HitForPass, false
		case reply[1] != holder:
			holder = reply[1]
			holders++
		}
		if holder == markUnstored || holders > maxHolders || s.MaxWait > 0 && time.Since(began) >= s.MaxWait {
			return fleet.Run, false
		}
		select {
		case <-ctx.Done():
			return fleet.Run, false
		case <-time.After(pause):
			pause = min(2*pause, lastPoll)
		}
	}
}

// offer gives the searcher an entry, if it is readable and valid.
func (c *conn) offer(s fleet.Search, data, millisLeft string) (accepted bool) {
	res, at, err := decode(data)
	seq := c.host.Seq()
	if err != nil || !c.log.vouches(at, res.Tags) {
		return false
	}
	// The writer's clock may be ahead of ours, but Redis has counted the time too.
	age := max(time.Since(res.GeneratedAt), 0)
	if left, err := strconv.ParseInt(millisLeft, 10, 64); err == nil && left >= 0 {
		age = max(age, res.EvictAfter-time.Duration(left+1)*time.Millisecond)
	}
	res.GeneratedAt = time.Now().Add(-age)
	return age < res.EvictAfter && s.Accept(res, seq)
}
