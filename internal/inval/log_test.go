package inval_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/internal/inval"
)

func TestAnInvalidationIsNeverForgotten(t *testing.T) {
	var log inval.Log
	var outdated, untouched inval.Mark
	log.Add(1)
	for i := range inval.Tag(3 * inval.Capacity) {
		if log.Add(10 + i); log.Check(&outdated, []inval.Tag{1}) != inval.Invalid || log.Check(&untouched, []inval.Tag{2}) != inval.Valid {
			t.Fatalf("wrong after %d more invalidations", i)
		}
	}
}

func TestDoubtRetiresResponsesGradually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log inval.Log
		marks := make([]inval.Mark, 1000)
		for i := range marks {
			marks[i].Start(log.Ticket())
		}
		log.Doubt()
		var later inval.Mark
		later.Start(log.Ticket())
		for _, want := range [][3]int{{500, 500, 0}, {0, 1000, 0}, {0, 500, 500}, {0, 0, 1000}} {
			time.Sleep(inval.DoubtPeriod / 4)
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
		if log.Check(&later, nil) != inval.Valid {
			t.Error("a response from after the doubt was retired")
		}
	})
}
