package child

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forwarded lists the signals that people and supervisors send to a program. The signals of job control are not among
// them, because a terminal sends those to the whole process group.
var forwarded = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// ignoredAtStart has the signals that this process inherited as ignored, as under nohup. It is filled in before main
// can handle any of them. Go keeps that knowledge only for these two.
var ignoredAtStart = map[os.Signal]bool{unix.SIGHUP: signal.Ignored(unix.SIGHUP), unix.SIGINT: signal.Ignored(unix.SIGINT)}

// Run starts a program, forwards signals to it, and waits for it. It returns an error only if the program did not start.
func Run(cmd *exec.Cmd) (Ending, error) {
	signals := make(chan os.Signal, len(forwarded))
	defer signal.Stop(signals)
	for _, s := range forwarded {
		if ignoredAtStart[s] {
			signal.Ignore(s) // so that the program inherits it
		} else {
			signal.Notify(signals, s)
		}
	}

	// SIGKILL cannot be forwarded, so the kernel is asked to send it when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if err := cmd.Start(); err != nil {
		return Ending{}, err
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // cmd.ProcessState says how the program ended
		close(ended)
	}()

	askedToStop := false
	for {
		select {
		case s := <-signals:
			askedToStop = askedToStop || s == unix.SIGTERM || s == unix.SIGHUP
			if !isFromTerminal(s) {
				_ = cmd.Process.Signal(s) // the program may have just ended
			}
		case <-ended:
			ending := endingOf(cmd.ProcessState)
			ending.AskedToStop = askedToStop
			return ending, nil
		}
	}
}

// isFromTerminal reports whether a signal is likely to come from a key such as Ctrl-C. The program then has it already,
// and many programs take a second one as an order to skip their clean-up.
func isFromTerminal(s os.Signal) bool {
	if s != unix.SIGINT && s != unix.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(foreground) == unix.Getpgrp()
}

// RaiseSignal kills this process with the signal that killed the program, if one did. A shell stops a script only if
// its command died of SIGINT, and not if the command exited with the same status.
//
// It returns if there is no signal, or if this is a container's first process, which the kernel protects.
func (e Ending) RaiseSignal() {
	if e.Signal == 0 {
		return
	}
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}) // or this process's core would replace the program's

	// Go would print a stack trace for a signal such as SIGSEGV, and package signal cannot remove that handler.
	// A kernel sigaction of zeros restores the default action.
	const maskBytes = 8
	var defaultAction [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(e.Signal), uintptr(unsafe.Pointer(&defaultAction)), 0, maskBytes, 0, 0)

	runtime.LockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), e.Signal)
}
