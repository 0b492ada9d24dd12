//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"

	"github.com/doorstep/doorstep/bench/internal/machine"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

const connections = 64

// A result is one server's second under load.
type result struct {
	rate float64 // requests a second
	cost float64 // µs of the server's processor time a request, the kernel's share included
}

var (
	wrkTotals = regexp.MustCompile(`(?s)(\d+) requests in .*Requests/sec:\s+([\d.]+)`)
	wrkErrors = regexp.MustCompile(`Socket errors|Non-2xx`)
)

// load has wrk send a browser's requests for a second.
func load(ctx context.Context, wrk string, s server, size int) (result, error) {
	args := []string{"-d1s", fmt.Sprint("-c", connections), fmt.Sprint("-t", min(max(runtime.NumCPU()/2, 1), 8))}
	for name, values := range kit.Browser("/").Header {
		args = append(args, "-H", name+": "+values[0])
	}
	own, others, err := machine.CPU(s.Pid())
	if err != nil {
		return result{}, err
	}
	before := own + others
	out, err := exec.CommandContext(ctx, wrk, append(args, s.url(size))...).CombinedOutput() //nolint:gosec // our own arguments
	totals := wrkTotals.FindStringSubmatch(string(out))
	switch {
	case ctx.Err() != nil:
		return result{}, context.Cause(ctx)
	case err != nil:
		return result{}, fmt.Errorf("wrk failed on %s: %w\n%s", s.name, err, out)
	case totals == nil || wrkErrors.Match(out):
		return result{}, fmt.Errorf("%s failed under wrk:\n%s", s.name, out)
	}
	own, others, err = machine.CPU(s.Pid())
	requests, _ := strconv.ParseFloat(totals[1], 64) // the pattern has seen to both
	rate, _ := strconv.ParseFloat(totals[2], 64)
	return result{rate, float64((own + others - before).Microseconds()) / requests}, err
}
