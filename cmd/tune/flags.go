package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/autotune"
)

// deviceFlags adds the flags that choose a device and its candidates.
func deviceFlags(cmd *cobra.Command, o *autotune.Options) {
	flags := cmd.Flags()
	flags.StringVar(&o.Device, "device", "", "auto, host or cuda:N (default $GEMMTUNE_DEVICE, or auto)")
	flags.StringArrayVar(&o.Exclude, "exclude", nil, "leave out the candidates whose family or name matches this `pattern`")
	flags.BoolVar(&o.RequireCuBLASLt, "require-cublaslt", false, "fail if cuBLASLt is not found")
	cublasltFlag(cmd, &o.CuBLASLt)
}

// tunerFlags adds the flags that say where and how to tune.
func tunerFlags(cmd *cobra.Command, o *autotune.Options) {
	layerFlags(cmd, o)
	deviceFlags(cmd, o)
	methodFlags(cmd, o)
	cmd.Flags().BoolVar(&o.Force, "force", false, "race again the shapes that are decided")
}

// methodFlags adds the flags that say what kind of race is wanted, and so which decisions serve.
func methodFlags(cmd *cobra.Command, o *autotune.Options) {
	flags := cmd.Flags()
	flags.Var(effortValue{&o.Effort}, "effort", "quick, normal or exhaustive")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("effort", cobra.FixedCompletions([]string{"quick", "normal", "exhaustive"}, cobra.ShellCompDirectiveNoFileComp)))
	flags.DurationVar(&o.Budget, "shape-budget", 0, "the most time for one shape, such as 500ms (default no limit)")
	flags.IntVar(&o.MaxWorkspace, "max-workspace", 0, "suit a program with this cap on workspace, in `bytes`; -1 allows none")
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

// refuseEmptyFlags keeps a script's unset variable from meaning the default, or everything.
func refuseEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if list, isList := f.Value.(pflag.SliceValue); f.Value.String() == "" || isList && (len(list.GetSlice()) == 0 || slices.Contains(list.GetSlice(), "")) {
			err = usagef("--%s is empty", f.Name)
		}
	})
	return err
}
