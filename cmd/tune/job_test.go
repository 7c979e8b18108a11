package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/job"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

const suspendMe = "suspend me"

// hazards returns a family for each name, which does what its name says on any shape whose K is 13.
func hazards(names string) (families []candidates.Family) {
	for name := range strings.FieldsSeq(names) {
		launch := func(s *device.Stream, _ device.Operands, _ device.Buffer) error {
			switch name {
			case "hang":
				time.Sleep(time.Hour)
			case "kill", "hangup":
				self, _ := os.FindProcess(os.Getpid())
				_ = self.Signal(map[string]os.Signal{"kill": os.Kill, "hangup": syscall.SIGHUP}[name])
				time.Sleep(time.Hour)
			case "suspend":
				fmt.Println(suspendMe)
				for range 30 { // in steps, which a suspension does not use up
					time.Sleep(10 * time.Millisecond)
				}
				return nil
			case "fault":
				const unmapped = 8
				kernel, _, err := testkit.NewSpin(s.Device().(*cuda.Device))
				return errors.Join(err, kernel.Launch(s, cuda.Grid{Blocks: 1, Threads: 1}, testkit.Spin{Flag: unmapped}))
			}
			os.Exit(3)
			return nil
		}
		families = append(families, candidates.Single(name, "1", func(s gemm.Shape) (candidates.Kernel, error) {
			if s.K != 13 {
				return candidates.Kernel{}, candidates.ErrUnsupported
			}
			return candidates.Kernel{Launch: launch}, nil
		}))
	}
	return families
}

func TestAKernelThatFaultsTheGPUIsExcludedAndTheJobGoesOn(t *testing.T) {
	address, db := testkit.OpenGPU(t).Info().Address, filepath.Join(t.TempDir(), "test.db")
	t.Setenv("HAZARDS", "fault")
	var out, log bytes.Buffer
	status := execute(t.Context(), []string{"run", "--device", address, "--db", db, "--shape=512x512x13", "--shape=64x64x64"}, console{nil, &out, &log})
	t.Log(&log)
	if status != exitDone || strings.Count(out.String(), "tuned\n") != 2 || !strings.Contains(log.String(), "fault faulted") {
		t.Fatalf("exit status %d:\n%s", status, &out)
	}
	decisions, err := readDecisions(db)
	testkit.OK(t, err)
	for _, d := range decisions {
		fatal := slices.DeleteFunc(d.Entrants, func(e cache.Entrant) bool { return !e.Fatal })
		if d.Shape.K != 13 && len(fatal) > 0 || d.Shape.K == 13 && (len(fatal) != 1 || !strings.Contains(fatal[0].Reason, "ILLEGAL_ADDRESS")) {
			t.Errorf("%v has the fatal entrants %+v", d.Shape, fatal)
		}
	}
}

// Were the candidate to run in this process, it would end the tests.
func TestALibraryRaceKeepsOutWhatAJobFoundFatal(t *testing.T) {
	db, shape := filepath.Join(t.TempDir(), "test.db"), gemm.Shape{M: 4, N: 4, K: 13, Type: gemm.BF16}
	t.Setenv("HAZARDS", "exit")
	if status := execute(t.Context(), []string{"run", "--device=host", "--effort=quick", "--db", db, "--shape=4x4x13"}, console{nil, io.Discard, io.Discard}); status != exitDone {
		t.Fatalf("exit status %d", status)
	}
	for i, want := range []autotune.Source{autotune.Cached, autotune.Tuned} {
		engine, err := autotune.Open(autotune.Options{Device: "host", DB: db, Families: hazards("exit"), Effort: autotune.Quick + autotune.Effort(i)})
		testkit.OK(t, err)
		plan, err := engine.Dispatch(shape)
		testkit.OK(t, errors.Join(err, engine.Close()))
		if d := plan.Decision(); plan.Source() != want || !slices.ContainsFunc(d.Entrants, func(e cache.Entrant) bool { return e.Fatal }) {
			t.Errorf("got a %s plan from %+v", plan.Source(), d)
		}
	}
}

func TestWorkersOnOneModelShareTheShapes(t *testing.T) {
	cmd, db := runCommand(console{}), filepath.Join(t.TempDir(), "test.db")
	testkit.OK(t, cmd.ParseFlags([]string{"--db", db, "--effort=quick"}))
	launcher, err := workerLauncher(cmd)
	testkit.OK(t, err)
	var shapes, begun []gemm.Shape
	for m := range 12 {
		shapes = append(shapes, gemm.Shape{M: m + 1, N: 8, K: 8, Type: gemm.F32}.Canonical())
	}
	results, total, err := job.Job{
		Devices: []string{"host", "host", "host"}, Command: launcher, Patience: time.Minute,
		Begin: func(s gemm.Shape, _, _ int) { begun = append(begun, s) }, Note: func(line string) { t.Log(line) },
	}.Run(t.Context(), shapes)
	testkit.OK(t, err)
	decisions, err := readDecisions(db)
	if testkit.OK(t, err); total != 12 || len(results) != 12 || len(decisions) != 12 || !slices.Equal(begun, shapes) {
		t.Errorf("began %v of %d, and got %d results and %d decisions", begun, total, len(results), len(decisions))
	}
}

func TestAnInterruptEndsAWorkerThatHangs(t *testing.T) {
	t.Setenv("HAZARDS", "hang")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var log bytes.Buffer
	soon := watcher{"[1/1]", func() { time.AfterFunc(300*time.Millisecond, interrupt) }}
	args := []string{"run", "--device=host", "--db", filepath.Join(t.TempDir(), "test.db"), "--shape=4x4x13"}
	if status := execute(ctx, args, console{nil, io.Discard, io.MultiWriter(&log, soon)}); status != exitFailed || strings.Contains(log.String(), "a new worker") {
		t.Errorf("exit status %d:\n%s", status, &log)
	}
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	for _, cmd := range rootCommand(console{}).Commands() {
		if !cmd.Hidden && !strings.Contains(cmd.Example, "tune "+cmd.Name()) {
			t.Errorf("%s has the examples %q", cmd.Name(), cmd.Example)
		}
	}
}
