package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// deviceFlags adds the flags that choose a device and its candidates.
func deviceFlags(cmd *cobra.Command, o *autotune.Options) {
	flags := cmd.Flags()
	flags.StringVar(&o.Device, "device", "", "auto, host or cuda:N (default $GEMMTUNE_DEVICE, or auto)")
	flags.StringArrayVar(&o.Exclude, "exclude", nil, "leave out the candidates whose family or name matches this `pattern`")
	flags.BoolVar(&o.RequireCuBLASLt, "require-cublaslt", false, "fail if cuBLASLt is not found")
	cublasltFlag(cmd, &o.CuBLASLt)
}

// raceFlags adds the flags that say how to tune.
func raceFlags(cmd *cobra.Command, o *autotune.Options) {
	flags := cmd.Flags()
	flags.Var(effortValue{&o.Effort}, "effort", "quick, normal or exhaustive")
	flags.DurationVar(&o.Budget, "budget", 0, "the most time for one shape, such as 500ms (default no limit)")
	flags.BoolVar(&o.Force, "force", false, "race again the shapes that are decided")
	flags.IntVar(&o.MaxWorkspace, "max-workspace", 0, "tune for a program with this cap on workspace, in `bytes`; -1 allows none")
	flags.BoolVar(&o.WarmCache, "warm-cache", false, "time from a warm L2")
	flags.BoolVar(&o.BackToBack, "back-to-back", false, "time with no other kernel between launches")
}

// effortValue is an effort as a flag.
type effortValue struct{ *autotune.Effort }

func (effortValue) Type() string { return "level" }

func (v effortValue) Set(name string) (err error) {
	*v.Effort, err = autotune.ParseEffort(name)
	return err
}

func cublasltFlag(cmd *cobra.Command, place *string) {
	cmd.Flags().StringVar(place, "cublaslt", "", "cuBLASLt's file or folder, or off (default $GEMMTUNE_CUBLASLT, or a search)")
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON Lines")
}

// openEngine is autotune.Open with "auto" among the devices, and warnings on the console.
func openEngine(c console, o autotune.Options) (*autotune.Engine, error) {
	if o.Device = cmp.Or(o.Device, os.Getenv("GEMMTUNE_DEVICE"), "auto"); o.Device == "auto" {
		// A driver that is there but broken is an error, not a reason to tune the CPU.
		o.Device = "cuda:0"
		if _, err := cuda.Count(); errors.Is(err, cuda.ErrNoDriver) {
			c.notef("No NVIDIA driver is installed, so this uses the host device.")
			o.Device = device.Host
		}
	}
	writer := zerolog.ConsoleWriter{Out: c.log, NoColor: true, PartsExclude: []string{zerolog.TimestampFieldName}}
	o.Logger = new(zerolog.New(writer).Level(zerolog.WarnLevel))
	o.MissFile = autotune.Off // which may be this command's input
	return autotune.Open(o)
}

// openTuner returns an engine that races the very shapes that it is given, unless it has a policy, and has all its databases.
func openTuner(c console, o autotune.Options) (engine *autotune.Engine, err error) {
	if o.OnMiss == "" {
		o.OnMiss, o.NoBorrow = autotune.TuneNow, true
	}
	if o.DB, err = dbPath(o.DB); err != nil {
		return nil, err
	}
	if engine, err = openEngine(c, o); err == nil && engine.DatabaseError() != nil {
		return nil, errors.Join(engine.DatabaseError(), engine.Close())
	}
	return engine, err
}

// alone returns options for an engine that needs no database.
func alone(o autotune.Options) autotune.Options {
	o.DB, o.ReadOnly, o.NoShipped = autotune.InMemory, []string{}, true
	return o
}

// refuseEmptyFlags keeps a script's unset variable from meaning the default, or everything.
func refuseEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Value.String() == "" {
			err = usagef("--%s is empty", f.Name)
		}
	})
	return err
}
