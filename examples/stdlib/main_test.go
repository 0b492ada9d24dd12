package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

func TestTheTimeIsCachedForTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := routes(doortest.NewDoor(t, doorstep.Config{}))
		first := doortest.Get(t, h, "/time").Want(200, doorstep.Miss)
		doortest.Pass(5 * time.Second)
		doortest.Get(t, h, "/time").Want(200, doorstep.Hit).WantBody(first.Body.String())
		doortest.Pass(5 * time.Second)
		doortest.Get(t, h, "/time").Want(200, doorstep.Miss)
	})
}
