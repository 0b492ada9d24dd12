package redisstore

import (
	"context"
	"embed"
	"errors"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxRepeats is enough to get through a large pool of dead connections. After a
// restart or a quiet night the client's pool is full of them, and over TLS it
// finds that out only by using them.
const maxRepeats = 256

//go:embed lua
var sources embed.FS

// A script is a Lua script whose reply is a list of at least one string.
type script struct {
	source, hash string
	class        class
	// repeats is how often it may be sent again, at once, on a dead connection.
	repeats int
}

// loaded has the source of every script, by its hash.
var loaded = map[string]string{}

// load joins files into a script that is never sent twice. It is for package variables.
func load(names ...string) script {
	var source []byte
	for _, name := range names {
		part, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, part...)
	}
	s := script{source: string(source), hash: redis.NewScript(string(source)).Hash()}
	loaded[s.hash] = s.source
	return s
}

// repeatable says that the script does no harm if it runs twice.
func (s script) repeatable() script {
	s.repeats = maxRepeats
	return s
}

// as gives the script's calls a class other than classCounter.
func (s script) as(class class) script {
	s.class = class
	return s
}

// once is a command that the client must not send again: it may have run
// although its answer was lost, and would then count twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// execute runs the calls and finishes each. That takes one round trip, unless a
// connection is dead or Redis lacks a script.
func execute(ctx context.Context, client redis.UniversalClient, calls []*call) {
	for tries := 1; len(calls) > 0; tries++ {
		var again []*call
		for i, cmd := range roundTrip(ctx, client, calls) {
			k := calls[i]
			switch reply, err := cmd.StringSlice(); {
			case redis.HasErrorPrefix(err, "NOSCRIPT") && !k.withSource:
				k.withSource = true
				again = append(again, k)
			case isDeadConnection(err) && tries <= k.script.repeats:
				again = append(again, k)
			case err == nil && len(reply) == 0:
				k.finish(nil, errors.New("an empty reply"))
			default:
				k.finish(reply, err)
			}
		}
		calls = again
	}
}

func roundTrip(ctx context.Context, client redis.UniversalClient, calls []*call) []*redis.Cmd {
	cmds := make([]*redis.Cmd, len(calls))
	for i, k := range calls {
		cmds[i] = k.command(ctx)
	}
	var err error
	if len(cmds) == 1 {
		err = client.Process(ctx, once{cmds[0]})
	} else {
		pipe := client.Pipeline()
		for _, cmd := range cmds {
			_ = pipe.Process(ctx, once{cmd}) // which only queues it
		}
		_, err = pipe.Exec(ctx)
	}
	for _, cmd := range cmds {
		if cmd.Val() == nil && cmd.Err() == nil { // one of the client's hooks has stopped it
			cmd.SetErr(err)
		}
	}
	return cmds
}

func (k *call) command(ctx context.Context) *redis.Cmd {
	verb, body := "evalsha", k.script.hash
	if k.withSource {
		verb, body = "eval", k.script.source
	}
	words := append(make([]any, 0, 3+len(k.keys)+len(k.args)), verb, body, strconv.Itoa(len(k.keys)))
	for _, list := range [...][]string{k.keys, k.args} {
		for _, word := range list {
			words = append(words, word)
		}
	}
	return redis.NewCmd(ctx, words...)
}

func isDeadConnection(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}

// millis formats a lifetime for Redis, rounding up, since zero is no lifetime.
func millis(d time.Duration) string {
	return strconv.FormatInt(max(int64((d+time.Millisecond-1)/time.Millisecond), 1), 10)
}
