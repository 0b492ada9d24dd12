package main

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/doorstep/doorstep"
)

// A shop is all that is the same under each router.
type shop struct {
	door          *doorstep.Door
	store         store
	origin, pages doorstep.Chain
}

func newShop(door *doorstep.Door, store store) shop {
	origin := door.Chain().Limit(doorstep.Rate{PerSecond: 10, Burst: 30}).Adapt(doorstep.Adaptive{})
	pages := origin.For(doorstep.Public).Cache(doorstep.Policy{
		TTL: 45 * time.Second, StaleWhileRevalidate: 15 * time.Second, StaleIfError: 10 * time.Minute,
	})
	return shop{door, store, origin, pages}
}

type product struct {
	Name string `json:"name"`
}

// product needs the context of a request inside the chain, for its tag.
func (s shop) product(ctx context.Context, id string) (product, error) {
	doorstep.Tag(ctx, "product:"+id)
	return s.store.load(id)
}

func (s shop) rename(ctx context.Context, id, name string) error {
	if strings.TrimSpace(name) == "" {
		return errNoName
	}
	return errors.Join(s.store.save(id, product{name}), s.door.Invalidate(ctx, "product:"+id))
}

var (
	errNotFound = errors.New("there is no such product")
	errNoName   = errors.New("the form has no name")
)

func statusOf(err error) int {
	switch {
	case errors.Is(err, errNotFound):
		return http.StatusNotFound
	case errors.Is(err, errNoName):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

type store interface {
	load(id string) (product, error)
	save(id string, p product) error
}

// A shelf stands in for a database.
type shelf struct {
	mu       sync.Mutex
	products map[string]product
}

func newShelf() *shelf { return &shelf{products: map[string]product{"1": {"Teapot"}, "2": {"Cup"}}} }

func (s *shelf) load(id string) (product, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, ok := s.products[id]
	if !ok {
		return p, errNotFound
	}
	return p, nil
}

func (s *shelf) save(id string, p product) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.products[id]; !ok {
		return errNotFound
	}
	s.products[id] = p
	return nil
}
