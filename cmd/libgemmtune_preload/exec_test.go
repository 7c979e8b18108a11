//go:build linux

package shim

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// These tests of 'tune exec' are here because the command needs the libraries beside it.

func TestTheSecondRunIsServedByWhatTheFirstTuned(t *testing.T) {
	b := newSandbox(t).with("GEMMTUNE_DB=relative.db")
	args := []string{"--budget=1m", "--effort=quick", built("scenarios"), "wander", "ones", "misaligned_bias"}
	first := b.exec(args...)
	first.wantCounts(t, 0, map[string]int{noPlan: 2})
	wantText(t, first.stderr, "tuning 2 shapes")
	if first.stdout != "" {
		t.Errorf("tuning wrote %q to the program's output", first.stdout)
	}

	// On a busy machine a race may be too noisy to store, and the next run then repeats it.
	next := b.exec(args...)
	for tries := 0; next.summary.PassedOn > 0 && tries < 20; tries++ {
		next = b.exec(args...)
	}
	next.wantCounts(t, 2, nil)
	if strings.Contains(next.stderr, "tuning") {
		t.Errorf("there was nothing to tune:\n%s", next.stderr)
	}
}

func TestAKilledProgramsCallsAreCountedAndTuned(t *testing.T) {
	b := newSandbox(t)
	o := b.try(b.tune(), "exec", "--report=report.json", "--effort=quick", built("scenarios"), "ones", "ones", "die")
	o.wantCounts(t, 0, map[string]int{noPlan: 2})
	wantText(t, o.stderr, "[1/1] 5x7x9:f32")
	wantText(t, o.state.String(), "signal: killed")
}

func TestStreamsAndArgumentsPassThrough(t *testing.T) {
	b := newSandbox(t)
	script := `echo "$1" | "$0" exec sh -c 'cat; printf "[%s]" "$@"; echo to stderr >&2; echo to three >&3' sh --db '' 'a b' 3>&1`
	o := b.run("sh", "-c", script, b.tune(), "from stdin")
	if want := "from stdin\n[--db][][a b]to three\n"; o.stdout != want {
		t.Errorf("the output is %q, want %q", o.stdout, want)
	}
	wantText(t, o.stderr, "to stderr\n")
}

func TestTuneEndsAsItsProgramDid(t *testing.T) {
	b := newSandbox(t)
	ok(t, os.WriteFile(b.path("data"), nil, 0o600))
	for want, program := range map[string][]string{
		"exit status 0":              {"true"},
		"exit status 37":             {"sh", "-c", "exit 37"},
		"signal: segmentation fault": {"sh", "-c", "ulimit -c 0; kill -SEGV $$"},
		"signal: terminated":         {"sh", "-c", "kill $$"},
		"exit status 126":            {"./data"},
		"exit status 127":            {"no-such-program"},
	} {
		if got := b.try(b.tune(), append([]string{"exec", "--"}, program...)...).state.String(); got != want {
			t.Errorf("%q ended with %s, want %s", program, got, want)
		}
	}
}

// startWaiting starts 'tune exec' on a script that makes a GEMM and then waits, and returns once it is waiting.
// The script exits with status 7 on the signal that it traps. Its output ends only when it does.
func startWaiting(b *sandbox, trapped string) (_ *exec.Cmd, output io.Reader) {
	script := `"$0" ones; trap 'exit 7' ` + trapped + `; echo ready; while :; do sleep 0.05; done`
	cmd := b.command(b.tune(), "exec", "--effort=quick", "sh", "-c", script, built("scenarios"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that it has no terminal
	reader, writer, err := os.Pipe()
	ok(b.t, err)
	b.t.Cleanup(func() { reader.Close() })
	cmd.Stdout, cmd.Stderr = writer, writer
	ok(b.t, cmp.Or(cmd.Start(), writer.Close()))

	lines := bufio.NewReader(reader)
	if line, err := lines.ReadString('\n'); line != "ready\n" {
		b.t.Fatalf("the script printed %q: %v", line, err)
	}
	return cmd, lines
}

func TestSignalsReachTheProgram(t *testing.T) {
	for _, c := range []struct {
		name       string
		signal     syscall.Signal
		afterwards string
	}{
		{"TERM", syscall.SIGTERM, "a signal asked for an exit"},
		{"INT", syscall.SIGINT, "[1/1] 5x7x9:f32"},
		{"USR1", syscall.SIGUSR1, "[1/1] 5x7x9:f32"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if signal.Ignored(c.signal) {
				t.Skip("the signal was ignored when the tests started, so the script cannot trap it")
			}
			cmd, output := startWaiting(newSandbox(t), c.name)
			ok(t, cmd.Process.Signal(c.signal))
			text, err := io.ReadAll(output)
			ok(t, err)
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
				t.Errorf("tune ended with %v", err)
			}
			wantText(t, string(text), c.afterwards)
		})
	}
}

func TestKillingTuneKillsItsProgram(t *testing.T) {
	b := newSandbox(t)
	cmd, output := startWaiting(b.with("TMPDIR="+b.dir), "TERM")
	ok(t, cmd.Process.Kill())
	_, err := io.ReadAll(output) // this would never return if the script lived on
	ok(t, err)
	wantText(t, cmd.Wait().Error(), "killed")
}

func TestSignalsThatWereIgnoredStayIgnored(t *testing.T) {
	b := newSandbox(t)
	o := b.run("sh", "-c", `trap '' HUP INT; exec "$0" exec sh -c 'kill -HUP $$; kill -INT $$; echo alive'`, b.tune())
	wantText(t, o.stdout, "alive")
}

func TestTheBuildWorksFromAFolderWithASpaceInItsName(t *testing.T) {
	b := newSandbox(t)
	b.decideAll(built("scenarios"), "ones")
	moved := b.path("my tools: new")
	ok(t, os.CopyFS(moved, os.DirFS(b.product)))
	b.product = moved
	b.exec(built("scenarios"), "ones").wantCounts(t, 1, nil)

	ok(t, os.Remove(filepath.Join(moved, "libgemmtune.so")))
	o := b.try(b.tune(), "exec", "touch", "started")
	wantText(t, o.stderr, "scripts/build")
	if b.take("started") != nil || o.state.ExitCode() != 1 {
		t.Errorf("without a library, tune ended with %v", o.state)
	}
}

func TestAMistakeInTheFlagsStopsTuneBeforeTheProgramStarts(t *testing.T) {
	b := newSandbox(t)
	for flag, message := range map[string]string{
		"--on-miss=sometimes":   `"sometimes"`,
		"--budget=-1s":          "negative",
		"--memory-limit=0":      "positive",
		"--exclude=[":           "malformed",
		"--exclude=a,b":         "comma",
		"--read-only=a:b":       "colon",
		"--report=train.py":     ".json",
		"--report=no/such.json": "no/such.json",
	} {
		o := b.try(b.tune(), "exec", flag, "touch", "started")
		wantText(t, o.stderr, message)
		if b.take("started") != nil || o.state.ExitCode() != 2 {
			t.Errorf("with %s, tune ended with %v", flag, o.state)
		}
	}
	wantText(t, b.try(b.tune(), "exec").stderr, "no program")
}
