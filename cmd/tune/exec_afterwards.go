package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/internal/child"
	"github.com/gemmtune/gemmtune/internal/job"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/preload"
)

// This file holds what 'tune exec' does after its program has ended.

// printSummary prints what became of the program's calls.
func printSummary(c console, s journal.Summary) {
	switch calls := s.Served + s.PassedOn + s.Refused; {
	case calls == 0:
		c.notef("tune exec: the program made no GEMM call that a preload can reach.")
	case s.BatchInvariant:
		c.notef("tune exec: of %s, %d served and %d passed on to cuBLAS, under batch invariance.",
			plural(calls, "GEMM call"), s.Served, s.PassedOn)
	default:
		saved := time.Duration(s.SavedMicros * float64(time.Microsecond)).Round(time.Microsecond)
		c.notef("tune exec: of %s, %d served and %d passed on to cuBLAS. Estimated GPU time saved: %v.",
			plural(calls, "GEMM call"), s.Served, s.PassedOn, saved)
	}
	if s.Refused > 0 {
		c.notef("tune exec: %d refused under the policy fail.", s.Refused)
	}
	if len(s.NotInvariant) > 0 {
		c.notef("tune exec: NOT BATCH-INVARIANT: the results of the calls that were passed on may depend on the batch.")
	}
	width := len(fmt.Sprint(s.PassedOn))
	for _, r := range s.Reasons {
		c.notef("  %*d  %s", width, r.Calls, r.Reason)
		shapes := filter(s.NotInvariant, func(n journal.ShapeCount) bool { return n.Reason == r.Reason && n.Shape != "" })
		printShapeCounts(c, shapes, width)
	}
}

// printShapeCounts prints the commonest shapes under a reason, whose own count has the given width.
func printShapeCounts(c console, shapes []journal.ShapeCount, width int) {
	const mostShapes = 10
	for _, n := range shapes[:min(len(shapes), mostShapes)] {
		c.notef("  %*s    %s of %s", width, "", plural(n.Calls, "call"), n.Shape)
	}
	if len(shapes) > mostShapes {
		c.notef("  %*s    and %s, which --report lists", width, "", plural(len(shapes)-mostShapes, "other shape"))
	}
}

func (f *execFlags) writeReport(s journal.Summary) error {
	if f.report == "" {
		return nil
	}
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return writeFileAtomically(f.report, append(text, '\n'))
}

// tuneMisses tunes the shapes that had no decision, within the budget.
func (f *execFlags) tuneMisses(cmd *cobra.Command, c console, all []journal.Work, ending child.Ending) error {
	shapes := 0
	for _, work := range all {
		shapes += len(work.Shapes)
	}
	switch {
	case shapes == 0:
		return nil
	case f.budget == 0:
		c.notef("tune exec: %s to tune, but --budget is 0.", plural(shapes, "shape"))
		return nil
	case ending.AskedToStop:
		c.notef("tune exec: %s to tune, but a signal asked for an exit. Set GEMMTUNE_MISS_FILE to keep such shapes for 'tune run'.",
			plural(shapes, "shape"))
		return nil
	}
	c.notef("tune exec: tuning %s for the next run, for at most %v. Ctrl-C stops it, and keeps what is done.",
		plural(shapes, "shape"), f.budget)

	// The command's own context has ended if Ctrl-C stopped the program, which is how a server usually ends.
	ctx, stop := signal.NotifyContext(context.WithoutCancel(cmd.Context()), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, f.budget, errBudgetSpent)
	defer cancel()

	launcher, err := workerLauncher(cmd)
	if err != nil {
		return err
	}
	for _, work := range all {
		if ctx.Err() != nil {
			break
		}
		j := job.Job{Devices: []string{work.Target.Address}, Command: likeProgram(launcher, work.Target), HangTimeout: defaultHangTimeout}
		_, jobErr := runJob(ctx, c, j, work.Shapes, "The next run will tune more.")
		err = errors.Join(err, jobErr)
	}
	return err
}

// likeProgram returns a launcher whose workers see the GPUs and the cuBLASLt that the program saw, and are
// batch-invariant if it was. The program may have set the variables for those itself.
func likeProgram(launcher func(string) *exec.Cmd, target journal.Target) func(string) *exec.Cmd {
	return func(device string) *exec.Cmd {
		worker := launcher(device)
		if target.CuBLASLt != "" {
			worker.Args = append(worker.Args, "--cublaslt="+target.CuBLASLt)
		}
		worker.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "CUDA_VISIBLE_DEVICES=") })
		worker.Args = slices.DeleteFunc(worker.Args, func(arg string) bool { return strings.HasPrefix(arg, "--batch-invariant=") })
		worker.Env = append(worker.Env, preload.InvariantVariable+"="+strconv.FormatBool(target.BatchInvariant))
		if target.VisibleDevices != "" {
			worker.Env = append(worker.Env, "CUDA_VISIBLE_DEVICES="+target.VisibleDevices)
		}
		return worker
	}
}
