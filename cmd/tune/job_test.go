package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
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

// suspendMe is the line that the "suspend" hazard prints when it is ready for the test to suspend the job.
const suspendMe = "suspend me"

// hazardK is the K of the shapes that hazards apply to. On any other shape, they are unsupported.
const hazardK = 13

// hoardedBytes is what the "hoard" hazard allocates. A test that uses it must set a lower limit.
const hoardedBytes = 8 << 30

// hazards returns a family of one misbehaving candidate for each of the space-separated names: hang, kill, hangup,
// suspend, fault, hoard or exit. TestMain gives a worker the hazards that $HAZARDS names.
func hazards(names string) (families []candidates.Family) {
	for name := range strings.FieldsSeq(names) {
		launch := func(s *device.Stream, _ device.Operands, _ device.Buffer) error {
			switch name {
			case "hang":
				time.Sleep(time.Hour)
			case "kill":
				dieOf(os.Kill)
			case "hangup":
				dieOf(syscall.SIGHUP)
			case "hoard":
				runtime.KeepAlive(make([]byte, hoardedBytes))
			case "suspend":
				fmt.Println(suspendMe)
				for range 30 { // many short sleeps, so that some remain after the suspension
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
			if s.K != hazardK {
				return candidates.Kernel{}, candidates.ErrUnsupported
			}
			return candidates.Kernel{Launch: launch}, nil
		}))
	}
	return families
}

// dieOf sends a signal to this process, and waits for it to take effect.
func dieOf(signal os.Signal) {
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Signal(signal)
	time.Sleep(time.Hour)
}

func isFatal(e cache.Entrant) bool { return e.Fatal }

func TestAKernelThatFaultsTheGPUIsExcludedAndTheJobContinues(t *testing.T) {
	address := testkit.OpenGPU(t).Info().Address
	db := filepath.Join(t.TempDir(), "test.db")
	t.Setenv("HAZARDS", "fault")
	var out, log bytes.Buffer
	args := []string{"run", "--device", address, "--db", db, "--shape=512x512x13", "--shape=64x64x64"}
	status := execute(t.Context(), args, console{nil, &out, &log})
	t.Log(&log)
	if status != exitDone || strings.Count(out.String(), "tuned\n") != 2 || !strings.Contains(log.String(), "fault faulted") {
		t.Fatalf("exit status %d:\n%s", status, &out)
	}

	decisions, err := readDecisions(db)
	testkit.OK(t, err)
	for _, d := range decisions {
		fatal := filter(d.Entrants, isFatal)
		asExpected := len(fatal) == 0
		if d.Shape.K == hazardK {
			asExpected = len(fatal) == 1 && strings.Contains(fatal[0].Reason, "ILLEGAL_ADDRESS")
		}
		if !asExpected {
			t.Errorf("%v has the fatal entrants %+v", d.Shape, fatal)
		}
	}
}

// If the fatal candidate ran in this process, it would exit the test binary.
func TestTheLibraryExcludesACandidateThatAJobFoundFatal(t *testing.T) {
	db := filepath.Join(t.TempDir(), "test.db")
	shape := gemm.Shape{M: 4, N: 4, K: hazardK, Type: gemm.BF16}
	t.Setenv("HAZARDS", "exit")
	args := []string{"run", "--device=host", "--effort=quick", "--db", db, "--shape=4x4x13"}
	if status := execute(t.Context(), args, console{nil, io.Discard, io.Discard}); status != exitDone {
		t.Fatalf("exit status %d", status)
	}

	for _, test := range []struct {
		effort autotune.Effort
		want   autotune.Source
	}{
		{autotune.Quick, autotune.Cached},
		{autotune.Normal, autotune.Tuned}, // more effort makes the decision stale, so the shape is raced again
	} {
		engine, err := autotune.Open(autotune.Options{Device: "host", DB: db, Families: hazards("exit"), Effort: test.effort})
		testkit.OK(t, err)
		plan, err := engine.Dispatch(shape)
		testkit.OK(t, errors.Join(err, engine.Close()))
		if d := plan.Decision(); plan.Source() != test.want || !slices.ContainsFunc(d.Entrants, isFatal) {
			t.Errorf("got a %s plan from %+v", plan.Source(), d)
		}
	}
}

func TestWorkersOnOneModelShareTheShapes(t *testing.T) {
	cmd := runCommand(console{})
	db := filepath.Join(t.TempDir(), "test.db")
	testkit.OK(t, cmd.ParseFlags([]string{"--db", db, "--effort=quick"}))
	launcher, err := workerLauncher(cmd)
	testkit.OK(t, err)

	var shapes, begun []gemm.Shape
	for m := range 12 {
		shapes = append(shapes, gemm.Shape{M: m + 1, N: 8, K: 8, Type: gemm.F32}.Canonical())
	}
	results, total, err := job.Job{
		Devices:     []string{"host", "host", "host"},
		Command:     launcher,
		HangTimeout: time.Minute,
		OnShape:     func(s gemm.Shape, _, _ int) { begun = append(begun, s) },
		Log:         func(line string) { t.Log(line) },
	}.Run(t.Context(), shapes)
	testkit.OK(t, err)

	decisions, err := readDecisions(db)
	testkit.OK(t, err)
	oneEach := total == len(shapes) && len(results) == len(shapes) && len(decisions) == len(shapes)
	if !oneEach || !slices.Equal(begun, shapes) {
		t.Errorf("began %v of %d, and got %d results and %d decisions", begun, total, len(results), len(decisions))
	}
}

func TestAnInterruptEndsAWorkerThatHangs(t *testing.T) {
	t.Setenv("HAZARDS", "hang")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var log bytes.Buffer
	interruptSoon := watcher{"[1/1]", func() { time.AfterFunc(300*time.Millisecond, interrupt) }}
	args := []string{"run", "--device=host", "--db", filepath.Join(t.TempDir(), "test.db"), "--shape=4x4x13"}
	status := execute(ctx, args, console{nil, io.Discard, io.MultiWriter(&log, interruptSoon)})
	if status != exitFailed || strings.Contains(log.String(), "a new worker") {
		t.Errorf("exit status %d:\n%s", status, &log)
	}
}
