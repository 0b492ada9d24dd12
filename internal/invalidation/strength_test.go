package invalidation_test

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

var one = []invalidation.Tag{1}

func TestAResponseIsStaleFromTheFirstExpiryThatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log invalidation.Log
		var before, between invalidation.Checkpoint
		began := time.Now()
		expire := func(strength invalidation.Strength) time.Time {
			time.Sleep(time.Minute)
			log.Apply(invalidation.Now(), invalidation.Events(strength, 1))
			return time.Now()
		}
		want := func(m *invalidation.Checkpoint, at time.Time, strength invalidation.Strength) *invalidation.Checkpoint {
			t.Helper()
			state, next := log.Check(m, one), new(invalidation.Checkpoint)
			c, seq := log.Expiry(m, began, one, 0)
			next.Resume(m, seq)
			if state != invalidation.Expired || !c.At.Equal(at) || c.Strength != strength {
				t.Errorf("got state %d and %v, want an expiry at %v of strength %d", state, c, at, strength)
			}
			if log.Check(next, one) != invalidation.Valid {
				t.Error("the copy is not valid")
			}
			return next
		}
		first := expire(invalidation.Soft)
		between.Start(log.Seq())
		second := expire(invalidation.Soft)
		want(&before, first, invalidation.Soft)
		copied := want(&between, second, invalidation.Soft)

		third := expire(invalidation.ErrorsOnly)
		want(&before, first, invalidation.ErrorsOnly)
		copied = want(copied, third, invalidation.ErrorsOnly)

		expire(invalidation.Hard)
		expire(invalidation.Soft)
		if log.Check(copied, one) != invalidation.Invalid {
			t.Error("an expiry undid an invalidation")
		}
	})
}

func TestAnExpiryDoesNotHideAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log invalidation.Log
		var m, next invalidation.Checkpoint
		log.MarkGap()
		log.Apply(invalidation.Now(), invalidation.Events(invalidation.Soft, 1))
		next.Resume(&m, log.Seq())
		for range 3 {
			time.Sleep(invalidation.GapPeriod)
			log.MarkGap()
			if log.Check(&next, one) != invalidation.Invalid {
				t.Error("the copy outlived the gap")
			}
		}
	})
}

func TestSweepsKeepACheckpointAndTheOthersAreCounted(t *testing.T) {
	var log invalidation.Log
	var swept, idle, outdated invalidation.Checkpoint
	log.Sweep = func() { log.Check(&swept, one) }
	tags := make([]invalidation.Tag, 3*invalidation.Capacity)
	for i := range tags {
		tags[i] = invalidation.Tag(10 + i)
	}
	log.Apply(invalidation.Now(), invalidation.Events(invalidation.Hard, tags...))
	for range 2 {
		if log.Check(&swept, one) != invalidation.Valid || log.Check(&idle, one) != invalidation.Invalid ||
			log.Check(&outdated, tags[len(tags)-1:]) != invalidation.Invalid || log.Forgotten() != 1 {
			t.Errorf("wrong states, or %d counted in place of 1", log.Forgotten())
		}
	}
}

func TestTheLogsMemoryIsBounded(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var log invalidation.Log
	before := heap()
	for i := range invalidation.Tag(8*invalidation.Capacity - 1) {
		log.Apply(invalidation.Span{}, invalidation.Events(invalidation.Strength(i%3), i+1))
	}
	if grown := heap() - before; grown > 16<<20 || log.Seq() == 0 {
		t.Errorf("the log holds %d bytes", grown)
	}
}
