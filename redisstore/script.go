package redisstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxRepeats is how often a call is sent again on finding its connection dead. After a
// restart or a quiet night the client's whole pool may be dead, and over TLS the
// client finds that out only by using each connection.
const maxRepeats = 256

//go:embed lua
var sources embed.FS

// A script is a Lua script whose reply is a list of strings and integers, at least one.
// All but those of classCounter do no harm if they run twice.
type script struct {
	source, hash string
	class        class
}

// allSources has the source of every script, by its hash.
var allSources = map[string]string{}

// newScript joins files of the lua directory. It is for package variables.
func newScript(class class, names ...string) script {
	var source []byte
	for _, name := range names {
		part, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, part...)
	}
	s := script{source: string(source), hash: redis.NewScript(string(source)).Hash(), class: class}
	allSources[s.hash] = s.source
	return s
}

var deniedAtLine = regexp.MustCompile(`(?s)(?:can't run|can't access|NOPERM).*user_script:(\d+)`)

// explain adds the line of the script at which an ACL stopped it, since Redis does not name the command.
func (s script) explain(err error) error {
	if match := deniedAtLine.FindStringSubmatch(err.Error()); match != nil {
		lines := strings.Split(s.source, "\n")
		if n, _ := strconv.Atoi(match[1]); 0 < n && n <= len(lines) {
			return fmt.Errorf("%w The Redis user's ACL must allow: %s", err, strings.TrimSpace(lines[n-1]))
		}
	}
	return err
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
			switch reply, err := cmd.Slice(); {
			case redis.HasErrorPrefix(err, "NOSCRIPT") && !k.withSource:
				k.withSource = true
				again = append(again, k)
			case isDeadConnection(err) && k.script.class != classCounter && tries <= maxRepeats:
				again = append(again, k)
			case err != nil:
				k.finish(nil, k.script.explain(err))
			case len(reply) == 0:
				k.finish(nil, errors.New("an empty reply"))
			default:
				k.finish(texts(reply), nil)
			}
		}
		calls = again
	}
}

// texts makes strings of a reply's integers. Servers differ in which of the two a score is.
func texts(reply []any) []string {
	list := make([]string, len(reply))
	for i, part := range reply {
		if text, ok := part.(string); ok {
			list[i] = text
		} else {
			list[i] = fmt.Sprint(part)
		}
	}
	return list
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
