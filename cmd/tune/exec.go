package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/child"
	"github.com/gemmtune/gemmtune/internal/journal"
)

const execHelp = `Run a program that uses cuBLAS, unchanged, with tuned kernels in place of cuBLAS's own.

A call gets a tuned kernel if a decision says that one is faster. Every other call goes to cuBLAS
untouched. When the program ends, the shapes that had no decision are tuned, so that its next run is
faster. A summary goes to standard error.

With --batch-invariant, a row of a GEMM's result has the same bits in any batch. Every call that gemmtune
can run is then served, tuned or not and faster or not, and each of the others is reported.

The program keeps its standard streams, signals are forwarded to it, and its exit status is this command's.
The status is 127 if the program was not found, and 126 if it could not be started.

This works only on Linux. It cannot reach JAX, Triton's kernels, or a cuBLAS that is linked statically.`

const execExample = `  # The first run finds the shapes and tunes them. Later runs use the tuned kernels.
  tune exec -- python train.py

  # Tune while a server runs, whenever the GPU is idle.
  tune exec --on-miss background -- python serve.py

  # Give each row the same bits, whatever the batch.
  tune exec --batch-invariant -- python rollout.py

  # Use the decisions that exist, and tune nothing.
  tune exec --budget 0 -- ./solver`

const defaultExecBudget = 2 * time.Minute

// These are the statuses that a shell gives.
const (
	exitCannotStart = 126
	exitNotFound    = 127
)

// execFlags holds the flags of 'tune exec'.
type execFlags struct {
	options     autotune.Options
	onMiss      string
	budget      time.Duration
	memoryLimit int
	report      string
}

// programEnded is the error that makes tune end as the program of 'tune exec' did.
type programEnded struct{ child.Ending }

func (p programEnded) Error() string {
	return fmt.Sprintf("the program ended with status %d", p.Status)
}

func execCommand(c console) *cobra.Command {
	var f execFlags
	cmd := &cobra.Command{
		Use:     "exec [flags] -- PROGRAM [ARGUMENT...]",
		Short:   "Run an unmodified cuBLAS program on tuned kernels",
		Long:    execHelp,
		Example: execExample,
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, c, args) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // whatever follows the program's name is the program's

	databaseFlags(cmd, &f.options)
	excludeFlag(cmd, &f.options.Exclude)
	effortFlag(cmd, &f.options.Effort, "how thoroughly to search and time")
	batchInvariantFlag(cmd, &f.options.BatchInvariant, "give a row the same bits in any batch, and report each call that may not have them")
	cublasltFlag(cmd, &f.options.CuBLASLt)
	flags.Lookup("cublaslt").Usage = "the `path` of the cuBLASLt library or its folder (default $GEMMTUNE_CUBLASLT, or the program's own)"
	flags.StringVar(&f.onMiss, "on-miss", "", "the `policy` for a shape with no decision: untimed calls cuBLAS, background also tunes "+
		"when the GPU is idle, tune waits for a race, and fail returns an error (default $GEMMTUNE_ON_MISS, or untimed)")
	completeFlag(cmd, "on-miss", []string{"untimed", "background", "tune", "fail"})
	flags.DurationVar(&f.budget, "budget", defaultExecBudget, "the time limit for tuning after the program ends; 0 tunes nothing")
	flags.IntVar(&f.memoryLimit, "memory-limit", 0,
		"the most `bytes` of workspace that each process holds on each GPU (default $GEMMTUNE_PRELOAD_MEMORY, or 2 GiB)")
	flags.StringVar(&f.report, "report", "", "also write the summary to this JSON `file`")
	return cmd
}

func (f *execFlags) run(cmd *cobra.Command, c console, args []string) error {
	if err := f.check(args); err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "gemmtune-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)

	program := exec.Command(args[0], args[1:]...)
	program.Stdin, program.Stdout, program.Stderr = c.in, c.out, c.log
	program.Env, err = f.environment(cmd, folder)
	if err != nil {
		return err
	}
	ending, err := child.Run(program)
	if err != nil {
		c.notef("tune: %v", err)
		return programEnded{child.Ending{Status: statusOfStartError(err)}}
	}

	// From here on, a failure is reported, but it must not hide the program's own status.
	signal.Ignore(syscall.SIGPIPE) // the reader of the program's output may be gone
	counts, readErr := journal.Read(folder)
	summary := counts.Summary()
	printSummary(c, summary)
	if err := errors.Join(readErr, f.writeReport(summary)); err != nil {
		c.notef("tune: %v", err)
	}
	if err := f.tuneMisses(cmd, c, counts.Work(), ending); err != nil {
		c.notef("tune: %v", err)
	}
	return programEnded{ending}
}

// check finds the mistakes in the arguments before the program starts.
func (f *execFlags) check(args []string) error {
	switch {
	case runtime.GOOS != "linux":
		return errors.New("'tune exec' works only on Linux, because it relies on LD_PRELOAD")
	case len(args) == 0:
		return usagef("there is no program to run: give one after --")
	case f.budget < 0:
		return usagef("--budget must not be negative, and is %v", f.budget)
	case f.report != "":
		return checkOutputPath("--report", f.report, []string{".json"}, args)
	}
	return nil
}

func statusOfStartError(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotStart
}
