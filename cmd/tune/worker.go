package main

import (
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/job"
)

// extraFamilies also race in a worker. Tests put kernels here that fault or hang.
var extraFamilies []candidates.Family

func workerCommand(c console) *cobra.Command {
	var options autotune.Options
	cmd := &cobra.Command{
		Use:    "worker",
		Short:  "Tune for 'tune run', which starts this itself",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			// A signal to the whole group is the supervisor's to act on, or it might blame a candidate.
			signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
			options.Families = extraFamilies
			engine, err := openTuner(c, options)
			if err != nil {
				job.Decline(c.out, err, isUsage(err))
				return nil
			}
			return job.Serve(engine, c.in, c.out)
		},
	}
	tunerFlags(cmd, &options)
	return cmd
}

// workerLauncher returns how to start a worker with those of a command's flags that it takes.
func workerLauncher(cmd *cobra.Command) (func(device string) *exec.Cmd, error) {
	self, err := os.Executable()
	args, known := []string{"worker"}, workerCommand(console{}).Flags()
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if many, repeats := f.Value.(pflag.SliceValue); repeats {
			values = many.GetSlice()
		}
		for _, value := range values {
			if known.Lookup(f.Name) != nil && f.Name != "device" {
				args = append(args, "--"+f.Name+"="+value)
			}
		}
	})
	return func(device string) *exec.Cmd {
		worker := exec.Command(self)
		worker.Args = slices.Concat([]string{"tune"}, args, []string{"--device=" + device})
		return worker
	}, err
}
