package autotune

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"
)

// DefaultDB returns $GEMMTUNE_DB, or else a file under [os.UserCacheDir].
func DefaultDB() (string, error) {
	if path := os.Getenv("GEMMTUNE_DB"); path != "" {
		return path, nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no place for the database, so set GEMMTUNE_DB: %w", err)
	}
	return filepath.Join(dir, "gemmtune", "decisions.db"), nil
}

// fillFromEnvironment gives each option that is not set the value of its environment variable.
func (o *Options) fillFromEnvironment() (err error) {
	o.Device = cmp.Or(o.Device, os.Getenv("GEMMTUNE_DEVICE"), "cuda:0")
	o.CuBLASLt = cmp.Or(o.CuBLASLt, os.Getenv("GEMMTUNE_CUBLASLT"))
	o.OnMiss = cmp.Or(o.OnMiss, Policy(os.Getenv("GEMMTUNE_ON_MISS")))
	o.MissFile = cmp.Or(o.MissFile, os.Getenv("GEMMTUNE_MISS_FILE"))
	if o.ReadOnly == nil {
		paths := filepath.SplitList(os.Getenv("GEMMTUNE_READ_ONLY"))
		o.ReadOnly = slices.DeleteFunc(paths, func(path string) bool { return path == "" })
	}
	switches := map[string]*bool{
		"GEMMTUNE_NO_SHIPPED":      &o.NoShipped,
		"GEMMTUNE_FROZEN":          &o.Frozen,
		"GEMMTUNE_NO_BORROW":       &o.NoBorrow,
		"GEMMTUNE_BATCH_INVARIANT": &o.BatchInvariant,
	}
	for name, option := range switches {
		set, err := strconv.ParseBool(cmp.Or(os.Getenv(name), "0"))
		if err != nil {
			return invalidOptions("%s is %q, which is neither 0 nor 1", name, os.Getenv(name))
		}
		*option = *option || set
	}
	if text := os.Getenv("GEMMTUNE_ALIASES"); o.Aliases == nil && text != "" {
		o.Aliases = map[string]string{}
		for alias := range strings.SplitSeq(text, ",") {
			this, that, found := strings.Cut(alias, "=")
			if !found {
				return invalidOptions("GEMMTUNE_ALIASES has %q, which is not THIS=THAT", alias)
			}
			o.Aliases[strings.TrimSpace(this)] = strings.TrimSpace(that)
		}
	}
	if o.Logger == nil {
		o.Logger, err = loggerFromEnvironment()
	}
	return err
}

// logLevels are the values of $GEMMTUNE_LOG.
var logLevels = map[string]zerolog.Level{Off: zerolog.Disabled, "warn": zerolog.WarnLevel, "debug": zerolog.DebugLevel}

func loggerFromEnvironment() (*zerolog.Logger, error) {
	name := cmp.Or(os.Getenv("GEMMTUNE_LOG"), Off)
	level, known := logLevels[name]
	if !known {
		return nil, invalidOptions("GEMMTUNE_LOG is %q, which is none of off, warn and debug", name)
	}
	return new(zerolog.New(os.Stderr).Level(level).With().Timestamp().Str("library", "gemmtune").Logger()), nil
}
