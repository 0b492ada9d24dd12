//go:build !unix

package child

import "syscall"

// There are no such signals here, so sending them fails.
const (
	stopSignal     = syscall.Signal(0)
	continueSignal = syscall.Signal(0)
)
