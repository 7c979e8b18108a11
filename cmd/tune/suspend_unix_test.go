//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestASuspendedJobBlamesNoCandidate(t *testing.T) {
	self, err := os.Executable()
	testkit.OK(t, err)
	db := filepath.Join(t.TempDir(), "test.db")
	job := &exec.Cmd{
		Path:        self,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true}, // so that one signal reaches the job and its worker
		Env:         append(os.Environ(), "HAZARDS=suspend"),
		Args:        []string{"tune", "run", "--device=host", "--shape=4x4x13", "--hang-timeout=2s", "--db", db},
	}
	log, err := job.StderrPipe()
	testkit.OK(t, err)
	testkit.OK(t, job.Start())

	suspended := false
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if lines.Text() == suspendMe && !suspended {
			testkit.OK(t, syscall.Kill(-job.Process.Pid, syscall.SIGSTOP))
			time.Sleep(3 * time.Second) // longer than the hang timeout
			testkit.OK(t, syscall.Kill(-job.Process.Pid, syscall.SIGCONT))
			suspended = true
		} else if strings.Contains(lines.Text(), "excluded") {
			t.Error(lines.Text())
		}
	}
	if err := job.Wait(); err != nil || !suspended {
		t.Errorf("got %v, and suspended is %t", err, suspended)
	}
}
