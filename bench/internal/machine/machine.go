//go:build linux

// Package machine finds the programs that a benchmark needs, and reads what they cost.
package machine

import (
	"fmt"
	"os/exec"
	"time"

	"github.com/prometheus/procfs"
)

// Find returns a program's path, or says which of Debian's packages has it.
func Find(program, debianPackage string) (string, error) {
	// Debian keeps servers off an ordinary user's PATH.
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; on Debian: apt-get install %s", program, debianPackage)
}

// tick is the unit of the times in /proc.
const tick = 10 * time.Millisecond

// CPU returns the processor time of a process, and that of all its descendants, living or reaped.
func CPU(pid int) (own, descendants time.Duration, _ error) {
	procs, err := procfs.AllProcs()
	if err != nil {
		return 0, 0, err
	}
	stats, children := map[int]procfs.ProcStat{}, map[int][]int{}
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil { // or it has just ended
			stats[p.PID], children[stat.PPID] = stat, append(children[stat.PPID], p.PID)
		}
	}
	var all time.Duration
	for family := []int{pid}; len(family) > 0; family = append(family[1:], children[family[0]]...) {
		s := stats[family[0]]
		all += time.Duration(int(s.UTime+s.STime)+s.CUTime+s.CSTime) * tick
	}
	own = time.Duration(stats[pid].UTime+stats[pid].STime) * tick
	return own, all - own, nil
}
