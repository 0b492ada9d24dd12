//go:build !linux

package child

import (
	"os/exec"
	"syscall"
)

// Only Linux can signal a process when its parent dies.
func bind(*exec.Cmd, syscall.Signal) {}
