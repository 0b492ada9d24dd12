package keylock

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

// pollInterval is the mean pause between tries for a lock that another node holds.
const pollInterval = 10 * time.Millisecond

// maxStreak is how long a node may pass a lock among its own requests before it
// pauses, so that other nodes, which only poll, get their turn.
const maxStreak = 200 * time.Millisecond

func (m *member) doInFleet(ctx context.Context, work func(context.Context) bool) (ran bool, _ error) {
	q := m.queue
	claim := fleet.Claim{Key: m.Key, Token: rand.Text(), TTL: m.TTL, Fingerprint: m.Fingerprint, Keep: m.Keep, Write: m.Write}
	if !q.streak.IsZero() && time.Since(q.streak) >= maxStreak {
		time.Sleep(2 * pollInterval)
		q.streak = time.Time{}
	}
	for {
		asked := time.Now()
		grant, err := m.guard.fleet.Acquire(ctx, claim)
		if err != nil || grant.Unchanged {
			return false, err
		}
		if !grant.Busy {
			if q.streak.IsZero() {
				q.streak = asked
			}
			m.hold(ctx, claim, grant, asked, work)
			return true, nil
		}
		q.held.Store(true)
		left := time.Until(m.deadline)
		if left <= 0 {
			return false, ErrLocked
		}
		if err := m.startWaiting(); err != nil {
			return false, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(min(pollInterval/2+mathrand.N(pollInterval), left)):
		}
	}
}

func (m *member) hold(ctx context.Context, claim fleet.Claim, grant fleet.Grant, asked time.Time, work func(context.Context) bool) {
	ctx, cancel := context.WithCancelCause(ctx)
	// The lock's life is counted from before it was asked for, and a little
	// short, so that the work is told before another holder can begin.
	safe := claim.TTL - claim.TTL/10
	expiry := time.AfterFunc(safe-time.Since(asked), func() { cancel(ErrLockLost) })
	done := make(chan struct{})
	go func() {
		defer expiry.Stop()
		for pause := claim.TTL / 3; ; {
			select {
			case <-done:
				return
			case <-time.After(pause):
			}
			asked := time.Now()
			switch held, err := m.guard.fleet.Renew(claim); {
			case err != nil:
				pause = claim.TTL / 20
			case held:
				pause = claim.TTL / 3
				expiry.Reset(safe - time.Since(asked))
			default:
				cancel(ErrLockLost)
				return
			}
		}
	}()

	var receipt string
	defer func() {
		close(done)
		cancel(nil)
		m.guard.fleet.Release(ctx, claim, receipt)
	}()
	if m.run(ctx, work) {
		receipt = grant.Receipt
	}
}
