package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"tune": func() {
		extraFamilies = hazards(os.Getenv("HAZARDS"))
		main()
	}})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GEMMTUNE_DEVICE", "host")
			env.Setenv("GEMMTUNE_DB", filepath.Join(env.WorkDir, "default.db"))
			golden, err := os.ReadFile("../../internal/store/testdata/format1.db")
			return errors.Join(err, os.WriteFile(filepath.Join(env.WorkDir, "golden.db"), golden, 0o600))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS COMMAND... runs a command that must fail with that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				exit, failed := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...))
				if !failed || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("got %v, want exit status %s", exit, args[0])
				}
			},
			// safetensors HEADER FILE writes a file that has the JSON in the file HEADER, and no values.
			"safetensors": func(ts *testscript.TestScript, _ bool, args []string) {
				header := ts.ReadFile(args[0])
				length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
				ts.Check(os.WriteFile(ts.MkAbs(args[1]), append(length, header...), 0o666))
			},
		},
	})
}

// This runs the README's command on testdata/quickstart.csv, on whatever device this machine has.
func TestTheQuickStartRuns(t *testing.T) {
	t.Setenv("GEMMTUNE_DEVICE", "")
	var out, log bytes.Buffer
	db := filepath.Join(t.TempDir(), "test.db")
	args := []string{"run", "../../testdata/quickstart.csv", "--effort=quick", "--no-shipped", "--db", db}
	status := execute(t.Context(), args, console{nil, &out, &log})
	if status != exitDone || strings.Count(out.String(), "tuned\n") != 7 {
		t.Errorf("exit status %d:\n%s%s", status, &log, &out)
	}
}

func TestTheFP8WorkloadIsRead(t *testing.T) {
	list := outputOfTune(t, exitDone, "", "shapes", "../../testdata/fp8.csv")
	for scales, want := range map[string]int{"1x128,128x128": 30, "row,row": 30, "tensor,tensor": 10} {
		if got := strings.Count(list, ",e4m3,"+scales+"\n"); got != want {
			t.Errorf("got %d shapes with the scales %s, want %d", got, scales, want)
		}
	}
}

func TestTheMoEWorkloadIsRead(t *testing.T) {
	list := outputOfTune(t, exitDone, "", "shapes", "../../testdata/moe.csv")
	for ending, want := range map[string]int{",,,,128": 10, ",,,,8": 5, ",1x128,128x128,128": 10, ",1x128,128x128,8": 5} {
		if got := strings.Count(list, ending+"\n"); got != want {
			t.Errorf("got %d rows that end with %s, want %d", got, ending, want)
		}
	}
}

// watcher is a writer that calls seen whenever a write contains the text.
type watcher struct {
	text string
	seen func()
}

func (w watcher) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.text) {
		w.seen()
	}
	return len(p), nil
}

func TestAnInterruptKeepsWhatWasFinished(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	db := filepath.Join(t.TempDir(), "test.db")
	var out, log bytes.Buffer
	args := []string{"run", "--device=host", "--db", db, "--shape=1x8x8", "--shape=2x8x8", "--shape=3x8x8", "--shape=4x8x8"}
	status := execute(ctx, args, console{nil, &out, io.MultiWriter(&log, watcher{"[3/4]", interrupt})})
	decisions, err := readDecisions(db)
	testkit.OK(t, err)
	reported := strings.Count(out.String(), "tuned\n") == 2 && strings.Contains(log.String(), "2 of 4 shapes decided and stored")
	if status != exitFailed || len(decisions) != 2 || !reported {
		t.Errorf("exit status %d, with %d decisions:\n%s%s", status, len(decisions), &log, &out)
	}
}

func TestRunFailsWhenItCannotStore(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "dir")
	block := func() { testkit.OK(t, os.WriteFile(dir, nil, 0o600)) }
	var log bytes.Buffer
	args := []string{"run", "--device=host", "--db", filepath.Join(dir, "test.db"), "--shape=1x8x8"}
	status := execute(t.Context(), args, console{nil, io.Discard, io.MultiWriter(&log, watcher{"[1/1]", block})})
	if status != exitFailed || !strings.Contains(log.String(), "cannot be stored") {
		t.Errorf("exit status %d:\n%s", status, &log)
	}
}

func TestCheckFailsOnAWrongCandidate(t *testing.T) {
	idle := candidates.Single("idle", "1", func(gemm.Shape) (candidates.Kernel, error) {
		return candidates.Kernel{Launch: func(*device.Stream, device.Operands, device.Buffer) error { return nil }}, nil
	})
	engine, err := autotune.Open(autotune.Options{Device: "host", DB: autotune.InMemory, Families: []candidates.Family{idle}})
	testkit.OK(t, err)
	defer engine.Close()
	var out bytes.Buffer
	shapes := []gemm.Shape{{M: 2, N: 2, K: 2, Type: gemm.F32}}
	err = runChecks(t.Context(), console{nil, &out, io.Discard}, engine, shapes, false)
	listed := strings.Contains(out.String(), "FAILED  2x2x2:f32:nn  idle  wrong result: 4 of 4")
	if err == nil || err.Error() != "1 of 4 checks failed" || !listed {
		t.Errorf("got %v:\n%s", err, &out)
	}
}

func TestAnInterruptEndsAWaitForInput(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	silent, writer := io.Pipe()
	defer writer.Close()
	if status := execute(ctx, []string{"run", "-"}, console{silent, io.Discard, io.Discard}); status != exitFailed {
		t.Errorf("exit status %d", status)
	}
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	for _, cmd := range rootCommand(console{}).Commands() {
		if !cmd.Hidden && !strings.Contains(cmd.Example, "tune "+cmd.Name()) {
			t.Errorf("%s has the examples %q", cmd.Name(), cmd.Example)
		}
	}
}
