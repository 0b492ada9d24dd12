package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

// news is a stretch of the fleet's log, from an exchange or a pub/sub message.
type news struct {
	epoch uint64
	// It has every member whose number is above after, up to its last.
	after   uint64
	members []string
	numbers []uint64
}

// An exchangeReply is what exchange.lua returns.
type exchangeReply struct {
	news
	latest   uint64        // the log's highest number
	age      time.Duration // of the epoch, at most
	quiet    time.Duration // since the latest append
	watch    time.Duration // see [watch]
	farthest time.Duration // see [distance]
}

func parseExchange(reply []string) (r exchangeReply, err error) {
	const tailSize = 7
	if len(reply) < tailSize || (len(reply)-tailSize)%2 != 0 {
		return r, fmt.Errorf("%w: the log's reply has %d parts", fleet.ErrUnavailable, len(reply))
	}
	parse := func(text string, base int) uint64 {
		value, bad := strconv.ParseUint(text, base, 64)
		err = errors.Join(err, bad)
		return value
	}
	duration := func(text string) time.Duration { return time.Duration(parse(text, 10)) * time.Millisecond }
	pairs, tail := reply[:len(reply)-tailSize], reply[len(reply)-tailSize:]
	r.epoch, r.after, r.latest = parse(tail[0], 16), parse(tail[1], 10), parse(tail[2], 10)
	r.age, r.quiet, r.watch, r.farthest = duration(tail[3]), duration(tail[4]), duration(tail[5]), duration(tail[6])
	for pair := range slices.Chunk(pairs, 2) {
		r.members, r.numbers = append(r.members, pair[0]), append(r.numbers, parse(pair[1], 10))
	}
	return r, err
}

// parseMessage reads "1 <epoch> <after> <member>...", in which 1 is the format's
// version and the members have consecutive numbers.
func parseMessage(text string) (n news, ok bool) {
	words := strings.Fields(text)
	if len(words) < 4 || words[0] != "1" {
		return n, false
	}
	epoch, badEpoch := strconv.ParseUint(words[1], 16, 64)
	after, badNumber := strconv.ParseUint(words[2], 10, 63)
	n = news{epoch: epoch, after: after, members: words[3:]}
	for i := range n.members {
		n.numbers = append(n.numbers, after+1+uint64(i))
	}
	return n, badEpoch == nil && badNumber == nil
}
