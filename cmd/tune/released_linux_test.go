package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

// The command's other environment variables are in testdata/released_environment.txtar.
func TestReleasedTERMChoosesBetweenABarAndPlainLines(t *testing.T) {
	useHostAndTempDB(t)
	for term, wantBar := range map[string]bool{"xterm": true, "dumb": false} {
		t.Setenv("TERM", term)
		screen, terminal := openPseudoTerminal(t)
		status := execute(t.Context(), []string{"check", "--shape=2x2x2"}, console{nil, io.Discard, terminal})
		testkit.OK(t, terminal.Close())
		shown, _ := io.ReadAll(screen) // Linux ends a closed terminal's output with EIO, not EOF.

		// A bar redraws its line, with a carriage return that no newline follows.
		hasBar := strings.Contains(strings.ReplaceAll(string(shown), "\r\n", "\n"), "\r")
		if status != 0 || hasBar != wantBar {
			t.Errorf("with TERM=%s, tune exits with %d and shows %q", term, status, shown)
		}
	}
}

// openPseudoTerminal returns a new terminal, and the file from which its output can be read.
func openPseudoTerminal(t *testing.T) (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { testkit.OK(t, screen.Close()) })

	testkit.OK(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	testkit.OK(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.OK(t, err)
	return screen, terminal
}
