package main

import (
	"cmp"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/autotune"
)

// This file holds the flags that several commands share. Each function named ...Flag or ...Flags adds them to a
// command. In a flag's help, the word in backquotes becomes the placeholder for the flag's value.

// tuningFlags adds all the flags of a command that races shapes and stores the decisions.
func tuningFlags(cmd *cobra.Command, o *autotune.Options) {
	databaseFlags(cmd, o)
	deviceFlags(cmd, o)
	raceFlags(cmd, o)
	cmd.Flags().BoolVar(&o.Force, "force", false, "tune each shape again, even if it already has a decision")
}

// databaseFlags adds the flags that choose an engine's writable, read-only and shipped databases.
func databaseFlags(cmd *cobra.Command, o *autotune.Options) {
	dbFlag(cmd, &o.DB)
	cmd.Flags().StringArrayVar(&o.ReadOnly, "read-only", nil,
		"also read the database, or folder of databases, at this `path`; repeatable (default $GEMMTUNE_READ_ONLY)")
	noShippedFlag(cmd, &o.NoShipped)
}

// deviceFlags adds the flags that choose a device and the candidates to run on it.
func deviceFlags(cmd *cobra.Command, o *autotune.Options) {
	flags := cmd.Flags()
	flags.StringVar(&o.Device, "device", "",
		"the `device` to use: cuda:N, host (the CPU), or auto for the first GPU (default $GEMMTUNE_DEVICE, or auto)")
	excludeFlag(cmd, &o.Exclude)
	flags.BoolVar(&o.RequireCuBLASLt, "require-cublaslt", false,
		"fail if cuBLASLt is not found, instead of continuing without it")
	cublasltFlag(cmd, &o.CuBLASLt)
}

// raceFlags adds the flags that say how a race is run. They also determine which stored decisions are acceptable.
func raceFlags(cmd *cobra.Command, o *autotune.Options) {
	effortFlag(cmd, &o.Effort, "how thoroughly to search and time")
	flags := cmd.Flags()
	flags.DurationVar(&o.Budget, "shape-budget", 0, "the time limit for tuning one shape, such as 500ms (default no limit)")
	flags.IntVar(&o.MaxWorkspace, "max-workspace", 0,
		"skip candidates that need more than this many `bytes` of workspace; -1 allows none (default no limit)")
	flags.BoolVar(&o.WarmCache, "warm-cache", false, "time kernels with a warm L2 cache instead of a cold one")
	flags.BoolVar(&o.BackToBack, "back-to-back", false, "time launches back to back, with no other kernel between them")
	batchInvariantFlag(cmd, &o.BatchInvariant, "use only kernels that give a row the same bits in any batch, whose decisions are stored apart")
}

// batchInvariantFlag adds --batch-invariant, whose help starts with purpose.
func batchInvariantFlag(cmd *cobra.Command, invariant *bool, purpose string) {
	cmd.Flags().BoolVar(invariant, "batch-invariant", false, purpose+" (default $GEMMTUNE_BATCH_INVARIANT)")
}

// effortFlag adds --effort, whose help starts with purpose.
func effortFlag(cmd *cobra.Command, effort *autotune.Effort, purpose string) {
	cmd.Flags().Var(effortValue{effort}, "effort", purpose+": quick, normal or exhaustive")
	completeFlag(cmd, "effort", []string{"quick", "normal", "exhaustive"})
}

func excludeFlag(cmd *cobra.Command, patterns *[]string) {
	cmd.Flags().StringArrayVar(patterns, "exclude", nil,
		"skip candidates whose family or name matches this glob `pattern`, such as cutlass or '*_pdl'; repeatable")
}

func dbFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "db", "", "the database `file` (default $GEMMTUNE_DB, or a file in the user's cache folder)")
}

func noShippedFlag(cmd *cobra.Command, noShipped *bool) {
	cmd.Flags().BoolVar(noShipped, "no-shipped", false, "ignore the shipped decisions, which are built into this program")
}

// gpuHelp follows the purpose of a --gpu flag in its help.
const gpuHelp = ": its full `name`, or words that identify it, such as H100"

// gpuFlag adds --gpu, whose help starts with purpose.
func gpuFlag(cmd *cobra.Command, name *string, purpose string) {
	cmd.Flags().StringVar(name, "gpu", "", purpose+gpuHelp)
}

func shapeFlag(cmd *cobra.Command, keys *[]string) {
	cmd.Flags().StringArrayVar(keys, "shape", nil,
		"a shape, as `MxNxK` or with a type and layout, as in 16x4096x4096:bf16:nt; repeatable")
}

func outputDBFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVarP(path, "output", "o", "",
		"the database `file` to write: JSON Lines if its name ends in .jsonl, and otherwise bbolt")
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON Lines instead of a table")
}

func cublasltFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "cublaslt", "",
		"the `path` of the cuBLASLt library or its folder, or off (default $GEMMTUNE_CUBLASLT, or search the usual places)")
}

// resolveCuBLASLt applies the environment's default to --cublaslt, for commands that open the library themselves.
func resolveCuBLASLt(flag string) string { return cmp.Or(flag, os.Getenv("GEMMTUNE_CUBLASLT")) }

// completeFlag registers the values that a shell offers to complete a flag.
func completeFlag(cmd *cobra.Command, name string, values []string) {
	complete := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}

// effortValue adapts an [autotune.Effort] to [pflag.Value].
type effortValue struct{ *autotune.Effort }

func (effortValue) Type() string { return "level" }

func (v effortValue) Set(name string) (err error) {
	*v.Effort, err = autotune.ParseEffort(name)
	return err
}

// rejectEmptyFlags returns an error if a flag was given an empty value. Otherwise an unset variable in a script,
// as in --gpu "$GPU", would silently select the default, or everything.
func rejectEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := flagValues(f)
		if len(values) == 0 || slices.Contains(values, "") {
			err = usagef("--%s is empty: give it a value, or leave it out", f.Name)
		}
	})
	return err
}

// flagValues returns each value of a repeatable flag, or the one value of any other flag.
func flagValues(f *pflag.Flag) []string {
	if list, repeatable := f.Value.(pflag.SliceValue); repeatable {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}
