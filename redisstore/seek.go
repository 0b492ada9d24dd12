package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"strconv"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// firstPoll and lastPoll bound the pauses of a node that waits for another's run.
	firstPoll = 2 * time.Millisecond
	lastPoll  = 32 * time.Millisecond
	// pollSpacing lengthens those pauses when many wait, to 4,000 polls a second for the node.
	pollSpacing = 250 * time.Microsecond
	// maxHolders is how many runs on other nodes a leader waits for. Without a limit,
	// it would wait for as long as those kept failing or being invalidated.
	maxHolders = 2
	// successorHold is how many times longer the next holder keeps a lease. A slow
	// key then has two runs in the fleet, and not one more at every stall.
	successorHold = 12
)

var seekScript = newScript(classLookup, "seek")

func (c *conn) entryKeys(key string) []string {
	return []string{c.key("e", key, sha256.Size), c.key("r", key, sha256.Size)}
}

func (c *conn) GetOrLease(ctx context.Context, s fleet.Search) (fleet.Answer, fleet.Lease) {
	var token string
	if s.Hold > 0 {
		token = rand.Text()
	}
	found, err := c.seek(ctx, s, token)
	if err != nil {
		c.countUnshared(err)
	}
	l := c.newLease(s.Key)
	if found.hold > 0 {
		l.hold(token, found.hold)
	}
	return found.answer, l
}

// A finding is how a search ended. Its zero value is a run without the lease.
type finding struct {
	answer fleet.Answer
	hold   time.Duration // how long to keep the lease, if that was granted
}

// ready reports whether the node can check entries from Redis. Its first requests wait
// for its first round, or a new node would run the handler for pages that Redis has.
func (c *conn) ready(ctx context.Context) error {
	select {
	case <-c.log.tried.done:
	default:
		if err := c.await(ctx, c.log.tried, c.timeLeft(ctx)); err != nil {
			return err
		}
	}
	if !c.log.inStep() {
		return errBehind
	}
	return nil
}

// seek asks Redis until it has an entry to accept, grants the lease, or is no longer worth waiting for.
func (c *conn) seek(ctx context.Context, s fleet.Search, token string) (finding, error) {
	if err := c.ready(ctx); err != nil {
		return finding{}, err
	}
	var (
		keys                = c.entryKeys(s.Key)
		began, pause        = time.Now(), firstPoll
		rejected, holder    string
		holders, rejections int
	)
	for {
		limit, granted := c.timeLeft(ctx), finding{hold: s.Hold}
		if holder != "" {
			limit = c.timeout // the request now waits for another node's handler, and not for Redis
		}
		if holder != "" || s.Extra {
			granted.hold *= successorHold
		}
		k := newCall(ctx, seekScript, keys, rejected, strconv.Itoa(idSize-1), token, millis(leaseLifetime))
		reply, err := c.do(k, limit)
		switch {
		case errors.Is(err, errTimeout) && token != "" && k.wasSent():
			// The script may yet grant the lease. Act as its holder, or other nodes would wait for it to expire.
			return granted, err
		case err != nil || reply[0] == "none":
			return finding{}, err
		case reply[0] == "granted":
			return granted, nil
		case reply[0] == "entry":
			if c.offer(s, reply[1], reply[2]) {
				return finding{answer: fleet.Accepted}, nil
			}
			if rejections++; token == "" || rejections > maxHolders {
				return finding{}, nil
			}
			rejected = reply[1][:min(idSize, len(reply[1]))]
			continue
		case reply[1] == markUnshareable:
			return finding{answer: fleet.HitForPass}, nil
		case reply[1] != holder:
			holder = reply[1]
			holders++
		}
		impatient := s.MaxWait > 0 && time.Since(began) >= s.MaxWait
		if holder == markUnstored || holders > maxHolders || impatient || !c.pauseBeforePoll(ctx, pause) {
			return finding{}, nil
		}
		pause = min(2*pause, lastPoll)
	}
}

// pauseBeforePoll reports false if ctx ends first.
func (c *conn) pauseBeforePoll(ctx context.Context, pause time.Duration) bool {
	waiting := c.polling.Add(1)
	defer c.polling.Add(-1)
	return sleep(ctx, max(pause, time.Duration(waiting)*pollSpacing))
}

// offer passes an entry to s.Accept, if it is readable and valid.
func (c *conn) offer(s fleet.Search, data, millisLeft string) (accepted bool) {
	res, at, err := decode(data)
	seq := c.host.Log.Seq()
	if err != nil {
		return false
	}
	// The writing node's clock may be ahead of ours, so also take the age from the key's TTL.
	age := max(time.Since(res.GeneratedAt), 0)
	if left, err := strconv.ParseInt(millisLeft, 10, 64); err == nil && left >= 0 {
		age = max(age, res.EvictAfter-time.Duration(left+1)*time.Millisecond)
	}
	res.GeneratedAt = time.Now().Add(-age)
	return c.log.validate(&res, at) && age < res.EvictAfter && s.Accept(res, seq)
}
