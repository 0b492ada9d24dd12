package redistest

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// OnScript is a client hook that is shown each script before it is sent, alone or
// in a pipeline. A script for which it returns an error fails with that, unsent.
type OnScript func(ctx context.Context, cmd redis.Cmder) error

func (f OnScript) check(ctx context.Context, cmd redis.Cmder) error {
	if !strings.HasPrefix(cmd.Name(), "eval") {
		return nil
	}
	return f(ctx, cmd)
}

// DialHook implements [redis.Hook].
func (OnScript) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements [redis.Hook].
func (f OnScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := f.check(ctx, cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook implements [redis.Hook].
func (f OnScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		var passed []redis.Cmder
		for _, cmd := range cmds {
			if err := f.check(ctx, cmd); err != nil {
				cmd.SetErr(err)
			} else {
				passed = append(passed, cmd)
			}
		}
		if len(passed) == 0 {
			return cmds[0].Err()
		}
		return next(ctx, passed)
	}
}
