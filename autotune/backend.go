package autotune

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/cutlass"
	"github.com/gemmtune/gemmtune/internal/candidates/native"
	"github.com/gemmtune/gemmtune/internal/candidates/realign"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/candidates/simt"
	"github.com/gemmtune/gemmtune/internal/candidates/skinny"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// backend is a device and its candidates.
type backend struct {
	device device.Device
	// families are the built-in ones, the source of the default first, and then the caller's.
	families []candidates.Family
	// fallback runs every shape at any alignment.
	fallback candidates.Family
	// anyAddress, if not nil, runs most of them much faster than that. It does not race.
	anyAddress candidates.Family
	closers    []func() error // in the order of opening

	capability sm.Capability
	tier       sm.Tier
	missing    map[string]error // by family
}

func openBackend(o Options) (*backend, error) {
	b := &backend{missing: map[string]error{}}
	err := b.openDevice(o)
	if err == nil {
		err = b.enter(o.Families)
	}
	if err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

func (b *backend) openDevice(o Options) error {
	if o.RequireCuBLASLt && (o.Device == device.Host || o.CuBLASLt == Off) {
		return invalidOptions("cuBLASLt is required, but it is off or the device is the host")
	}
	if o.Device == device.Host {
		if o.AllTiers {
			return fmt.Errorf("%w: the host runs no tier of GPU kernels", device.ErrUnsupported)
		}
		b.use(host.Open(), o)
		b.fallback = cpu.New()
		b.families = []candidates.Family{b.fallback}
		return nil
	}
	number, isCUDA := strings.CutPrefix(o.Device, "cuda:")
	ordinal, err := strconv.ParseUint(number, 10, 16)
	if !isCUDA || err != nil {
		return invalidOptions("the device %q is neither cuda:N nor host", o.Device)
	}
	gpu, err := cuda.Open(int(ordinal))
	if err != nil {
		return fmt.Errorf("opening %s: %w", o.Device, err)
	}
	b.use(gpu, o)
	return b.openGPUFamilies(gpu, o)
}

func (b *backend) use(dev device.Device, o Options) {
	b.device, b.closers = dev, append(b.closers, dev.Close)
	dev.Memory().SetLogger(o.Logger)
	dev.Memory().SetLimit(o.MemoryLimit)
}

// newCUTLASS is a variable so that a test can make it fail.
var newCUTLASS = cutlass.New

func (b *backend) openGPUFamilies(gpu *cuda.Device, o Options) error {
	b.capability = gpu.Properties().Capability
	if o.CuBLASLt == Off {
		b.missing["cublaslt"] = errors.New("it is turned off")
	} else {
		switch handle, err := cublaslt.Open(gpu, o.CuBLASLt); {
		case err == nil:
			b.families, b.closers = append(b.families, native.New(handle, gpu.Properties(), min(native.Workspace, o.maxWorkspace()))), append(b.closers, handle.Close)
		case o.RequireCuBLASLt || o.CuBLASLt != "":
			return err
		default:
			b.missing["cublaslt"] = err
			o.Logger.Warn().Err(err).Msg("going on without cuBLASLt; set GEMMTUNE_CUBLASLT to its file or folder")
		}
	}
	others := slices.DeleteFunc(kernels.Tiers(), func(t sm.Tier) bool { return !o.AllTiers || !b.capability.Runs(t) })
	switch family, err := newCUTLASS(gpu, others...); {
	case err == nil:
		b.tier, b.families = b.capability.Tier(), append(b.families, family)
	case o.AllTiers:
		return err
	default:
		b.missing["cutlass"] = err
		o.Logger.Warn().Err(err).Msg("going on without CUTLASS")
	}
	if family, err := skinny.New(gpu); err == nil {
		b.families, b.closers = append(b.families, family), append(b.closers, family.Close)
	} else {
		b.missing["skinny"] = err
	}
	if family, err := realign.New(gpu, o.maxWorkspace(), b.families...); err == nil {
		b.anyAddress, b.families, b.closers = family.ForAnyAddress(), append(b.families, family), append(b.closers, family.Close)
	} else {
		b.missing["realign"] = err
	}
	fallback, err := simt.New(gpu)
	if err != nil {
		return err
	}
	b.fallback, b.families, b.closers = fallback, append(b.families, fallback), append(b.closers, fallback.Close)
	return nil
}

// enter adds the caller's families.
func (b *backend) enter(families []candidates.Family) error {
	for i, f := range families {
		switch {
		case f == nil:
			return invalidOptions("Families[%d] is nil", i)
		case f.Name() == "" || strings.Contains(f.Name(), "/"):
			return invalidOptions("the family name %q is empty or has a slash", f.Name())
		case roster.Has(f.Name()) || b.family(f.Name()) != nil:
			return invalidOptions("the family name %q is taken", f.Name())
		}
		b.families = append(b.families, f)
	}
	return nil
}

// family returns the family of a name, or nil.
func (b *backend) family(name string) candidates.Family {
	for _, f := range b.families {
		if f.Name() == name {
			return f
		}
	}
	return nil
}

func (b *backend) versions() map[string]string {
	versions := map[string]string{}
	for _, f := range b.families {
		versions[f.Name()] = f.Version()
	}
	return versions
}

func (b *backend) close() (err error) {
	for _, release := range slices.Backward(b.closers) {
		err = errors.Join(err, release())
	}
	return err
}
