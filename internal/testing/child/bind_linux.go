package child

import (
	"os/exec"
	"syscall"
)

// bind ties cmd to this process. In a group of its own it is spared a terminal's
// Ctrl-C, so that servers can be stopped in order.
func bind(cmd *exec.Cmd, stop syscall.Signal) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig, cmd.SysProcAttr.Setpgid = stop, true
}
