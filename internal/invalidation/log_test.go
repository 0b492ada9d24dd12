package invalidation_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

func TestAnInvalidationIsNeverForgotten(t *testing.T) {
	var log invalidation.Log
	var outdated, untouched invalidation.Checkpoint
	log.Apply(invalidation.Now(), invalidation.Events(invalidation.Hard, 1))
	for i := range invalidation.Tag(3 * invalidation.Capacity) {
		if log.Apply(invalidation.Now(), invalidation.Events(invalidation.Hard, 10+i)); log.Check(&outdated, []invalidation.Tag{1}) != invalidation.Invalid || log.Check(&untouched, []invalidation.Tag{2}) != invalidation.Valid {
			t.Fatalf("wrong after %d more invalidations", i)
		}
	}
}

func TestDoubtRetiresResponsesGradually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log invalidation.Log
		marks := make([]invalidation.Checkpoint, 1000)
		for i := range marks {
			marks[i].Start(log.Seq())
		}
		log.MarkGap()
		var later invalidation.Checkpoint
		later.Start(log.Seq())
		for _, want := range [][3]int{{500, 500, 0}, {0, 1000, 0}, {0, 500, 500}, {0, 0, 1000}} {
			time.Sleep(invalidation.GapPeriod / 4)
			var got [3]int
			for i := range marks {
				got[log.Check(&marks[i], nil)]++
			}
			for state := range got {
				if diff := got[state] - want[state]; diff*diff*4 > want[state]*want[state]/4 {
					t.Errorf("valid, doubted and invalid are %v, want about %v", got, want)
				}
			}
		}
		if log.Check(&later, nil) != invalidation.Valid {
			t.Error("a response from after the doubt was retired")
		}
	})
}
