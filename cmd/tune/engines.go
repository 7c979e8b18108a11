package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// chooseDevices returns the addresses that a --device flag stands for.
func chooseDevices(c console, flag string) (addresses []string, err error) {
	flag = cmp.Or(flag, os.Getenv("GEMMTUNE_DEVICE"), "auto")
	if flag != "auto" && flag != "all" {
		addresses = strings.Split(flag, ",")
		if distinct := slices.Compact(slices.Sorted(slices.Values(addresses))); len(distinct) < len(addresses) || distinct[0] == "" {
			return nil, usagef("the devices %q have a repeat or a gap", flag)
		}
		return addresses, nil
	}
	gpus, err := cuda.Count()
	if errors.Is(err, cuda.ErrNoDriver) {
		c.notef("No NVIDIA driver is installed, so this uses the host device.")
		return []string{device.Host}, nil
	}
	// A driver that is there but broken is no reason to tune the CPU. Opening the first GPU says what is wrong.
	if flag == "auto" || err != nil {
		gpus = 1
	}
	for i := range max(gpus, 1) {
		addresses = append(addresses, fmt.Sprint("cuda:", i))
	}
	return addresses, nil
}

// openEngine is autotune.Open with "auto" among the devices, and warnings on the console.
func openEngine(c console, o autotune.Options) (*autotune.Engine, error) {
	addresses, err := chooseDevices(c, o.Device)
	if err != nil {
		return nil, err
	} else if o.Device = addresses[0]; len(addresses) > 1 {
		return nil, usagef("only 'tune run' takes several devices, and these are %s", strings.Join(addresses, ", "))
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
