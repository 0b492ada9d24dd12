package doorstep_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"
)

// A Budget limits a client's retries. Each call earns a tenth of a retry, and at most ten are saved.
type Budget struct{ tenths atomic.Int64 }

// Get retries a refusal after its Retry-After, for as long as the budget lasts.
func (b *Budget) Get(ctx context.Context, client *http.Client, url string) (*http.Response, error) {
	if b.tenths.Load() < 100 {
		b.tenths.Add(1)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	for {
		res, err := client.Do(req)
		if err != nil || res.StatusCode != 429 && res.StatusCode != 503 {
			return res, err
		}
		seconds, err := strconv.Atoi(res.Header.Get("Retry-After"))
		if have := b.tenths.Load(); err != nil || have < 10 || !b.tenths.CompareAndSwap(have, have-10) {
			return res, nil //nolint:nilerr // without Retry-After or budget, the refusal is the answer
		}
		_ = res.Body.Close()
		select {
		case <-time.After(time.Duration(seconds)*time.Second + rand.N(time.Second)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// A client with a retry budget adds only a tenth to the load of a server that refuses everything.
func Example_retryBudget() {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()

	var budget Budget
	for range 10 {
		res, err := budget.Get(context.Background(), server.Client(), server.URL)
		if err != nil {
			log.Print(err)
			return
		}
		_ = res.Body.Close()
	}
	fmt.Println(requests.Load(), "requests for 10 calls")
	// Output: 11 requests for 10 calls
}
