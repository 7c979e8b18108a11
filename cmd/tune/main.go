// Command tune tunes GEMM shapes, and inspects and maintains gemmtune's databases of tuning decisions.
//
// Each subcommand has a file of its own, with its help text, its flags and its output.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/job"
)

// The exit statuses.
const (
	exitDone = iota
	exitFailed
	exitUsage
)

const rootHelp = `Find the fastest correct GEMM kernel for each shape, and store the choice in a database.

  shape      one GEMM problem: its sizes, types, layout and epilogue
  candidate  one way to run a shape, such as a cuBLASLt algorithm or a CUTLASS kernel
  family     a source of candidates: cublaslt, hopper, cutlass, skinny, realign, direct, mma,
             unfused, simt, or cpu on the host
  race       checking and timing a shape's candidates to find the winner
  decision   the stored result of a race, which programs reuse instead of racing again

Results go to standard output, and progress to standard error.
The exit status is 0 for success, 1 for failure, and 2 for a mistake in the arguments or an input.`

const rootExample = `  # Check that this machine is ready.
  tune doctor

  # Run any program that uses cuBLAS on tuned kernels.
  tune exec -- python serve.py

  # Tune a model's GEMMs, and write a report of the results.
  tune run --preset llama-3.1-8b
  tune report --preset llama-3.1-8b -o report.html`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // restores the default handling, so that a second signal kills the process
	os.Exit(execute(ctx, os.Args[1:], console{in: os.Stdin, out: os.Stdout, log: os.Stderr}))
}

// execute runs the command line, prints any error, and returns the exit status.
func execute(ctx context.Context, args []string, c console) int {
	root := rootCommand(c)
	root.SetArgs(args)
	root.SetOut(c.out)
	root.SetErr(c.log)

	// Cobra calls this hook only after it has accepted the command, its flags and its arguments.
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		parsed = true
		warnOfDroppedValues(c, cmd, args)
		return rejectEmptyFlags(cmd)
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}

	if ended, isProgram := errors.AsType[programEnded](err); isProgram {
		ended.RaiseSignal()
		return ended.Status
	}

	c.notef("tune: %v", err)
	switch {
	case !parsed:
		c.notef("See '%s --help'.", cmd.CommandPath())
		return exitUsage
	case isUsage(err):
		return exitUsage
	}
	return exitFailed
}

func rootCommand(c console) *cobra.Command {
	root := &cobra.Command{
		Use:           "tune",
		Short:         "Find and store the fastest correct GEMM kernel for each shape",
		Long:          rootHelp,
		Example:       rootExample,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		benchCommand(c),
		checkCommand(c),
		doctorCommand(c),
		execCommand(c),
		explainCommand(c),
		exportCommand(c),
		kernelsCommand(c),
		listCommand(c),
		mergeCommand(c),
		pruneCommand(c),
		reportCommand(c),
		runCommand(c),
		shapesCommand(c),
		verifyCommand(c),
		workerCommand(c),
	)
	return root
}

// console holds a command's standard streams, so that tests can replace them.
type console struct {
	in  io.Reader
	out io.Writer // for results
	log io.Writer // for progress, warnings and errors
}

// notef prints one line to the log.
func (c console) notef(format string, args ...any) { fmt.Fprintf(c.log, format+"\n", args...) }

// usageError marks an error as a mistake in the arguments or in an input file.
type usageError struct{ error }

// usagef returns a formatted usageError.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// isUsage reports whether an error should end the command with exitUsage.
func isUsage(err error) bool {
	return errors.As(err, new(usageError)) ||
		errors.As(err, new(job.UsageError)) ||
		errors.Is(err, autotune.ErrInvalidOptions) ||
		errors.Is(err, cache.ErrForeign)
}
