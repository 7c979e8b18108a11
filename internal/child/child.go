// Package child runs a program in this process's place, as nearly as a parent can. The program gets this process's
// signals, and this process can later end in the way that the program did.
package child

import (
	"os"
	"syscall"
)

// Ending is how a program ended.
type Ending struct {
	// Status is the exit status as a shell gives it, which is 128 plus the number of any signal.
	Status int
	// Signal is the signal that killed the program, or zero.
	Signal syscall.Signal
	// AskedToStop says that this process received SIGTERM or SIGHUP meanwhile. Whoever sent it expects a prompt exit.
	AskedToStop bool
}

func endingOf(state *os.ProcessState) Ending {
	const firstSignalStatus = 128
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Ending{Status: firstSignalStatus + int(status.Signal()), Signal: status.Signal()}
	}
	return Ending{Status: state.ExitCode()}
}
