// Command tune fills and inspects gemmtune's database of decisions.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/job"
)

const (
	exitDone = iota
	exitFailed
	exitUsage
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills
	os.Exit(execute(ctx, os.Args[1:], console{os.Stdin, os.Stdout, os.Stderr}))
}

// console is where a command reads, writes its results, and writes all else.
type console struct {
	in       io.Reader
	out, log io.Writer
}

func (c console) notef(format string, args ...any) { fmt.Fprintf(c.log, format+"\n", args...) }

// usageError is a mistake in the arguments or an input file.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func isUsage(err error) bool {
	return errors.As(err, new(usageError)) || errors.As(err, new(job.UsageError)) ||
		errors.Is(err, autotune.ErrInvalidOptions) || errors.Is(err, cache.ErrForeign)
}

// version is the module's, as Go stamped it into the binary.
func version() string {
	if info, stamped := debug.ReadBuildInfo(); stamped && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func rootCommand(c console) *cobra.Command {
	root := &cobra.Command{
		Use:           "tune",
		Short:         "Find the fastest correct GEMM kernel for each shape, and remember it",
		Example:       "  tune doctor\n  tune run --preset llama-3.1-8b\n  tune report --preset llama-3.1-8b -o report.html",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(c), listCommand(c), explainCommand(c), checkCommand(c), benchCommand(c), kernelsCommand(c), doctorCommand(c), workerCommand(c))
	root.AddCommand(exportCommand(c), mergeCommand(c), verifyCommand(c), pruneCommand(c), shapesCommand(c), reportCommand(c))
	return root
}

// execute runs the command, and returns its exit status.
func execute(ctx context.Context, args []string, c console) int {
	started := false
	root := rootCommand(c)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { started = true; return refuseEmptyFlags(cmd) }
	root.SetArgs(args)
	root.SetOut(c.out)
	root.SetErr(c.log)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	c.notef("tune: %v", err)
	switch {
	case !started:
		c.notef("See '%s --help'.", cmd.CommandPath())
		return exitUsage
	case isUsage(err):
		return exitUsage
	}
	return exitFailed
}
