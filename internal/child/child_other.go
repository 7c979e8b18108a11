//go:build !linux

package child

import (
	"errors"
	"os/exec"
)

// Run only runs the program on this system. It forwards no signals.
func Run(cmd *exec.Cmd) (Ending, error) {
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return Ending{}, err
	}
	return endingOf(cmd.ProcessState), nil
}

// RaiseSignal does nothing on this system.
func (Ending) RaiseSignal() {}
