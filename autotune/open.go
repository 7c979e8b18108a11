package autotune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/plan"
	"github.com/gemmtune/gemmtune/internal/quantize"
	"github.com/gemmtune/gemmtune/internal/resolver"
	"github.com/gemmtune/gemmtune/internal/tuner"
)

// Open returns an engine. It never picks the host device unless the options name it: with no GPU, it fails.
// A database that cannot be read does not make it fail: see [Engine.DatabaseError].
func Open(options Options) (*Engine, error) {
	o, err := options.resolve()
	if err != nil {
		return nil, err
	}
	dev, err := openDevice(o)
	if err != nil {
		return nil, err
	}
	dev.Memory().SetLogger(o.Logger)
	dev.Memory().SetLimit(o.MemoryLimit)

	cat, err := openCatalog(dev, o)
	if err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	databases, err := openDatabases(dev, cat, o)
	if err != nil {
		return nil, errors.Join(err, cat.Families.Close(), dev.Close())
	}
	e := newEngine(dev, cat, databases, o)
	if o.OnMiss == Background {
		if err := e.startBackground(); err != nil {
			return nil, errors.Join(err, e.Close())
		}
	}
	return e, nil
}

// newEngine wires the parts of an engine together.
func newEngine(dev device.Device, cat *catalog.Catalog, databases *resolver.Databases, o Options) *Engine {
	maxPlans := cmp.Or(o.MaxPlans, defaultMaxPlans)
	history := resolver.NewHistory(maxPlans)

	e := &Engine{options: o, device: dev, families: cat.Families, databases: databases}
	e.builder = &plan.Builder{Device: dev, Catalog: cat, Quantizer: quantize.New(dev), Calls: &e.calls, Logger: o.Logger}
	e.plans = planCache{index: index{limit: maxPlans}, builder: e.builder}
	e.resolver = &resolver.Resolver{
		Databases:       databases,
		Catalog:         cat,
		Builder:         e.builder,
		History:         history,
		Logger:          o.Logger,
		NoBorrow:        o.NoBorrow,
		Force:           o.Force,
		RetriesRefusals: o.OnMiss.tunes(),
		Opened:          time.Now(),
		FailOnMiss:      o.OnMiss == Fail,
	}
	e.tuner = &tuner.Tuner{
		Device:    dev,
		Catalog:   cat,
		Databases: databases,
		Resolver:  e.resolver,
		History:   history,
		Logger:    o.Logger,
		Rules:     efforts[o.Effort].rules,
		Budget:    o.Budget,
		Force:     o.Force,
	}
	e.misses = missLog{file: o.MissFile, logger: o.Logger, tallies: map[gemm.Shape]*tally{}}
	e.closing, e.cancelCalls = context.WithCancel(context.Background())
	e.closeOnce = sync.OnceValue(e.shutDown)
	return e
}

func openDevice(o Options) (device.Device, error) {
	if o.Device == device.Host {
		return host.Open(), nil
	}
	number, isCUDA := strings.CutPrefix(o.Device, "cuda:")
	ordinal, err := strconv.ParseUint(number, 10, 16)
	if !isCUDA || err != nil {
		return nil, invalidOptions("the device %q is neither cuda:N nor host", o.Device)
	}
	gpu, err := cuda.Open(int(ordinal))
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", o.Device, err)
	}
	return gpu, nil
}

// openCatalog opens the built-in families on a device, and adds the caller's.
func openCatalog(dev device.Device, o Options) (*catalog.Catalog, error) {
	config := family.Config{
		Target: family.Target{
			AllTiers: o.AllTiers, NoLibraries: !kernels.LibrariesLoad, MaxWorkspace: o.maxWorkspace(), BatchInvariant: o.BatchInvariant,
		},
		CuBLASLt:        o.CuBLASLt,
		RequireCuBLASLt: o.RequireCuBLASLt,
	}
	if gpu, isGPU := dev.(*cuda.Device); isGPU {
		config.GPU = gpu
		config.Capability = gpu.Properties().Capability
	}
	families, err := registry.Open(config, o.Logger)
	if err != nil {
		return nil, err
	}
	for _, f := range o.Families {
		if err := families.Add(f); err != nil {
			return nil, errors.Join(invalidOptions("%v", err), families.Close())
		}
	}
	maxWorkspace := min(o.maxWorkspace(), dev.Info().MemoryBytes)
	return &catalog.Catalog{Families: families, Exclude: o.Exclude, MaxWorkspace: maxWorkspace}, nil
}
