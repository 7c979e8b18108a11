// Command tune fills and inspects gemmtune's database of decisions.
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

// execute runs the command, and returns its exit status.
func execute(ctx context.Context, args []string, c console) int {
	started := false
	root := &cobra.Command{
		Use:               "tune",
		Short:             "Find the fastest correct GEMM kernel for each shape, and remember it",
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { started = true; return refuseEmptyFlags(cmd) },
	}
	root.AddCommand(runCommand(c), listCommand(c), explainCommand(c), checkCommand(c), benchCommand(c), kernelsCommand(c), doctorCommand(c))
	root.AddCommand(exportCommand(c), mergeCommand(c), verifyCommand(c), pruneCommand(c))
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
	case errors.As(err, new(usageError)), errors.Is(err, autotune.ErrInvalidOptions), errors.Is(err, cache.ErrForeign):
		return exitUsage
	}
	return exitFailed
}
