package bucket_test

import (
	"fmt"
	"time"

	"github.com/doorstep/doorstep/bucket"
)

func ExampleWindows() {
	logins := bucket.NewWindows(2, time.Hour, 10_000)
	for range 3 {
		d := logins.Take("alice")
		fmt.Println(d.OK, d.Remaining, d.Wait.Round(time.Hour))
	}
	// Output:
	// true 1 1h0m0s
	// true 0 1h0m0s
	// false 0 1h0m0s
}
