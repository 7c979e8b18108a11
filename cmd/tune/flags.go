package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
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
func raceFlags(cmd *cobra.Command, o *autotune.Options, effort *string) {
	flags := cmd.Flags()
	flags.StringVar(effort, "effort", autotune.Normal.String(), "quick, normal or exhaustive")
	flags.DurationVar(&o.Budget, "budget", 0, "the most time for one shape, such as 500ms (default no limit)")
	flags.BoolVar(&o.Force, "force", false, "race again the shapes that are decided")
	flags.BoolVar(&o.WarmCache, "warm-cache", false, "time from a warm L2")
	flags.BoolVar(&o.BackToBack, "back-to-back", false, "time with no other kernel between launches")
}

func cublasltFlag(cmd *cobra.Command, place *string) {
	cmd.Flags().StringVar(place, "cublaslt", "", "cuBLASLt's file or folder, or off (default $GEMMTUNE_CUBLASLT, or a search)")
}

func dbFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "db", "", "the database's `file` (default $GEMMTUNE_DB, or one in the user's cache folder)")
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON Lines")
}

// dbPath returns the database that a --db flag means.
func dbPath(flag string) (string, error) {
	if flag != "" {
		return flag, nil
	}
	return autotune.DefaultDB()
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
	return autotune.Open(o)
}

// readDecisions returns what a database holds. Only the default one may be missing.
func readDecisions(flag string) ([]cache.Decision, error) {
	path, err := dbPath(flag)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); flag != "" && errors.Is(err, fs.ErrNotExist) {
		return nil, usagef("the database %s does not exist", path)
	}
	db, err := cache.Open(path)
	if err != nil {
		return nil, err
	}
	return db.All()
}
